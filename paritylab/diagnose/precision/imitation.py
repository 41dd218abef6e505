"""Recognise arithmetic that is coarser than the tensors' type says.

No budget is simply widened, since that would hide any fault of the noise's size. The step is
replayed with the same roundings, which must reproduce the very noise that was observed.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from paritylab.arrays import Array
from paritylab.diagnose.case import Case, Step
from paritylab.diagnose.precision.arithmetic import ARITHMETICS, HALVES, Arithmetic, cast
from paritylab.graph import Call, Op
from paritylab.judge.budget import HALF, Budget, jitter
from paritylab.judge.measure import Gap, measure

_LARGEST_NOISE = 64  # in roundoffs of the arithmetic
_TENSOR_CORES = 3  # they truncate as they add, and so exceed the budget of a float32 sum
_MOST_CHOICES = 8  # calls of a step for which to find out one by one whether they were coarse
_RELATED = 0.3  # the least cosine between the observed noise and the imitated noise


@dataclass(frozen=True)
class Precision:
    ours: str
    theirs: str
    error: float  # what is left once it is imitated
    calls: tuple[Call, ...] = ()  # ours, that either side ran coarsely


@dataclass(frozen=True)
class _Imitation:
    name: str
    error: float
    calls: tuple[Call, ...] = ()


def coarser_arithmetic(case: Case, step: Step | None = None) -> Precision | None:
    """The arithmetic that explains the case; or, with a changed `step`, what is left of it."""
    changed, step = step is not None, step or case.step
    plain = case.replay(step)
    if plain is None or not case.gap(plain).error < _LARGEST_NOISE * ARITHMETICS[-1].unit:
        return None
    budget = case.budget_for(step, plain)
    theirs = _recognise(case, step, plain, budget)
    if theirs is None:
        return None if changed else _our_weights_were_rounded(case)
    ours: _Imitation | None = _Imitation(_stated_type(case), 0.0)
    if not changed:
        ours = _recognise(replace(case, theirs=case.ours), step, plain, budget)
    if ours is None or not (ours.calls or theirs.calls):
        return None
    error = max(ours.error, theirs.error)
    return Precision(ours.name, theirs.name, error, theirs.calls or ours.calls)


def _stated_type(case: Case) -> str:
    return case.isolation.plan.ours.values[case.link.key].dtype


def _recognise(case: Case, step: Step, plain: Array, budget: Budget) -> _Imitation | None:
    """How `case.theirs` was computed, given the `plain` result of exact arithmetic."""
    gap = case.gap(plain)
    if budget.allows(gap):
        return _Imitation(_stated_type(case), gap.error)
    for arithmetic in ARITHMETICS:
        if case.link.unit < arithmetic.unit and gap.error < _LARGEST_NOISE * arithmetic.unit:
            found = _Trial(case, step, plain, budget, arithmetic).run()
            if found:
                return found
    return None


@dataclass(frozen=True)
class _Trial:
    case: Case
    step: Step
    plain: Array
    budget: Budget  # of exact arithmetic
    arithmetic: Arithmetic

    def run(self) -> _Imitation | None:
        affected = [call for call in self.step if self.arithmetic.affects(call)]
        coarse = {call.name for call in affected}
        result = self._imitate(coarse) if coarse else None
        if result is None or self._cosine(result) < _RELATED:
            return None
        gap = self.case.gap(result)
        # A library picks a kernel for each layer, and only some of its kernels are coarse.
        if 1 < len(affected) <= _MOST_CHOICES and not self.arithmetic.everywhere:
            for call in affected:
                other = self._imitate(coarse - {call.name})
                if other is not None and (smaller := self.case.gap(other)).error < gap.error:
                    result, gap = other, smaller
                    coarse.remove(call.name)
        # Among few elements, a fault can resemble the noise by chance.
        if self._cosine(result) < min(4 / math.sqrt(result.size), 0.9):
            return None
        if not self._limit(coarse, result).allows(gap):
            return None
        calls = tuple(call for call in affected if call.name in coarse)
        return _Imitation(self.arithmetic.name, gap.error, calls)

    def _imitate(self, coarse: Collection[str], shake: float = 0.0) -> Array | None:
        """`shake` jitters the values computed within the step, before they are rounded."""
        computed = {key for call in self.step for key in call.outputs}
        rng = np.random.default_rng(0)

        def rewrite(call: Call, inputs: list[Array]) -> tuple[Op, list[Array]]:
            if call.name not in coarse:
                return call.op, inputs
            if shake:
                pairs = zip(call.inputs, inputs)
                inputs = [jitter(x, shake, rng) if key in computed else x for key, x in pairs]
            return self.arithmetic.rewrite(call, inputs)

        result = self.case.replay(self.step, rewrite)
        if result is None or not self.arithmetic.everywhere:
            return result
        return self.arithmetic.round(jitter(result, shake, rng) if shake else result)

    def _limit(self, coarse: Collection[str], result: Array) -> Budget:
        """A value that float32 rounding moves across a coarse boundary moves by a whole step."""
        limit = self.budget.times(_TENSOR_CORES if self.case.link.unit < HALF else 1)
        noise = measure(result, self.plain)
        hidden_roundings = self.arithmetic.inputs and any(
            call.op.kind in ("attention", "rnn") for call in self.step
        )
        shaken = self.plain if hidden_roundings else self._imitate(coarse, self.budget.error)
        moved = measure(shaken, result) if shaken is not None else Gap(0.0, 0.0)
        if moved.worst:
            limit = limit.widened(
                Gap(2 * moved.error, max(moved.worst, noise.worst / 2), noise.peak)
            )
        return limit

    def _cosine(self, result: Array) -> float:
        """From the three sides of the triangle, so that masks are honoured."""
        observed, left = self.case.gap(self.plain).error, self.case.gap(result).error
        imitated = measure(result, self.plain).error
        if not (imitated and math.isfinite(imitated + left)):
            return 0.0
        return (observed**2 + imitated**2 - left**2) / (2 * observed * imitated)


def _our_weights_were_rounded(case: Case) -> Precision | None:
    """Rounding cannot be undone, but their side may show the weights as they were."""
    ours, theirs = ([c for c in step if c.op.weights] for step in (case.step, case.their_step))
    if not ours or [c.op.weights.keys() for c in ours] != [c.op.weights.keys() for c in theirs]:
        return None
    pairs = [
        (np.asarray(weight), np.asarray(other.op.weights[role]))
        for call, other in zip(ours, theirs)
        for role, weight in call.op.weights.items()
    ]
    differing = [(mine, other) for mine, other in pairs if not np.array_equal(mine, other)]
    for dtype in HALVES if differing else ():
        with np.errstate(all="ignore"):
            if not all(np.array_equal(mine, cast(other, dtype)) for mine, other in differing):
                continue
        wide = {call.name: other.op.weights for call, other in zip(ours, theirs)}
        step = tuple(
            replace(call, op=call.op.with_weights(**wide[call.name])) if call.name in wide else call
            for call in case.step
        )
        result = case.replay(step)
        if result is not None and case.budget_for(step, result).allows(gap := case.gap(result)):
            return Precision(f"{dtype} weights", _stated_type(case), gap.error, tuple(ours))
    return None
