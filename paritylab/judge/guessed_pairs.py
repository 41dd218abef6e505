"""Only a strong pair can raise a fault. Drop the guessed pairs inside spans that agree.

A pair made by position is a guess. So is one whose two values need not hold the same elements, as
when one side loops over what the other takes at once, or sorts its rows by expert. If a guess
differs, our side runs again without it. Where the next pairs then agree, the two sides only wrote
that span differently. Elsewhere a guess is kept if it helps to narrow the fault down.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import cache

from paritylab.align.nodes import origin
from paritylab.core.gaps import Gap
from paritylab.graph import Call, Trace, weight_size
from paritylab.isolate.links import Isolation, Link
from paritylab.isolate.passes import run_plan
from paritylab.judge.case import Case
from paritylab.judge.exact import ExactSpan
from paritylab.judge.rounding import full_budget
from paritylab.judge.spans import is_level
from paritylab.ops.kinds import GENERIC, LEARNED, LINEAR, SPATIAL
from paritylab.sides.hosts import Host

_GONE = 1e3  # times smaller, for a difference to count as cancelled and not as faded
_SMALLER = 10  # the same, where rounding leaves no room for more
_UNRELATED = 0.3  # values this far apart need not stand for the same thing
_PROBES = (3.0, -1.0)


def without_wrong_guesses(host: Host, isolation: Isolation) -> Isolation:
    plan = isolation.plan
    if plan.only is not None:
        return isolation
    sorted_rows = _sorted_rows(isolation)
    guesses = [link for link in isolation.suspects if _is_guess(isolation, link.key)]
    rounding = {link.key for link in guesses if _is_rounding(isolation, link)}
    if not (sorted_rows or len(guesses) > len(rounding) or isolation.failure):
        return isolation
    optional = {key for key in plan.targets.keys() - rounding if _is_guess(isolation, key)}
    trial = run_plan(host, replace(plan, optional=frozenset(optional)))
    if sorted_rows := sorted_rows | _sorted_rows(trial):
        optional |= {key for key in plan.targets if _is_product(plan.ours.producer[key])}
        trial = run_plan(host, replace(plan, optional=frozenset(optional)))
    if not (wrong := set(_wrong_guesses(isolation, trial, sorted_rows))):
        return isolation
    plan = replace(plan, targets={k: each for k, each in plan.targets.items() if k not in wrong})
    return replace(trial, plan=plan) if wrong == trial.passed_over.keys() else run_plan(host, plan)


def _is_rounding(isolation: Isolation, link: Link) -> bool:
    is_small = link.budget.times(_SMALLER).allows(link.gap)
    return is_small and full_budget(Case.of(isolation, link)).allows(link.gap)


def _is_guess(isolation: Isolation, key: str) -> bool:
    plan, link = isolation.plan, isolation.links.get(key)
    target, call = plan.targets.get(key), plan.ours.producer[key]
    if not target or call.op.kind == "output" or target.how == "map":
        return False
    if link and link.rule and link.rule.pattern != "*":
        return False
    other = plan.theirs.producer[target.key]
    is_marked = target.how != "likeness" and (call.is_mark or other.is_mark)
    other_size = plan.ours.values[key].size != plan.theirs.values[target.key].size
    return other_size or (target.tentative and not is_marked)


def _is_product(call: Call) -> bool:
    return call.op.kind in LINEAR or (call.op.kind in GENERIC and weight_size(call) > 1)


def _sorted_rows(isolation: Isolation) -> set[str]:
    differing = (*isolation.suspects, *isolation.passed_over.values())
    return {link.key for link in differing if _selects_rows(isolation, link)}


def _selects_rows(isolation: Isolation, link: Link) -> bool:
    """Whether the step takes rows that the data chose, which each side may put in its own order."""
    plan = isolation.plan
    sides = (plan.ours, isolation.our_step(link)), (plan.theirs, isolation.their_step(link))
    return link.gap.error > _UNRELATED and any(
        "int" in trace.values[key].dtype and trace.producer[origin(trace, key)].inputs
        for trace, step in sides
        for call in step
        if call.op.kind != "embedding" and len(call.inputs) > 1
        for key in call.inputs
    )


def _wrong_guesses(first: Isolation, trial: Isolation, sorted_rows: set[str]) -> Iterator[str]:
    """`first` substituted at every pair, and `trial` only at the optional ones that agree."""
    ends: dict[str, list[Link]] = defaultdict(list)
    for link in trial.links.values():
        for key in (key for call in trial.our_step(link) for key in call.outputs):
            if key in trial.passed_over:
                ends[key].append(link)
    spans = _Spans(trial)
    for key, guess in trial.passed_over.items():
        if key not in ends and (trial.failure or not guess.tentative or guess.how == "likeness"):
            continue  # nothing after it shows that it did no harm
        difference = min(guess.gap.error, 1.0)
        if difference < _UNRELATED and _is_one_layer(trial, guess):
            harmless = all(spans.cancels_exactly(end, difference) for end in ends[key])
        else:
            harmless = all(spans.agrees(end, difference) for end in ends[key])
        if harmless or key in sorted_rows or _misleads(first, trial, guess):
            yield key


def _is_one_layer(isolation: Isolation, link: Link) -> bool:
    """Whether more than position says so: both are modules, or both feed a layer with weights."""
    plan = isolation.plan

    def is_module(trace: Trace, key: str) -> bool:
        scope = trace.scopes.get(trace.producer[key].layer)
        return scope is not None and key in scope.outputs

    sides = (plan.ours, link.key), (plan.theirs, link.partner)
    by_weights = not link.tentative or link.how in ("feeds a pair", "likeness")
    return (
        by_weights
        or any(_feeds_weights(*each) for each in sides)
        or all(is_module(*each) for each in sides)
    )


def _feeds_weights(trace: Trace, key: str) -> bool:
    return any(call.op.kind in LEARNED for call in trace.consumers[key])


class _Spans:
    """Tells a difference that a span cancels from one that fades in it, or that this input hides."""

    def __init__(self, trial: Isolation) -> None:
        self._trial = trial
        self._exact = cache(lambda key: ExactSpan.of(trial, trial.links[key]))
        self._probed: dict[Hashable, Gap] = {}  # layers that run the same code are probed once

    def agrees(self, end: Link, difference: float) -> bool:
        """Whether nothing but rounding is left of the difference."""
        if self._is_blank(end) or end.gap.error > _UNRELATED:
            return False
        if (span := self._exact(end.key)) and math.isfinite(span.gap.error):
            left = self._left(span)
            return span.budget.times(_SMALLER).allows(left) or _GONE * left.error < difference
        return end.passed or _GONE * end.gap.error < difference

    def cancels_exactly(self, end: Link, difference: float) -> bool:
        span = None if self._is_blank(end) else self._exact(end.key)
        is_smaller = _SMALLER * end.gap.error < difference
        return span is not None and is_smaller and _GONE**2 * self._left(span).error < difference

    def _is_blank(self, end: Link) -> bool:
        """Any two models agree on such a result."""
        return not end.gap.peak or is_level(self._trial.recorded(end), end)

    def _left(self, span: ExactSpan) -> Gap:
        calls = (*span.ours, *span.theirs)
        code = tuple((call.op.kind, call.op.settings.get("function"), call.line) for call in calls)
        if code not in self._probed:
            gaps = span.on_other_inputs(_PROBES)
            self._probed[code] = max(gaps, key=lambda gap: gap.error, default=Gap(0.0, 0.0))
        return max(span.gap, self._probed[code], key=lambda gap: gap.error)


def _misleads(first: Isolation, trial: Isolation, guess: Link) -> bool:
    """Whether going on with their value left the next pairs no better, in a span that differs."""
    trace, key = first.plan.ours, guess.key
    kind = trace.producer[key].op.kind
    if kind in SPATIAL and kind == first.plan.theirs.producer[guess.partner].op.kind:
        return False  # two pools in one place are a pair, though a fault gives them other sizes
    readers = {call.name for call in trace.consumers[key]}
    after = [
        link for link in first.suspects if any(c.name in readers for c in first.our_step(link))
    ]
    without = {**trial.links, **trial.passed_over}
    if any(2 * without.get(link.key, link).gap.error < link.gap.error for link in after):
        return True  # with two real faults in a row, the second is no better for keeping the first
    if not guess.tentative or guess.gap.error < _UNRELATED or _feeds_weights(trace, key):
        return False
    if first.failure and key not in list(first.links)[:-1]:
        return guess.drift is None  # a value of another shape ended the run, and this would too
    return any(link.tentative and link.gap.error > _UNRELATED for link in after)
