"""The table's rows: one for each layer and block of A that was compared."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from paritylab.graph import Call, Trace, weight_size
from paritylab.isolate.links import Isolation, Link, oriented
from paritylab.isolate.main_calls import main_call
from paritylab.ops.kinds import LEARNED
from paritylab.pipeline.outcome import Outcome
from paritylab.report.findings import Finding
from paritylab.report.model import Row, Status

_SEVERITY: tuple[Status, ...] = ("ok", "inherited", "undone", "unjudged", "holds-fault", "fault")


def build_rows(outcome: Outcome, unpaired: Sequence[Finding] = ()) -> list[Row]:
    """In A's order. `unpaired` are faults of a side as a whole, which belong to no pair."""
    plan = outcome.isolation.plan
    a, b = oriented(plan, plan.ours, plan.theirs)
    statuses = outcome.statuses()
    rows: dict[str, Row] = {}
    by_value: dict[str, tuple[Row, str]] = {}
    for link in judged_links(outcome.isolation):
        key_a, key_b = oriented(plan, link.key, link.partner)
        for row in _rows_of(link, outcome, statuses[link.key]):
            rows[row.layer] = max(rows.get(row.layer, row), row, key=_rank)
            by_value[key_a] = (row, key_b)
    rows |= {row.layer: row for row in _block_rows(a, b, by_value) if row.layer not in rows}
    faulty = [row.layer for row in rows.values() if row.status == "fault"]
    for name, held in _holders(a, faulty).items():
        if name in rows and rows[name].kind == "block" and rows[name].status != "fault":
            rows[name] = _holding(rows[name], held)
    order = layer_order(a)
    paired = sorted(rows.values(), key=lambda row: order[row.layer])
    return [*paired, *(_unpaired_row(fault, a) for fault in unpaired)]


def judged_links(isolation: Isolation) -> list[Link]:
    """Without those that only feed the layers which `--only` names."""
    only = isolation.plan.only
    return [link for link in isolation.links.values() if only is None or link.key in only]


def steps_of(isolation: Isolation, link: Link) -> tuple[list[Call], list[Call]]:
    """A's calls that lead to a pair, and B's."""
    return oriented(isolation.plan, isolation.our_step(link), isolation.their_step(link))


def layer_order(trace: Trace) -> dict[str, float]:
    """Where each layer and block ends in the run."""
    order: dict[str, float] = {call.layer: index for index, call in enumerate(trace.calls)}
    for name, scope in trace.scopes.items():
        last = max((trace.position[trace.producer[key].name] for key in scope.outputs), default=0)
        order.setdefault(name, last + 0.5)
    return order


def computes(call: Call) -> bool:
    return not call.op.only_moves and call.op.kind not in ("pad", "input", "output")


def is_weighted(call: Call) -> bool:
    return call.op.kind in LEARNED or (call.layer == call.parent and weight_size(call) > 1)


def compared_calls(trace: Trace, step: Sequence[Call], end: str) -> list[Call]:
    """The calls that one comparison stands for: its last, and a lone layer with its norms.

    A norm is often folded into its neighbour. Of several larger layers, none was compared itself.
    """
    last = trace.producer[end]
    if last.op.kind == "output":
        last = main_call(trace, [call for call in step if call.outputs[0] in last.inputs], end)
    weighted = [call for call in step if is_weighted(call)]
    is_lone = len({call.layer for call in weighted if call.op.kind != "norm"}) < 2
    names = {call.name for call in (last, *(weighted if is_lone else ()))}
    return [call for call in step if call.name in names and call.op.kind != "output"]


def _rank(row: Row) -> tuple[int, bool, bool, float]:
    """Of a layer's several pairs, the highest gives it its row."""
    severity = _SEVERITY.index(row.status)
    return severity, row.paired_by == "map", row.kind in LEARNED, row.own_error or 0.0


