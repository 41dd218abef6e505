"""Move values as far as rounding may, to see how far that moves a result."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from paritylab.budgets.budget import allowance
from paritylab.core.arrays import Array, is_float, roundoff, sample
from paritylab.core.gaps import MASKED
from paritylab.graph import Call, Trace
from paritylab.tape import Visit


def jitter_sizes(calls: Sequence[Call], trace: Trace, unit: float) -> dict[str, float]:
    """The relative jitter for each value of a step: what its maker or its readers may add."""
    sizes: dict[str, float] = {}
    for call in calls:
        plain = replace(
            call, op=call.op.with_settings(cancellation=0)
        )  # jitter would count it twice
        size = unit * max(allowance(plain, trace, unit), 0.5)
        for key in (*call.inputs, *call.outputs):
            sizes[key] = max(sizes.get(key, 0.0), size)
    return sizes


def _masked_scores(values: Array) -> Array:
    """Scores that a mask pushed far below the others. Their rounding reaches no result."""
    low = values <= MASKED
    others = np.abs(values[~low]) if low.any() else np.empty(0)
    return low & bool(others.size and others.max() < -MASKED / 10)


def is_exact(array: Array) -> bool:
    """Whether it holds labels, indices or a mask: whole numbers, or halves and quarters of them."""
    part = sample(array).astype(np.float64) * 4
    part = part[np.isfinite(part)]
    # Half precision has nothing finer above 32, so there only small numbers are evidence.
    limit = 1 / roundoff(array.dtype.name) / 2 if is_float(array.dtype) else np.inf
    return bool((part == np.round(part)).all() and np.abs(part).min(initial=np.inf) < limit)


def jitter(array: Array, size: float, rng: np.random.Generator, smallest: float = 0.0) -> Array:
    """Each value moves in proportion to itself, or to `smallest` if that is larger."""
    if not is_float(array.dtype):
        return array
    wide = np.float64 if array.dtype == np.float64 else np.float32
    noise = rng.random(array.shape, np.float32) - np.float32(0.5)
    values = array.astype(wide, copy=False)
    with np.errstate(all="ignore"):
        scales = np.copysign(np.maximum(np.abs(values), smallest), values) if smallest else values
        moved = values + scales * (noise * wide(size * math.sqrt(12)))
    return np.where(np.isfinite(moved) & ~_masked_scores(values), moved, values)


def jittering(sizes: Mapping[str, float], smallest: float = 0.0) -> Visit:
    """For `rerun`: move each value that has a size in `sizes`, always by the same random numbers."""
    rng = np.random.default_rng(0)

    def visit(key: str, array: Array) -> Array | None:
        moves = key in sizes and is_float(array.dtype) and not is_exact(array)
        return jitter(array, sizes[key], rng, smallest) if moves else None

    return visit
