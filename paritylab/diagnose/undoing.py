"""Find the differences that a later layer undoes exactly, such as permuted features."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from paritylab.diagnose.explanations import Explanation, Familiar, single_cause
from paritylab.diagnose.joining import (
    cancel_beside,
    joined_cases,
    weights_cancel,
    with_next_layer,
)
from paritylab.isolate.links import Isolation
from paritylab.isolate.main_calls import main_calls
from paritylab.judge.case import Case
from paritylab.judge.spans import Span, undone_spans
from paritylab.report.findings import Finding
from paritylab.sides.hosts import Host

Faults = Mapping[str, Finding]
_MOST_JOINS = 4
_OF_WEIGHTS = {"weight-layout", "weight-order", "weights-differ"}
# No later layer can undo these, so they are spared the run that looks for one.
_FINAL = {"dilation", "norm-eps", "overflow", "pad-value", "pool-count", "train-mode"}


@dataclass(frozen=True)
class Cancellation:
    """Pairs whose differences cancel, and what is left to say about them."""

    keys: list[str]
    note: Finding | None = None
    remaining: Faults = field(default_factory=dict)  # what is still wrong at a neighbouring pair
    beside: Explanation | None = None  # a fault of the whole stretch, which ends after `keys`


def cancellations(
    host: Host, isolation: Isolation, faults: Faults, familiar: Familiar
) -> Iterator[Cancellation]:
    """`faults` is a live view: each cancellation must be applied before the next is asked for."""
    links = isolation.links

    def undoable() -> list[str]:
        keys = (key for key, fault in faults.items() if fault.cause not in _FINAL)
        return [key for key in keys if links[key].isolated and not links[key].rule]

    for span in host.submit(undone_spans, isolation, undoable()).result() if undoable() else ():
        if not _only_hides(isolation, faults, span):
            yield _of_span(isolation, faults, span)
    candidates = {key: faults[key] for key in undoable()}
    for key, case in itertools.islice(with_next_layer(isolation, candidates), _MOST_JOINS):
        if key in faults and not links[case.key].rule and weights_cancel(case):
            yield from _of_weights(isolation, faults, key, case)
    # A fault beside two layers that undo each other keeps them from agreeing, so all stand out.
    for keys, case in itertools.islice(joined_cases(isolation, faults), _MOST_JOINS):
        explanation = single_cause(case, familiar) if faults.keys() >= set(keys) else None
        if explanation and cancel_beside(explanation, {key: faults[key] for key in keys}):
            yield Cancellation(keys[:-1], beside=explanation)


def _only_hides(isolation: Isolation, faults: Faults, span: Span) -> bool:
    """Whether the span's last layer is one that cannot undo its proven cause on every input."""
    fault, end = faults.get(span.members[0]), isolation.links[span.end]
    if not fault or not end.passed:
        return False
    kinds = {call.op.kind for call in main_calls(isolation, end)}
    if fault.cause == "activation":  # one that moved across the pool is absent on one side
        return kinds == {"pool"} and "none" not in (fault.a, fault.b)
    return (fault.cause, *kinds) in (("scale", "softmax"), ("weight-order", "norm"))


def _of_weights(
    isolation: Isolation, faults: Faults, key: str, joined: Case
) -> Iterator[Cancellation]:
    """Two layers' weights cancel. Whatever else is wrong before them stays a fault."""
    if joined.budget_for(joined.step, joined.ours).allows(joined.distance):
        members = [key, *({joined.key} & faults.keys())]
        yield _of_span(isolation, faults, Span(members, joined.key, joined.distance.error))
        return
    *rest, last = faults[key], *faults[key].further
    second = faults.get(joined.key)
    if rest and second and not second.further and {last.cause, second.cause} <= _OF_WEIGHTS:
        remaining = replace(faults[key], further=tuple(rest[1:]))
        yield Cancellation([joined.key], remaining={key: remaining})


def _of_span(isolation: Isolation, faults: Faults, span: Span) -> Cancellation:
    if not (first := faults.get(span.members[0])):
        return Cancellation(span.members)
    layer = main_calls(isolation, isolation.links[span.end])[0].layer
    text = f"This layer differs, and '{layer}' undoes the difference: there the sides agree to {span.error:.0e}."
    cause = "undone" if first.cause in ("code", "unknown", "weights-differ") else first.cause
    note = replace(
        first, cause=cause, confirmed=True, fix="", explanation=text, further=(), picture=None
    )
    return Cancellation(span.members, note)