def _rows_of(link: Link, outcome: Outcome, status: Status) -> Iterator[Row]:
    plan = outcome.isolation.plan
    a, b = oriented(plan, plan.ours, plan.theirs)
    key_a, key_b = oriented(plan, link.key, link.partner)
    step_a, step_b = steps_of(outcome.isolation, link)
    value, faults = a.values[key_a], outcome.faults_at(link.key)
    partner = main_call(b, step_b, key_b)
    row = Row(
        "", partner.layer, status, "", value.shape, value.dtype, link.drift, link.gap.error,
        None if link.rule else link.budget.error, link.how, str(link.rule or "budget"),
        link.gap.worst,
    )  # fmt: skip
    blameless = row
    if faults:  # the step's error is the fault's, and only a proof clears its other layers
        blameless = replace(row, status="inherited", own_error=None, budget=None, worst=None)
        if not all(fault.confirmed for fault in faults):
            blameless = _holding(row, (fault.layer for fault in faults))
    for call in compared_calls(a, step_a, key_a):
        alike = next((each for each in step_b if each.op.kind == call.op.kind), partner)
        yield replace(blameless, layer=call.layer, layer_b=alike.layer, kind=call.op.kind)
    for fault in faults:
        other = (
            "block" if fault.layer in a.scopes else "input" if fault.layer == "input" else "output"
        )
        kind = next((call.op.kind for call in step_a if call.layer == fault.layer), other)
        named = replace(row, layer=fault.layer, layer_b=fault.layer_b, kind=kind)
        yield _convicted(named, link, fault)


def _convicted(row: Row, link: Link, fault: Finding) -> Row:
    """A fault's row, with the figures that showed it."""
    gap, budget = link.gap, link.budget
    if link.rule or not gap.error <= budget.error:
        return row
    if gap.spike > budget.spike:
        return replace(row, measure="element", own_error=gap.spike, budget=budget.spike)
    if fault.proof is not None:
        return replace(row, measure="proof", budget=fault.proof)
    return replace(row, measure="output", own_error=fault.effect, budget=None)


def _unpaired_row(fault: Finding, a: Trace) -> Row:
    value = a.values.get(fault.layer) or a.values[a.calls[-1].outputs[0]]
    return Row(
        fault.layer, fault.layer_b, "fault", "output", value.shape, value.dtype, None, fault.error,
        None, "given", measure="output",
    )  # fmt: skip


def _holding(row: Row, faulty: Iterable[str]) -> Row:
    """It was not run apart from the fault, so it has no error of its own."""
    return replace(
        row, status="holds-fault", holds=tuple(faulty), own_error=None, budget=None, worst=None,
        measure="norm",
    )  # fmt: skip


def _block_rows(a: Trace, b: Trace, by_value: dict[str, tuple[Row, str]]) -> Iterator[Row]:
    """A block has the figures of the pair at its output."""
    blocks_b = {
        scope.outputs[0]: name for name, scope in list(b.scopes.items())[::-1] if scope.outputs
    }
    for name, scope in a.scopes.items():
        if scope.outputs and scope.outputs[0] in by_value:
            row, key_b = by_value[scope.outputs[0]]
            same_name = name in b.scopes and key_b in b.scopes[name].outputs
            layer_b = name if same_name else blocks_b.get(key_b, row.layer_b)
            row = _holding(row, [row.layer]) if row.status == "fault" else row
            yield replace(row, layer=name, layer_b=layer_b, kind="block")


def _holders(trace: Trace, layers: Iterable[str]) -> dict[str, list[str]]:
    """For each block, those of the layers that lie in it."""
    parents = {call.layer: call.parent for call in trace.calls}
    parents |= {name: scope.parent for name, scope in trace.scopes.items()}
    held = defaultdict(list)
    for layer in layers:
        block = parents.get(layer, "")
        while block in trace.scopes:
            held[block].append(layer)
            block = trace.scopes[block].parent
    return held
