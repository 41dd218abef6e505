"""Account for every layer: compared, judged within a longer step, on one side only, or skipped."""

from collections import Counter
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass, field

from paritylab.graph import Call, Trace
from paritylab.isolate.links import oriented
from paritylab.pipeline.outcome import Outcome
from paritylab.pipeline.rows import (
    build_rows,
    compared_calls,
    computes,
    is_weighted,
    judged_links,
    steps_of,
)
from paritylab.report.findings import Finding
from paritylab.report.model import Coverage, JoinedStep, Report, Row

_UNNAMED = "unnamed"  # in a dump: a tensor that is no layer's result, unless its values pair it


def tabulate(outcome: Outcome, unpaired: Sequence[Finding] = ()) -> Report:
    """A report with its tables filled in, and as yet no names, findings or reasons."""
    isolation, plan = outcome.isolation, outcome.isolation.plan
    rows = build_rows(outcome, unpaired)
    trace_a, trace_b = oriented(plan, plan.ours, plan.theirs)
    links = judged_links(isolation)
    steps = [steps_of(isolation, link) for link in links]
    a = _Layers(trace_a, {row.layer for row in rows})
    b = _Layers(trace_b, {row.layer_b for row in rows})
    for link, (_, step) in zip(links, steps):
        end = oriented(plan, link.key, link.partner)[1]
        b.compared.update(call.layer for call in compared_calls(trace_b, step, end))
    a.list_all()
    b.list_all()
    joined = [JoinedStep(a.join(ours, theirs), b.join(theirs, ours)) for ours, theirs in steps]
    is_partial = plan.only is not None or bool(isolation.failure)
    only_a, only_b = a.one_sided(is_partial), b.one_sided(is_partial)
    skipped = tuple(layer for layer in a.left_over() if layer not in only_a)
    weighted = {call.layer for call in trace_a.calls if is_weighted(call)}
    return Report(
        side_a="",
        side_b="",
        faults=(),
        notes=(),
        layers=tuple(rows),
        unmatched={"a": only_a, "b": only_b},
        coverage=Coverage(
            len(a.all), len(a.compared & set(a.all)), len(weighted), len(weighted & a.compared)
        ),
        structure=_side_by_side(rows, joined, a, b, only_b, set(skipped)),
        joined=tuple(step for step in joined if max(len(step.a), len(step.b)) > 1),
        skipped=skipped,
    )


@dataclass
class _Layers:
    """One side's layers, and what became of them."""

    trace: Trace
    compared: set[str]
    all: dict[str, None] = field(default_factory=dict)
    joined: set[str] = field(default_factory=set)
    stepped: set[str] = field(default_factory=set)  # in any step that was judged

    def list_all(self) -> None:
        """What a person would count as layers: modules, and any other op that was compared."""
        self.all = dict.fromkeys(
            call.layer
            for call in self.trace.calls
            if call.op.kind not in ("input", "output")
            and (
                call.layer in self.compared
                or is_weighted(call)
                or not (self.trace.wired or call.layer.partition("#")[0] == _UNNAMED)
                or call.is_mark
                or (call.layer == call.parent and computes(call))
            )
        )

    def join(self, step: Sequence[Call], other: Sequence[Call]) -> tuple[str, ...]:
        """The step's layers, if it has some that were judged only as a part of it."""
        layers = tuple(dict.fromkeys(call.layer for call in step if call.layer in self.all))
        self.stepped.update(layers)
        # If we have each op that they have, and more, the rest are ours alone.
        if self.compared.issuperset(layers) or _kinds(other) < _kinds(step):
            return layers[-1:] if self.compared.issuperset(layers[-1:]) else ()
        self.joined.update(layers)
        return layers

    def left_over(self) -> list[str]:
        return [each for each in self.all if each not in self.compared and each not in self.joined]

    def one_sided(self, is_partial: bool) -> tuple[str, ...]:
        """In a partial run, a layer that no step reached may well have a partner."""
        return tuple(each for each in self.left_over() if each in self.stepped or not is_partial)


def _kinds(step: Iterable[Call]) -> Counter[str]:
    """Opaque code could be anything, so it has no like."""
    return Counter(
        f"{id(call)}" if call.op.kind == "opaque" else call.op.kind
        for call in step
        if computes(call)
    )


def _side_by_side(
    rows: Sequence[Row],
    joined: Sequence[JoinedStep],
    a: _Layers,
    b: _Layers,
    only_b: Sequence[str],
    skipped: Container[str],
) -> tuple[tuple[str | None, str | None], ...]:
    """A's layers with their partners, and each layer that only B has after the one before it."""
    partner = {layer: step.b[-1] for step in joined if step.b for layer in step.a}
    partner |= {row.layer: row.layer_b for row in rows}
    following: dict[str | None, list[str]] = {}
    previous, extra = None, set(only_b)
    for layer in b.all:
        if layer in extra:
            following.setdefault(previous, []).append(layer)
        else:
            previous = layer
    lines: list[tuple[str | None, str | None]] = [(None, each) for each in following.pop(None, [])]
    for layer in (layer for layer in a.all if layer not in skipped):
        lines.append((layer, partner.get(layer, "…" if layer in a.joined else None)))
        lines += [(None, each) for each in following.pop(partner.get(layer, ""), [])]
    return (*lines, *((None, each) for rest in following.values() for each in rest))
