"""Clear the differences that a later layer undoes exactly, and leave a note of each."""

import itertools
from dataclasses import replace

from paritylab.diagnose.accounts import single_cause
from paritylab.diagnose.case import Case
from paritylab.diagnose.joining import (
    cancel_beside,
    joined_cases,
    weights_cancel,
    with_next_layer,
)
from paritylab.diagnose.naming import main_calls
from paritylab.diagnose.outcome import Outcome
from paritylab.isolate.spans import Span, undone_spans
from paritylab.sides.hosts import Host

_MOST_JOINS = 4
_OF_WEIGHTS = {"weight-layout", "weight-order", "weights-differ"}
# No later layer can undo these, so they are spared the run that looks for one.
_FINAL = {"dilation", "norm-eps", "overflow", "pad-value", "pool-count", "train-mode"}


def clear_undone(host: Host, outcome: Outcome) -> None:
    isolation, links, faults = outcome.isolation, outcome.isolation.links, outcome.faults

    def undoable() -> list[str]:
        keys = (key for key, fault in faults.items() if fault.cause not in _FINAL)
        return [key for key in keys if links[key].isolated and not links[key].rule]

    for span in host.submit(undone_spans, isolation, undoable()).result() if undoable() else ():
        if not _only_hides(outcome, span):
            _clear(outcome, span)
    candidates = {key: faults[key] for key in undoable()}
    for key, case in itertools.islice(with_next_layer(isolation, candidates), _MOST_JOINS):
        if key in faults and not links[case.key].rule and weights_cancel(case):
            _clear_weights(outcome, key, case)
    _join_across_cancelling_layers(outcome)


def _only_hides(outcome: Outcome, span: Span) -> bool:
    """Whether the span's last layer is one that cannot undo its proven cause on every input."""
    fault, end = outcome.faults.get(span.members[0]), outcome.isolation.links[span.end]
    if not fault or not end.passed:
        return False
    kinds = {call.op.kind for call in main_calls(outcome.isolation, end)}
    if fault.cause == "activation":  # one that moved across the pool is absent on one side
        return kinds == {"pool"} and "none" not in (fault.a, fault.b)
    return (fault.cause, *kinds) in (("scale", "softmax"), ("weight-order", "norm"))


def _clear_weights(outcome: Outcome, key: str, joined: Case) -> None:
    """Two layers' weights cancel. Whatever else is wrong before them stays a fault."""
    faults = outcome.faults
    if joined.budget_for(joined.step, joined.ours).allows(joined.distance):
        members = [key, *({joined.key} & faults.keys())]
        _clear(outcome, Span(members, joined.key, joined.distance.error))
        return
    *rest, last = faults[key], *faults[key].further
    second = faults.get(joined.key)
    if rest and second and not second.further and {last.cause, second.cause} <= _OF_WEIGHTS:
        faults[key] = replace(faults[key], further=tuple(rest[1:]))
        del faults[joined.key]
        outcome.undone.add(joined.key)


def _clear(outcome: Outcome, span: Span) -> None:
    first, *_ = [outcome.faults.pop(key, None) for key in span.members]
    outcome.undone.update(span.members)
    if not first:
        return
    layer = main_calls(outcome.isolation, outcome.isolation.links[span.end])[0].layer
    text = f"This layer differs, and '{layer}' undoes the difference: there the sides agree to {span.error:.0e}."
    cause = "undone" if first.cause in ("unknown", "weights-differ") else first.cause
    outcome.notes.append(
        replace(
            first, cause=cause, confirmed=True, fix="", explanation=text, further=(), picture=None
        )
    )


def _join_across_cancelling_layers(outcome: Outcome) -> None:
    """A fault beside two layers that undo each other keeps them from agreeing, so all stand out."""
    isolation, faults = outcome.isolation, outcome.faults
    for keys, case in itertools.islice(joined_cases(isolation, faults), _MOST_JOINS):
        account = single_cause(case, outcome.familiar) if faults.keys() >= set(keys) else None
        if account and cancel_beside(account, {key: faults[key] for key in keys}):
            for key in keys:
                del faults[key]
            outcome.undone.update(keys[:-1])
            outcome.file(isolation.links[case.key], [account], is_part=True)
