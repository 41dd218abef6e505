"""Fit numbers from the data, and prefer the ones that a person would have typed."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from paritylab.core.arrays import Array
from paritylab.diagnose.cropping import cropped_for
from paritylab.judge.case import Case
from paritylab.replay.steps import Step

EVIDENCE = 4  # elements needed for each number that is fitted
_ROUNDS = 16
_COARSE = 1e-3  # an error that float32 is fine enough to start on
_PATIENCE = 5e8  # effort, after which a fit must explain much from its first round
_SIGNIFICANT = 50  # times the variance of one element
_NO_WORSE = 1.3  # a round number may leave this much more than the best fit does
_SINGLE_ROUNDING = 1.2e-7


def round_numbers(value: float) -> Iterator[float]:
    """Numbers near `value` as people write them, such as 0.2, 1/6 and sqrt(512): plainest first."""
    for digits in (1, 2, 3):
        yield _rounded(value, digits)
        if value:
            yield 1 / _rounded(1 / value, digits)
            root = math.copysign(math.sqrt(_rounded(value * value, digits)), value)
            inverse = math.copysign(1 / math.sqrt(_rounded(value**-2, digits)), value)
            yield from (root, inverse) if digits > 1 and not 0.3 < abs(value) < 3 else ()
    yield _rounded(value, 4)


def _rounded(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")


def fit(
    case: Case,
    build: Callable[[float], Step],
    first: float,
    second: float,
    least: float = -math.inf,
) -> Iterator[tuple[float, bool]]:
    """The number with which `build` comes closest to their result, and whether it is loose.

    It yields nothing if no number explains much. `first` and `second` start a secant search.
    """

    case = cropped_for(case, build(first)) or case
    exact = case.distance.error < _COARSE

    def lack(value: float) -> Array | None:
        residual = case.residual(case.trial(build(value), exact))
        return None if residual is None else residual.ravel()

    start = case.residual(case.ours)
    before = lack(first) if start is not None and start.size >= EVIDENCE else None
    if start is None or before is None:
        return
    whole, value = float(np.linalg.norm(start)), first

    def matters(left: float) -> bool:
        """Whether the fit explains more than any number would of mere noise."""
        return left < 0.8 * whole or whole**2 - left**2 > _SIGNIFICANT * left**2 / start.size

    for attempt in range(_ROUNDS):
        now = lack(second)
        if now is None:
            return
        slope = (now - before) / (second - value)
        steepness = float(slope @ slope)
        if not 0 < steepness < math.inf:
            return
        move = -float(slope @ now) / steepness
        left = float(np.linalg.norm(now + move * slope))
        exact |= left < whole / 2  # it is worth the cost of float64 from here on
        value, before, second = second, now, second + move
        if second <= least:
            second = least + (value - least) / 30
        hurried = case.effort.spent > _PATIENCE and left > 0.8 * whole
        if (attempt > 1 and not matters(left)) or hurried:
            return
        if (
            abs(second - value) <= 1e-8 * abs(value)
            or abs(move) * math.sqrt(steepness) < left / 100
        ):
            break
    if matters(left) and 1e-30 < abs(second) < 1e30:
        # How far the number can move before the fit is visibly worse.
        play = math.sqrt(_NO_WORSE**2 - 1) * left / math.sqrt(steepness)
        yield tidy(second, min(play, 0.1 * abs(second - first)))


def tidy(value: float, play: float) -> tuple[float, bool]:
    """The plainest number within `play` of `value`, and whether there was none."""
    play = max(play, _SINGLE_ROUNDING * abs(value))
    if abs(value) <= play:
        return 0.0, False
    plain = next((each for each in round_numbers(value) if abs(each - value) <= play), None)
    return (_rounded(value, 8), True) if plain is None else (plain, False)


def lines(x: Array, y: Array) -> tuple[Array, Array]:
    """For each row, the slope and offset that best turn `x` into `y`."""
    centred = x - x.mean(1, keepdims=True)
    spread = np.einsum("ij,ij->i", centred, centred)
    slope = np.divide(np.einsum("ij,ij->i", centred, y), spread, np.ones(len(x)), where=spread > 0)
    return slope, y.mean(1) - slope * x.mean(1)


def widespread(change: Array, noise: float) -> bool:
    """Whether most entries changed, each in its own way, as they do between sets of weights."""
    flat = change.ravel()
    floor = max(noise, 1e-3 * float(np.abs(flat).max(initial=0)))
    return bool(np.mean(np.abs(flat) > floor) > 0.7 and np.std(flat) > floor)
