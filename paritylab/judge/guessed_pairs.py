"""Only a strong pair can raise a fault. Drop the guessed pairs inside spans that agree.

A pair made by position is a guess, and so is one whose two values do not hold the same elements,
as when one side loops over what the other takes at once. If such a pair differs, our side runs
again without it. Where the difference is gone by the next pairs, the two sides only wrote that
span differently. Elsewhere a guess is kept only if it narrows the fault down.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import cache

from paritylab.core.gaps import Gap
from paritylab.graph import Call
from paritylab.isolate.links import Isolation, Link
from paritylab.isolate.passes import run_plan
from paritylab.judge.exact import ExactSpan
from paritylab.judge.spans import is_level
from paritylab.ops.kinds import LEARNED, LINEAR
from paritylab.sides.hosts import Host

_GONE = 1e3  # times smaller, for a difference to count as cancelled and not as faded
_SMALLER = 10  # the same, where rounding leaves no room for more
_UNRELATED = 0.3  # values this far apart need not stand for the same thing
_PROBES = (3.0, -1.0)


def without_wrong_guesses(host: Host, isolation: Isolation) -> Isolation:
    plan = isolation.plan
    doubted = [link for link in isolation.suspects if _is_doubted(isolation, link)]
    if plan.only is not None or not (doubted or isolation.failure):
        return isolation
    optional = {key for key in plan.targets if _is_guess(isolation, key)}
    if any(_selects_rows(isolation, link) for link in doubted):
        optional |= {key for key in plan.targets if plan.ours.producer[key].op.kind in LINEAR}
    trial = run_plan(host, replace(plan, optional=frozenset(optional)))
    wrong = set(_wrong_guesses(isolation, trial))
    if not wrong:
        return isolation
    targets = {key: target for key, target in plan.targets.items() if key not in wrong}
    plan = replace(plan, targets=targets)
    return replace(trial, plan=plan) if wrong == trial.passed_over.keys() else run_plan(host, plan)


def _is_doubted(isolation: Isolation, link: Link) -> bool:
    is_large = not link.budget.times(_SMALLER).allows(link.gap)
    return is_large and (_is_guess(isolation, link.key) or _selects_rows(isolation, link))


def _is_guess(isolation: Isolation, key: str) -> bool:
    plan, link = isolation.plan, isolation.links.get(key)
    target, call = plan.targets.get(key), plan.ours.producer[key]
    if not target or call.op.kind == "output" or target.how == "map":
        return False
    if link and link.rule and link.rule.pattern != "*":
        return False
    other = plan.theirs.producer[target.key]
    is_marked = target.how != "likeness" and (_is_mark(call) or _is_mark(other))
    other_size = plan.ours.values[key].size != plan.theirs.values[target.key].size
    return other_size or (target.tentative and not is_marked)


def _is_mark(call: Call) -> bool:
    return call.guessed and call.op.kind == "opaque" and not call.op.settings


def _selects_rows(isolation: Isolation, link: Link) -> bool:
    """Whether a layer is given rows that the data chose, as an expert is, in each side's own order."""
    plan = isolation.plan
    sides = (plan.ours, isolation.our_step(link)), (plan.theirs, isolation.their_step(link))
    return link.gap.error > _UNRELATED and any(
        "int" in trace.values[key].dtype and trace.producer[key].inputs
        for trace, step in sides
        for call in step
        if call.op.kind != "embedding" and len(call.inputs) > 1
        for key in call.inputs
    )


def _wrong_guesses(first: Isolation, trial: Isolation) -> Iterator[str]:
    """`first` substituted at every pair, and `trial` only at the optional ones that agree."""
    ends: dict[str, list[Link]] = defaultdict(list)
    for link in trial.links.values():
        for key in (key for call in trial.our_step(link) for key in call.outputs):
            if key in trial.passed_over:
                ends[key].append(link)
    cancelling = _Cancelling(trial)
    for key, guess in trial.passed_over.items():
        if key not in ends and (trial.failure or not guess.tentative):
            continue  # nothing after it shows that it did no harm
        difference = min(guess.gap.error, 1.0)
        if all(cancelling.cancels(end, difference) for end in ends[key]) or _misleads(first, key):
            yield key


class _Cancelling:
    """Tells a difference that a span cancels from one that fades in it, or that this input hides."""

    def __init__(self, trial: Isolation) -> None:
        self._trial = trial
        self._span = cache(lambda key: ExactSpan.of(trial, trial.links[key]))
        self._probed: dict[Hashable, Gap] = {}  # layers that run the same code are probed once

    def cancels(self, end: Link, difference: float) -> bool:
        if not _SMALLER * end.gap.error < difference:
            return False
        if not end.gap.peak or is_level(self._trial.recorded(end), end):
            return False  # any two models agree on a blank result
        span, unrelated = self._span(end.key), difference > _UNRELATED
        if span is None or math.isinf(span.gap.error):
            return unrelated and (end.passed or _GONE * end.gap.error < difference)
        left = max(span.gap, self._on_other_inputs(span), key=lambda gap: gap.error)
        if unrelated:
            return span.budget.times(_SMALLER).allows(left) or _GONE * left.error < difference
        return _GONE**2 * left.error < difference

    def _on_other_inputs(self, span: ExactSpan) -> Gap:
        calls = (*span.ours, *span.theirs)
        code = tuple((call.op.kind, call.op.settings.get("function"), call.line) for call in calls)
        if code not in self._probed:
            gaps = span.on_other_inputs(_PROBES)
            self._probed[code] = max(gaps, key=lambda gap: gap.error, default=Gap(0.0, 0.0))
        return self._probed[code]


def _misleads(first: Isolation, key: str) -> bool:
    """Whether going on with their value left the next pairs no better, in a span that differs."""
    plan, link = first.plan, first.links.get(key)
    if link is None or not link.tentative or link.gap.error < _UNRELATED:
        return False
    readers = {call.name for call in plan.ours.consumers[key]}
    if any(call.op.kind in LEARNED for call in plan.ours.consumers[key]):
        return False
    after = [
        each
        for each in first.suspects
        if each.tentative and any(call.name in readers for call in first.our_step(each))
    ]
    ended_the_run = bool(first.failure) and key == list(first.links)[-1]
    return ended_the_run or any(each.gap.error > _UNRELATED for each in after)
