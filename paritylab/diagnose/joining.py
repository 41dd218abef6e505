"""Take neighbouring faults as one step, where they may be two layers that undo each other."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from paritylab.budgets.budget import HALF
from paritylab.core.arrays import is_float
from paritylab.core.gaps import measure
from paritylab.diagnose.causes.stored import their_weights, weights_of, with_weights
from paritylab.diagnose.explanations import Explanation
from paritylab.isolate.links import Isolation
from paritylab.judge.case import Case
from paritylab.judge.spans import far_below
from paritylab.ops.kinds import LINEAR
from paritylab.replay.steps import fold_padding, loaded, starts
from paritylab.report.findings import Finding

# What a permuted feature, or a factor or bias that moved to the next layer, is taken for.
_CANCELLING = {"bias", "flatten-order", "scale", "weight-layout", "weight-order", "weights-differ"}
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


def cancel_beside(explanation: Explanation, members: Mapping[str, Finding]) -> bool:
    """Whether two of the faults undo each other, where one alone could only have faded."""
    found, links = explanation.finding, explanation.case.isolation.links
    guesses = explanation.proof.guesses if explanation.proof else ()
    is_fitted = any(guess.cause in ("bias", "scale") and not guess.visible for guess in guesses)
    if is_fitted and explanation.case.link.unit >= HALF:
        return False  # within so wide a budget, one free number can stand for several real faults
    others = {
        key: fault
        for key, fault in members.items()
        if (fault.layer, fault.cause, fault.also) != (found.layer, found.cause, ())
    }
    return len(others) > 1 and all(
        far_below(found.proof or 0.0, links[key])
        and (_may_cancel(fault) or fault.cause == "code" or not fault.confirmed)
        for key, fault in others.items()
    )


def with_next_layer(
    isolation: Isolation, faults: Mapping[str, Finding]
) -> Iterator[tuple[str, Case]]:
    """Each fault with other weights, joined with the next layer that has other weights too."""
    if not any(map(_may_cancel, faults.values())):
        return
    for end, link in isolation.links.items():
        inner = _path_to(isolation, end)
        at = next((index for index, key in enumerate(inner) if key in faults), None)
        if at is None or not _may_cancel(faults[inner[at]]):
            continue
        ends = (Case.of(isolation, each) for each in (link, isolation.links[inner[at]]))
        if all(map(_has_other_weights, ends)) and (
            case := _joined(isolation, end, inner[: at + 1])
        ):
            yield inner[at], case


def _has_other_weights(case: Case) -> bool:
    sides = ((weights_of(call.op), their_weights(case, call)) for call in case.calls(*LINEAR))
    return any(
        not case.alike(ours[role], theirs[role])
        for ours, theirs in sides
        if theirs
        for role in ours.keys() & theirs.keys()
    )


def weights_cancel(case: Case) -> bool:
    """Whether a joined step computes the same with their weights as with ours, on noise.

    On one input, two layers that cancel cannot always be told from a fault that fades.
    """
    swapped = case.step
    for call in case.calls(*LINEAR):
        if (theirs := their_weights(case, call)) is None:
            return False
        swapped = with_weights(swapped, call, theirs)
    given = {key: case.value(key) for key in starts(case.step)}
    if not case.replayable or not all(is_float(x.dtype) for x in given.values()):
        return False
    rng = np.random.default_rng(0)
    noise = {key: rng.normal(0, float(np.abs(x).mean()) or 1, x.shape) for key, x in given.items()}
    for factor in (1, -1, 100, -100):  # so that every feature is alive in one of them
        probe = replace(case, loaded={key: factor * x for key, x in noise.items()})
        one, other = (probe.replay(step) for step in (case.step, swapped))
        if one is None or other is None or not case.budget.times(4).allows(measure(one, other)):
            return False
    return True


def _may_cancel(fault: Finding) -> bool:
    return not _CANCELLING.isdisjoint((fault.cause, *fault.also))


def _path_to(isolation: Isolation, key: str) -> list[str]:
    """The pairs before `key` on a path without branches, the nearest first."""
    found: list[str] = []
    while len(found) <= _MOST_BETWEEN:
        step = isolation.our_step(isolation.links[key])
        before = [k for k in starts(step) if k in isolation.links]
        readers = {call.name for k in before for call in isolation.plan.ours.consumers[k]}
        if len(before) != 1 or not readers <= {call.name for call in step}:
            break
        found.append(key := before[0])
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
