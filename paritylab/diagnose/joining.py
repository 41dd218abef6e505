"""Take neighbouring faults as one step, where they may be two layers that undo each other."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from paritylab.diagnose.accounts import Account
from paritylab.diagnose.case import Case
from paritylab.diagnose.steps import fold_padding, loaded, starts
from paritylab.findings import Finding
from paritylab.isolate.links import Isolation
from paritylab.isolate.spans import far_below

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
