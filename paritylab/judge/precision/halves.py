"""Find faults that are smaller than the rounding of a half-precision side.

Most half-precision kernels compute in float32 and round once, so each of their results lies within
half a step of the true one. A layer whose results do not may only round more often. But if one
change to the layer puts every result back within half a step, that change is proven.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from paritylab.budgets.budget import SINGLE, Budget, allowance, cheap_budget
from paritylab.core.arrays import Array
from paritylab.core.gaps import Gap, measure
from paritylab.isolate.links import Isolation
from paritylab.judge.case import Case, Rewrite, members
from paritylab.judge.precision.arithmetic import HALVES, Arithmetic, in_half
from paritylab.judge.precision.imitation import imitate
from paritylab.replay.steps import Step

_MOST_ROUNDINGS = 3  # after more inexact calls in a row, the roundings can no longer be followed
_FEWEST = 256  # elements; fewer could fall within half a step by luck
_MARGIN = 4  # over the cheap float32 budget, for cancellation
_CLEARLY = 10  # budgets; a smaller excess is not worth explaining


@dataclass(frozen=True)
class RoundedCase(Case):
    """Only the distance beyond their rounding counts as error."""

    arithmetic: Arithmetic = field(kw_only=True)

    def replay(self, step: Step, rewrite: Rewrite | None = None) -> Array | None:
        return super().replay(step, rewrite or self.arithmetic.rewrite)

    def trial(self, step: Step, exact: bool = False) -> Array | None:
        return self.replay(step)

    def gap(self, result: Array | None) -> Gap:
        if result is None or result.shape != self.theirs.shape:
            return Gap(np.inf)
        shown = self._masked(result)
        return measure(shown, np.clip(shown, *self._bounds))

    def budget_for(self, step: Step, result: Array, unit: float | None = None) -> Budget:
        return self.budget

    @cached_property
    def _bounds(self) -> tuple[Array, Array]:
        theirs, dtype = np.asarray(self.theirs, np.float64), self.arithmetic.name
        smallest = float(np.finfo("float16" if dtype == "float16" else "float32").smallest_normal)
        exponent = np.frexp(np.maximum(np.abs(theirs), smallest))[1]
        half_step = np.ldexp(self.arithmetic.unit, exponent - 1)
        return theirs - half_step, theirs + half_step


def hidden_by_rounding(isolation: Isolation) -> Iterator[Case]:
    """Steps that passed their half-precision budget, and may still hold a fault to prove."""
    for link in list(isolation.links.values()):
        is_half = isolation.plan.theirs.values[link.partner].dtype in HALVES
        sharpens = is_half and link.passed and link.gap.worst and link.isolated and not link.rule
        if sharpens and (rounded := in_their_half(Case.of(isolation, link))):
            yield rounded


def in_their_half(case: Case) -> RoundedCase | None:
    """The case with their rounding imitated, if something is then clearly left to explain."""
    dtype = case.isolation.plan.theirs.values[case.link.partner].dtype
    allowances = [allowance(call, case.trace, SINGLE) for call in case.step]
    is_short = 0 < np.count_nonzero(allowances) <= _MOST_ROUNDINGS
    if not (dtype in HALVES and is_short and case.replayable and case.theirs.size >= _FEWEST):
        return None
    cheap = cheap_budget(SINGLE, allowances)
    tried = []
    for arithmetic in (in_half(dtype, "all"), in_half(dtype, "factors")):
        rounded = RoundedCase(**members(case, budget=cheap.times(_MARGIN)), arithmetic=arithmetic)
        result = rounded.replay(case.step)
        if (
            result is None
            or not _CLEARLY * rounded.budget.error < rounded.gap(result).error < np.inf
        ):
            return None
        tried.append(replace(rounded, ours=result))
    # A fault blurs which of the two fits, but only a model that was cast takes a cast input.
    theirs = case.isolation.plan.theirs
    was_cast = any(theirs.values[c.outputs[0]].dtype == dtype for c in theirs.of_kind("input"))
    likely, other = tried if was_cast else tried[::-1]
    best = other if 2 * other.distance.error < likely.distance.error else likely
    # Within a step, float32 rounding now and then tips a value to the next half-precision one.
    names = {call.name for call in case.step}
    shaken = imitate(case, case.step, best.arithmetic, names, cheap.error)
    moved = replace(best, theirs=np.asarray(shaken)).gap(best.ours)
    best = replace(best, budget=best.budget.widened(Gap(2 * moved.error, moved.worst, moved.peak)))
    return best if _CLEARLY * best.budget.error < best.distance.error else None
