"""The float weight behind a quantised one whose elements are in another order."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from paritylab.core.arrays import Array, sample
from paritylab.judge.quantisation.originals import ALIKE, Original, distance

_COMPARED = 128  # elements of a row by which it is recognised
_SHORTEST = 8
_PROBES = 12
_MOST_PAIRS = 1 << 29  # of rows
_LIKELIEST = 3
_LARGEST_FACTOR = 16
_FITS = 4
_VARIED = 0.05


class Rearranged(NamedTuple):
    original: Original  # the first, if the weight is joined from several
    weight: Array


class Spare:
    """The float weights that no quantised weight resembles as it stands."""

    def __init__(self, originals: Sequence[Original]) -> None:
        self.originals = originals
        self._starts: dict[int, list[tuple[Original, int, Array]]] = {}
        self._profiles: dict[Original, Array] = {}

    def likeliest(self, weight: Array) -> list[Original]:
        """Those of its size whose signs, or the sizes of whose rows, follow the weight's most."""
        part, profile = sample(weight).astype(np.float32), _row_sizes(weight)

        def likeness(original: Original) -> float:
            if original not in self._profiles:
                self._profiles[original] = _row_sizes(original.load())
            pairs = (np.sign(part), np.sign(original.sampled)), (profile, self._profiles[original])
            return max(_correlation(*pair) for pair in pairs)

        same = [each for each in self.originals if math.prod(each.shape) == weight.size]
        return sorted(same, key=likeness, reverse=True)[:_LIKELIEST]

    def rearranged(self, weight: Array) -> Iterator[Rearranged]:
        """Each way to make nearly this weight from the spare ones."""
        part = sample(weight).astype(np.float32)
        same = [each for each in self.originals if math.prod(each.shape) == weight.size]
        yield from self._by_rows(weight)
        for original in dict.fromkeys([*self.likeliest(weight), *same[:_LIKELIEST]]):
            for layout in _layouts(original.load(), weight.shape):
                if distance(sample(layout).astype(np.float32), part) < ALIKE:
                    yield Rearranged(original, layout)

    def _by_rows(self, weight: Array) -> Iterator[Rearranged]:
        """Rows or columns in another order, or taken from fused or split layers."""
        for way, rows in _as_rows(weight):
            starts = self._row_starts(rows.shape[1])
            if not starts:
                continue
            probes = rows[:: max(len(rows) // _PROBES, 1)]
            owners, _, near = _nearest_rows(probes, [each for _, _, each in starts])
            used = [starts[owner] for owner in dict.fromkeys(owners[near])]
            pool = [each for _, _, each in used]
            if near.mean() < 0.5 or len(rows) * sum(map(len, pool)) > _MOST_PAIRS:
                continue
            owners, places, near = _nearest_rows(rows, pool)
            made = rows.astype(np.float32)  # a row that has no original stays as it is
            for owner, (original, its_way, _) in enumerate(used):
                chosen = near & (owners == owner)
                made[chosen] = _ROWS[its_way](original.load())[places[chosen]]
            yield Rearranged(used[0][0], _from_rows(made, way, weight))

    def _row_starts(self, length: int) -> list[tuple[Original, int, Array]]:
        if length not in self._starts:
            self._starts[length] = [
                (original, way, rows[:, :_COMPARED].astype(np.float32))
                for original in self.originals
                if length in (*original.shape[-2:], math.prod(original.shape[1:]))
                for way, rows in _as_rows(original.load())
                if rows.shape[1] == length
            ]
        return self._starts[length]


_ROWS: tuple[Callable[[Array], Array], ...] = (
    lambda x: x.reshape(len(x), -1),
    lambda x: x.swapaxes(-1, -2).reshape(-1, x.shape[-2]),
    lambda x: x.reshape(-1, x.shape[-1]),
)


def _as_rows(array: Array) -> Iterator[tuple[int, Array]]:
    """The ways to read an array as rows that are long enough to recognise."""
    for way, read in enumerate(_ROWS[: array.ndim] if array.ndim > 1 else ()):
        if (rows := read(array)).shape[1] >= _SHORTEST:
            yield way, rows


def _from_rows(rows: Array, way: int, like: Array) -> Array:
    if way != 1:
        return rows.reshape(like.shape)
    return np.asarray(rows.reshape(like.swapaxes(-1, -2).shape).swapaxes(-1, -2), order="C")


def _nearest_rows(rows: Array, pool: Sequence[Array]) -> tuple[Array, Array, Array]:
    """For each row: the array that has its nearest, that one's place there, and if it is near."""
    rows, joined = rows[:, :_COMPARED].astype(np.float32), np.concatenate(pool)
    halves = np.square(joined).sum(1) / 2
    parts = np.array_split(rows, len(rows) * len(joined) // (1 << 24) + 1)
    best = np.concatenate([(halves - part @ joined.T).argmin(1) for part in parts])
    near = np.linalg.norm(joined[best] - rows, axis=1) <= ALIKE * np.linalg.norm(rows, axis=1)
    starts = np.cumsum([0, *map(len, pool)])
    owners = np.searchsorted(starts, best, "right") - 1
    return owners, best - starts[owners], near


def _layouts(array: Array, shape: tuple[int, ...]) -> Iterator[Array]:
    """The usual slips in converting a kernel, and the other order of flattened features."""
    spatial = tuple(range(2, array.ndim))
    if array.ndim < 2:
        return
    turned = [array.swapaxes(0, 1), array.T, array.transpose(*spatial, 1, 0)]
    if spatial:
        turned += [np.flip(array, spatial), array.swapaxes(-1, -2), np.moveaxis(array, 1, -1)]
    yield from (each.reshape(shape) for each in turned)
    yield array.reshape(shape[::-1]).T
    columns = array.shape[1]
    for first in (n for n in range(2, columns) if not spatial and columns % n == 0):
        yield array.reshape(len(array), first, -1).swapaxes(1, 2).reshape(shape)


def rescaled(original: Array, weight: Array) -> Array | None:
    """The original times a factor such as 2 or 1 / sqrt(64), if that is nearly the weight."""
    ours, theirs = (sample(each).astype(np.float64) for each in (original, weight))
    fitted = float(ours @ theirs / (ours @ ours)) if ours.any() else 0.0
    if not 1 / _LARGEST_FACTOR <= fitted <= _LARGEST_FACTOR:
        return None
    factor = round(fitted**2) ** 0.5 if fitted > 1 else round(fitted**-2) ** -0.5
    return None if factor == 1 else original.astype(np.float32) * np.float32(factor)


def equalised(original: Array, weight: Array) -> Array | None:
    """The original with a factor on each output and each input, fitted to the weight.

    None unless the inputs' factors differ, as they do after AWQ or SmoothQuant.
    """
    if weight.ndim < 2 or min(weight.shape[:2]) < _SHORTEST:
        return None
    made, rest = original.astype(np.float32), tuple(range(2, weight.ndim))
    columns = np.ones((), np.float32)
    for axis in (0, 1) * _FITS:
        products, squares = ((made * x).sum((axis, *rest), keepdims=True) for x in (weight, made))
        factors = np.divide(products, squares, out=np.ones_like(squares), where=squares > 0)
        made, columns = made * factors, columns * factors if axis == 0 else columns
    return made if (columns > 0).all() and columns.std() > _VARIED * columns.mean() else None


def _row_sizes(weight: Array) -> Array:
    return np.asarray(np.abs(weight.reshape(max(len(np.atleast_1d(weight)), 1), -1)).sum(1), "f4")


def _correlation(x: Array, y: Array) -> float:
    if x.shape != y.shape or not (x.std() and y.std()):
        return 0.0
    return float(np.nan_to_num(np.corrcoef(x, y)[0, 1]))
