"""Find faults that are smaller than the rounding of a half-precision side.

Most half-precision kernels compute in float32 and round once, so each of their results lies within
half a step of the true one. A layer whose results do not may only round more often. But if one
change to the layer puts every result back within half a step, that change is proven.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from paritylab.arrays import Array
from paritylab.diagnose.case import Case, Rewrite, Step
from paritylab.diagnose.precision.arithmetic import HALVES, Arithmetic, in_half
from paritylab.diagnose.precision.imitation import members
from paritylab.isolate.links import Isolation, Link
from paritylab.judge.budget import SINGLE, Budget, allowance, cheap_budget
from paritylab.judge.measure import Gap, measure

_FEWEST_ELEMENTS = 256  # fewer could fall within half a step by luck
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
        value = isolation.plan.theirs.values[link.partner]
        sharpens = value.dtype in HALVES and value.size >= _FEWEST_ELEMENTS
        if sharpens and link.passed and link.gap.worst and link.isolated and not link.rule:
            yield from _if_inexact(isolation, link, value.dtype)


def _if_inexact(isolation: Isolation, link: Link, dtype: str) -> Iterator[Case]:
    case = Case.of(isolation, link)
    allowances = [allowance(call, isolation.plan.ours, SINGLE) for call in case.step]
    if not (case.replayable and any(allowances)):
        return
    budget = cheap_budget(SINGLE, allowances).times(_MARGIN)
    tried = []
    for arithmetic in (in_half(dtype, "all"), in_half(dtype, "factors")):
        rounded = RoundedCase(**members(case, budget=budget), arithmetic=arithmetic)
        result = rounded.replay(case.step)
        if result is None or not _CLEARLY * budget.error < rounded.gap(result).error < np.inf:
            return
        tried.append(replace(rounded, ours=result))
    yield min(tried, key=lambda each: each.distance.error)
