"""Replay a step with the roundings of a coarse arithmetic, such as TF32.

No budget is simply widened, since that would hide any fault of the noise's size. The replay must
reproduce the very noise that was observed, and what it leaves is judged as usual.
"""

import math
from collections.abc import Container
from dataclasses import dataclass, field, replace

import numpy as np

from paritylab.budgets.budget import HALF, SINGLE, Budget, allowance
from paritylab.core.arrays import Array
from paritylab.core.gaps import Gap, measure
from paritylab.graph import Call, Op
from paritylab.judge.case import Case, Rewrite, members
from paritylab.judge.precision.arithmetic import ARITHMETICS, HALVES, Arithmetic
from paritylab.replay.jitter import jitter
from paritylab.replay.steps import Step

_LARGEST_NOISE = 64  # in roundoffs of the arithmetic
_TENSOR_CORES = 3  # they truncate as they add, and so exceed the budget of a float32 sum
_MOST_CHOICES = 8  # calls of a step for which to find out one by one whether they were coarse
_RELATED = 0.12  # the least cosine between the observed noise and the imitated noise
_BETTER = 0.7  # a less likely arithmetic must leave less than this of what a likelier one does
_DECISIVE = 20  # no rival is sought for an arithmetic that shrinks the error this many times


@dataclass(frozen=True)
class ImitatedCase(Case):
    """Our step runs in their arithmetic, so only a fault is left to explain."""

    arithmetic: Arithmetic = field(kw_only=True)
    coarse: Container[str] = field(kw_only=True)  # the names of the calls that it applies to
    noise: Array = field(kw_only=True)  # what it adds to the unchanged step's result

    def replay(self, step: Step, rewrite: Rewrite | None = None) -> Array | None:
        if rewrite:
            return super().replay(step, rewrite)
        return imitate(self, step, self.arithmetic, self.coarse)

    def trial(self, step: Step, exact: bool = False) -> Array | None:
        """With the noise held fixed, so that a fit sees a smooth function."""
        result = super().replay(step) if exact else super().trial(step)
        fits = result is not None and result.shape == self.noise.shape
        return np.add(result, self.noise) if fits else result  # type: ignore[arg-type]

    def budget_for(self, step: Step, result: Array, unit: float | None = None) -> Budget:
        return self.budget


def is_noise_sized(error: float, unit: float = HALVES["bfloat16"]) -> bool:
    return error < _LARGEST_NOISE * unit


def imitated(case: Case, plain: Array, budget: Budget) -> ImitatedCase | None:
    """In the arithmetic that leaves least. `plain` and `budget` are those of exact arithmetic."""
    error = case.gap(plain).error
    best: ImitatedCase | None = None
    for arithmetic in ARITHMETICS:
        if case.link.unit < arithmetic.unit and is_noise_sized(error, arithmetic.unit):
            found = _attempt(case, plain, arithmetic)
            if found and (not best or found.distance.error < _BETTER * best.distance.error):
                best = found
        if best and _DECISIVE * best.distance.error < error and budget.allows(best.distance):
            break
    return best and replace(best, budget=_limit(best, plain, budget))


def _attempt(case: Case, plain: Array, arithmetic: Arithmetic) -> ImitatedCase | None:
    """None unless the observed error holds this arithmetic's noise, at about its full size."""
    affected = [call.name for call in case.step if arithmetic.affects(call)]
    observed = case.residual(plain)
    if observed is None or not affected:
        return None
    if arithmetic.everywhere and not np.array_equal(arithmetic.round(case.theirs), case.theirs):
        return None

    def noise_of(coarse: Container[str], rounding: Arithmetic = arithmetic) -> Array:
        result = imitate(case, case.step, rounding, coarse)
        left = case.residual(result)
        # Values beyond a type's range show that it was not used, and leave no residual to judge.
        if result is None or left is None or (np.isfinite(plain) & ~np.isfinite(result)).any():
            return np.zeros_like(observed)
        return observed - left

    noise = noise_of(affected)
    if _cosine(observed, noise) < _RELATED:
        return None
    # A library picks a kernel for each layer, and only some of its kernels are coarse.
    if 1 < len(affected) <= _MOST_CHOICES and not arithmetic.everywhere:
        parts = np.stack([noise_of({name}).ravel() for name in affected])
        shares = np.linalg.lstsq(parts @ parts.T, parts @ observed.ravel())[0]
        some = [name for name, share in zip(affected, shares) if share > 0.25]
        options = [(affected, noise), (some, noise_of(some))]
        affected, noise = min(options, key=lambda each: float(np.linalg.norm(observed - each[1])))
    # Truncation shrinks values, as many faults do, so only its irregular part is evidence.
    shrunk = replace(arithmetic, narrow=lambda x: x * (1 - arithmetic.shrinks))
    smooth = noise_of(affected, shrunk) if arithmetic.shrinks else 0
    if not _contains(observed - smooth, noise - smooth):
        return None
    given = members(case, ours=plain + noise)
    return ImitatedCase(**given, arithmetic=arithmetic, coarse=frozenset(affected), noise=noise)


def imitate(
    case: Case, step: Step, arithmetic: Arithmetic, coarse: Container[str], shake: float = 0.0
) -> Array | None:
    """`shake` jitters the values that the step computes, before they are rounded."""
    inexact = _inexact(case) if shake else set()
    rng = np.random.default_rng(0)

    def rewrite(call: Call, inputs: list[Array]) -> tuple[Op, list[Array]]:
        pairs = zip(call.inputs, inputs)
        inputs = [jitter(x, shake, rng) if key in inexact else x for key, x in pairs]
        return arithmetic.rewrite(call, inputs) if call.name in coarse else (call.op, inputs)

    result = case.replay(step, rewrite)
    if result is None or not arithmetic.everywhere:
        return result
    return arithmetic.round(jitter(result, shake, rng) if shake else result)


def _inexact(case: Case) -> set[str]:
    """The step's values that two correct sides need not agree on to the last bit."""
    found: set[str] = set()
    for call in case.observed:
        if allowance(call, case.trace, SINGLE) or found.intersection(call.inputs):
            found.update(call.outputs)
    return found


def _limit(case: ImitatedCase, plain: Array, budget: Budget) -> Budget:
    """A value that float32 rounding moves across a coarse boundary moves by a whole step."""
    limit = budget.times(_TENSOR_CORES if case.link.unit < HALF else 1)
    rounding = [call for call in case.step if call.name in case.coarse and case.arithmetic.inputs]
    rounded = {key for call in rounding for key in call.inputs}
    noise = measure(plain, case.ours)
    if any(call.op.kind in ("attention", "rnn") for call in rounding):
        moved = noise  # their inner products are not imitated
    elif case.arithmetic.everywhere or rounded & _inexact(case):
        shaken = imitate(case, case.step, case.arithmetic, case.coarse, case.budget.error)
        moved = measure(np.asarray(shaken), case.ours)
    else:
        return limit
    # Few values cross, so one trial can be far too lucky.
    error, worst = max(1.5 * moved.error, noise.error / 5), max(moved.worst, noise.worst / 2)
    return limit.widened(Gap(error, worst, moved.peak))


def _contains(observed: Array, noise: Array) -> bool:
    by_chance = min(4 / math.sqrt(noise.size), 0.9)
    related = _cosine(observed, noise) >= max(_RELATED, by_chance)
    return related and bool(0.3 < np.vdot(observed, noise) / np.vdot(noise, noise) < 3)


def _cosine(one: Array, other: Array) -> float:
    scale = float(np.linalg.norm(one) * np.linalg.norm(other))
    return float(np.vdot(one, other)) / scale if scale else 0.0
