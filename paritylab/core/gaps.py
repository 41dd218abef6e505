"""How far apart two tensors are."""

import math
from dataclasses import dataclass

import numpy as np

from paritylab.core.arrays import Array, Resident

_CHUNK = 1 << 16  # elements; two inputs and their difference stay in cache
MASKED = -9e3  # scores at or below this were masked out, and would swamp the norm
_HUGE = 1e3
_APART = 100  # times the rest; a tensor that is simply large has no such step


@dataclass(frozen=True)
class Gap:
    error: float  # the L2 norm of the difference, over that of the larger tensor
    worst: float = math.inf  # the largest difference of one element
    peak: float = 0.0  # the largest magnitude of one element
    nan: bool = False  # both tensors have NaN in the same places

    @property
    def spike(self) -> float:
        return self.worst / self.peak if self.peak else self.worst


def measure(ours: Array, theirs: Array) -> Gap:
    if ours.shape != theirs.shape:
        return Gap(math.inf)
    if not ours.size:
        return Gap(0.0, 0.0)
    if isinstance(ours, Resident) and isinstance(theirs, Resident):
        *squares, worst, low, high = ours.moments(theirs)
    else:
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        if np.iscomplexobj(ours) or np.iscomplexobj(theirs):
            return measure(*(np.stack([x.real, x.imag]) for x in (ours, theirs)))
        *squares, worst, low, high = _moments(ours.reshape(-1), theirs.reshape(-1))
    scale = max(squares[:2])
    if (
        all(map(math.isfinite, squares))
        and max(high, -low) < _HUGE
        and (scale > 1e-18 or not worst)
    ):
        return Gap(math.sqrt(squares[2] / scale) if worst else 0.0, worst, max(high, -low))
    return _measure_extremes(np.asarray(ours, np.float64), np.asarray(theirs, np.float64))


def _moments(ours: Array, theirs: Array) -> list[float]:
    """What `Resident.moments` gives, in one pass over memory."""
    single = all(x.dtype.kind not in "iu" and x.dtype.itemsize <= 4 for x in (ours, theirs))
    squares = np.zeros(3)
    worst = low = high = 0.0
    with np.errstate(all="ignore"):
        for start in range(0, ours.size, _CHUNK):
            a, b = (
                x[start : start + _CHUNK].astype("f4" if single else "f8", copy=False)
                for x in (ours, theirs)
            )
            d = a - b
            squares += (a @ a, b @ b, d @ d)
            worst = max(worst, float(d.max()), -float(d.min()))
            low, high = min(low, float(a.min())), max(high, float(a.max()))
    return [*squares.tolist(), worst, low, high]


def _measure_extremes(ours: Array, theirs: Array) -> Gap:
    """The slow way, for tensors with NaN, infinities, masks or values near their type's limits."""
    nan = np.isnan(ours) & np.isnan(theirs)
    masked = (ours <= MASKED) & (theirs <= MASKED) & np.isclose(ours, theirs, rtol=1e-6, atol=0)
    masked |= _huge(ours, theirs)
    kept = ~(nan | (masked & ~masked.all()) | (np.isinf(ours) & (ours == theirs)))
    a, b = ours[kept], theirs[kept]
    if not (np.isfinite(a).all() and np.isfinite(b).all()):
        return Gap(math.inf)
    peak = float(max(np.abs(a).max(initial=0), np.abs(b).max(initial=0)))
    if not peak:
        return Gap(0.0, 0.0, nan=bool(nan.any()))
    a, b = a / peak, b / peak
    error = np.linalg.norm(a - b) / max(np.linalg.norm(a), np.linalg.norm(b))
    return Gap(float(error), float(np.abs(a - b).max()) * peak, peak, bool(nan.any()))


def _huge(ours: Array, theirs: Array) -> Array:
    """Equal elements far above all others, such as a fill or a timestamp. They would set the scale."""
    sizes = np.abs(ours)
    huge: Array = (sizes >= _HUGE) & np.isclose(ours, theirs, rtol=1e-6, atol=0)
    rest = sizes[sizes < _HUGE]
    stand_apart = rest.any() and _APART * rest.max() < sizes.min(where=huge, initial=np.inf)
    return huge & bool(stand_apart)
