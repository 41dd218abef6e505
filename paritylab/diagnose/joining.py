"""Take neighbouring faults as one step, where they may be two layers that undo each other."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from paritylab.arrays import is_float
from paritylab.diagnose.accounts import Account
from paritylab.diagnose.case import Case
from paritylab.diagnose.causes.stored import their_weights, weights_of
from paritylab.diagnose.steps import PRODUCTS, fold_padding, loaded, run, starts
from paritylab.findings import Finding
from paritylab.isolate.links import Isolation
from paritylab.isolate.spans import far_below
from paritylab.judge.measure import measure

# What a permuted feature, or a factor or bias that moved to the next layer, is taken for.
_CANCELLING = {"bias", "flatten-order", "scale", "weight-layout", "weight-order", "weights-differ"}
_NEAR = 100  # cheap budgets, beyond which jitter explains nothing
_MOST_BETWEEN = 4  # pairs that agree, such as an activation or a pool


def joined_cases(
    isolation: Isolation, faults: Mapping[str, Finding]
) -> Iterator[tuple[list[str], Case]]:
    """The keys of a run of faults on one path, and the case for that whole run."""
    for key in [key for key in isolation.links if key in faults]:
        inner = _path_to(isolation, key)
        for count in range(1, len(inner) + 1):
            keys = [each for each in [*inner[:count][::-1], key] if each in faults]
            may_cancel = sum(_may_cancel(faults[each]) for each in keys) > 1
            is_new = may_cancel and inner[count - 1] in faults
            if is_new and (case := _joined(isolation, key, inner[:count])):
                yield keys, case


def cancel_beside(account: Account, members: Mapping[str, Finding]) -> bool:
    """Whether two of the faults undo each other, where one alone could only have faded."""
    found, links = account.finding, account.case.isolation.links
    others = {
        key: fault
        for key, fault in members.items()
        if (fault.layer, fault.cause, fault.also) != (found.layer, found.cause, ())
    }
    return len(others) > 1 and all(
        far_below(found.proof or 0.0, links[key]) and (_may_cancel(fault) or not fault.confirmed)
        for key, fault in others.items()
    )


def with_next_layer(
    isolation: Isolation, faults: Mapping[str, Finding]
) -> Iterator[tuple[str, Case]]:
    """Each fault that may cancel, joined with the next layer if that has other weights too."""
    if not any(map(_may_cancel, faults.values())):
        return
    for end, link in isolation.links.items():
        inner = _path_to(isolation, end)
        at = next((index for index, key in enumerate(inner) if key in faults), None)
        if at is None or not _may_cancel(faults[inner[at]]):
            continue
        if _has_other_weights(Case.of(isolation, link)) and (
            case := _joined(isolation, end, inner[: at + 1])
        ):
            yield inner[at], case


def _has_other_weights(case: Case) -> bool:
    sides = ((weights_of(call.op), their_weights(case, call)) for call in case.calls(*PRODUCTS))
    return any(
        not case.alike(ours[role], theirs[role])
        for ours, theirs in sides
        if theirs
        for role in ours.keys() & theirs.keys()
    )


def cancels_on_any_input(case: Case) -> bool:
    """Whether a joined step agrees here, and also on noise that wakes the features that were dead.

    On one input, two layers that cancel cannot always be told from a fault that fades.
    """
    keys, near = starts(case.step), case.distance.error < _NEAR * case.budget.error
    start = case.isolation.links.get(keys[0]) if len(keys) == 1 else None
    if not (near and start and case.shown and case.replayable):
        return False
    if starts(case.their_step) != [start.partner] or not is_float(case.value(start.key).dtype):
        return False
    if not case.budget_for(case.step, case.ours).allows(case.distance):
        return False
    given = case.isolation.plan.theirs.load(start.partner).astype(np.float64)
    noise = np.random.default_rng(0).normal(0, np.abs(given).mean() or 1, given.shape)
    for x in (noise * factor for factor in (1, -1, 100, -100)):
        ours = run(case.step, {start.key: start.view(x)})[case.key]
        theirs = run(case.their_step, {start.partner: x})[case.link.partner]
        if not case.budget.times(4).allows(measure(ours, case.link.view(theirs))):
            return False
    return True


def _may_cancel(fault: Finding) -> bool:
    return not _CANCELLING.isdisjoint((fault.cause, *fault.also))


def _path_to(isolation: Isolation, key: str) -> list[str]:
    """The pairs before `key` on a path without branches, the nearest first."""
    found: list[str] = []
    while len(found) <= _MOST_BETWEEN:
        before = [
            k for k in starts(isolation.our_step(isolation.links[key])) if k in isolation.links
        ]
        if len(before) != 1 or len(isolation.plan.ours.consumers[key := before[0]]) != 1:
            break
        found.append(key)
    return found


def _joined(isolation: Isolation, key: str, inner: Sequence[str]) -> Case | None:
    case = Case.of(isolation, isolation.links[key])
    links = {k: link for k, link in isolation.links.items() if k not in inner}
    wide = replace(isolation, links=links)
    ours, theirs = (
        loaded(fold_padding(step))
        for step in (wide.our_step(case.link), wide.their_step(case.link))
    )
    budget = case.budget.times(math.sqrt(len(inner) + 1))
    return replace(case, budget=budget).over(ours, theirs, {})
