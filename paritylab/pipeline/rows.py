"""The table of compared layers, and what was left out of it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from paritylab.graph import Call, Trace, weight_size
from paritylab.isolate.links import Link, oriented
from paritylab.isolate.main_calls import main_call
from paritylab.ops.kinds import LEARNED
from paritylab.pipeline.outcome import Outcome
from paritylab.report.model import Coverage, Row, Status

_SEVERITY: tuple[Status, ...] = ("ok", "inherited", "undone", "unjudged", "accepted", "fault")


def build_rows(outcome: Outcome) -> tuple[list[Row], set[str]]:
    """One row for each compared layer and block of A, in A's order; and B's compared layers."""
    plan = outcome.isolation.plan
    a, b = oriented(plan, plan.ours, plan.theirs)
    statuses = outcome.statuses()
    rows: dict[str, Row] = {}
    by_value: dict[str, tuple[Row, str]] = {}
    compared_b: set[str] = set()
    for link in outcome.isolation.links.values():
        if plan.only is not None and link.key not in plan.only:
            continue
        key_a, key_b = oriented(plan, link.key, link.partner)
        steps = oriented(plan, outcome.isolation.our_step(link), outcome.isolation.their_step(link))
        compared_b.update(call.layer for call in _named_calls(b, steps[1], key_b))
        for row in _rows_of(link, outcome, statuses[link.key], steps):
            earlier = rows.get(row.layer)
            if not earlier or _rank(row) > _rank(earlier):
                rows[row.layer] = row
            by_value[key_a] = (row, key_b)
    blocks_b = {
        scope.outputs[0]: name for name, scope in list(b.scopes.items())[::-1] if scope.outputs
    }
    for name, scope in a.scopes.items():
        if name not in rows and scope.outputs and scope.outputs[0] in by_value:
            row, key_b = by_value[scope.outputs[0]]
            same_name = name in b.scopes and key_b in b.scopes[name].outputs
            status = "inherited" if row.status == "fault" else row.status
            layer_b = name if same_name else blocks_b.get(key_b, row.layer_b)
            rows[name] = replace(row, layer=name, layer_b=layer_b, status=status, kind="block")
    order = layer_order(a)
    return sorted(rows.values(), key=lambda row: order[row.layer]), compared_b


def layer_order(trace: Trace) -> dict[str, float]:
    """Where each layer and block ends in the run."""
    order: dict[str, float] = {call.layer: index for index, call in enumerate(trace.calls)}
    for name, scope in trace.scopes.items():
        last = max((trace.position[trace.producer[key].name] for key in scope.outputs), default=0)
        order.setdefault(name, last + 0.5)
    return order


def _rank(row: Row) -> tuple[int, bool, float]:
    return _SEVERITY.index(row.status), row.kind in LEARNED, row.own_error or 0.0


def _named_calls(trace: Trace, step: Sequence[Call], end: str) -> list[Call]:
    """The calls that one comparison vouches for: its last, and any with weights."""
    last = trace.producer[end]
    calls = [call for call in step if call.name == last.name or _is_weighted(call)]
    return [call for call in calls if call.op.kind != "output"]


def _rows_of(
    link: Link, outcome: Outcome, status: Status, steps: tuple[list[Call], list[Call]]
) -> Iterator[Row]:
    plan = outcome.isolation.plan
    (a, b), (key_a, key_b) = (
        oriented(plan, plan.ours, plan.theirs),
        oriented(plan, link.key, link.partner),
    )
    value, faults = a.values[key_a], outcome.faults_at(link.key)
    partner = main_call(b, steps[1], key_b)
    row = Row(
        "", partner.layer, status, "", value.shape, value.dtype, link.drift, link.gap.error,
        link.budget.error, link.how, str(link.rule or "budget"), link.gap.worst,
    )  # fmt: skip
    for call in _named_calls(a, steps[0], key_a):
        alike = next((each for each in steps[1] if each.op.kind == call.op.kind), partner)
        blameless: Status = "inherited" if faults else status
        yield replace(
            row, layer=call.layer, layer_b=alike.layer, kind=call.op.kind, status=blameless
        )
    for fault in faults:
        other = (
            "block" if fault.layer in a.scopes else "input" if fault.layer == "input" else "output"
        )
        kind = next((call.op.kind for call in steps[0] if call.layer == fault.layer), other)
        yield replace(row, layer=fault.layer, layer_b=fault.layer_b, kind=kind)


def _is_weighted(call: Call) -> bool:
    return call.op.kind in LEARNED or (call.layer == call.parent and weight_size(call) > 1)


def layers_of(trace: Trace, compared: set[str]) -> list[str]:
    """What a person would count as layers: modules, and any other op that was compared."""
    return list(
        dict.fromkeys(
            call.layer
            for call in trace.calls
            if call.op.kind not in ("input", "output")
            and (
                call.layer in compared
                or _is_weighted(call)
                or not trace.wired
                or (call.guessed and not call.op.settings)  # a mark
                or (call.layer == call.parent and not call.op.only_moves and call.op.kind != "pad")
            )
        )
    )


def coverage(trace: Trace, compared: set[str]) -> Coverage:
    layers = set(layers_of(trace, compared))
    weighted = {call.layer for call in trace.calls if _is_weighted(call)}
    return Coverage(len(layers), len(layers & compared), len(weighted), len(weighted & compared))


def side_by_side(
    rows: Sequence[Row], layers_a: Sequence[str], layers_b: Sequence[str], only_b: Sequence[str]
) -> tuple[tuple[str | None, str | None], ...]:
    """A's layers with their partners, and each layer that only B has after the one before it."""
    partner = {row.layer: row.layer_b for row in rows}
    following: dict[str | None, list[str]] = {}
    previous, extra = None, set(only_b)
    for layer in layers_b:
        if layer in extra:
            following.setdefault(previous, []).append(layer)
        else:
            previous = layer
    lines: list[tuple[str | None, str | None]] = [(None, each) for each in following.pop(None, [])]
    for layer in layers_a:
        lines.append((layer, partner.get(layer)))
        lines += [(None, each) for each in following.pop(partner.get(layer, ""), [])]
    return (*lines, *((None, each) for rest in following.values() for each in rest))
