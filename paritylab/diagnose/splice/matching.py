"""Match the values of two sides, whatever their layouts and however they write a mask."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np

from paritylab.align.views import View, views
from paritylab.budgets.budget import HALF, SINGLE
from paritylab.core.arrays import Array, sample
from paritylab.core.gaps import MASKED
from paritylab.diagnose.splice.programs import Program
from paritylab.graph import Value
from paritylab.judge.case import Effort
from paritylab.replay.steps import downstream

_MOST_VIEWS = 24
_SMALL = 1 << 14  # elements; larger activations are not searched for shuffles or repeats
_MOST_SHUFFLES = 4
_LONG_SUM = 1e-4  # how far float32 may be off in a moment
_COMPARING = 4e4  # effort


def _numbers(array: Array) -> tuple[Array, Array]:
    """The elements in a row with the masked ones as zeros, and which those are."""
    flat = np.ravel(array)
    flat = np.stack([flat.real, flat.imag], -1).ravel() if flat.dtype.kind == "c" else flat
    flat = flat if flat.dtype == np.float32 else flat.astype(np.float64, copy=False)
    if not flat.size or (flat.min() > MASKED and flat.max() < np.inf):
        return flat, np.zeros(1, bool)
    hidden = ~((flat > MASKED) & (flat < np.inf))
    return np.where(hidden, 0, flat), hidden


def difference(ours: Array | None, theirs: Array) -> float:
    """The relative error, in which all the values that mask out a score are equal."""
    if ours is None or ours.shape != theirs.shape:
        return math.inf
    (a, hidden_a), (b, hidden_b) = _numbers(ours), _numbers(theirs)
    if a.size != b.size:
        return math.inf
    with np.errstate(all="ignore"):
        lack = a - b
        error = math.sqrt(lack @ lack / (max(a @ a, b @ b) or 1))
    mismatched = np.count_nonzero(hidden_a != hidden_b) / max(a.size, 1)
    return max(error, math.sqrt(mismatched)) if math.isfinite(error) else math.inf


@dataclass(frozen=True)
class Tolerance:
    unit: float  # the roundoff of the span's coarsest type

    def within(self, before: float) -> float:
        """The error that may be left of a difference of this size, if only rounding remains."""
        unit = max(self.unit, SINGLE)
        least, most, share = (2, 8, 4) if unit >= HALF else (4, 1000, 8)
        return min(max(before / share, least * unit), most * unit)


def unbroadcast(array: Array) -> Array:
    """With one slice for each axis along which nothing changes."""
    for axis in (axis for axis, length in enumerate(array.shape) if length > 1):
        along = np.moveaxis(array, axis, 0)
        if np.array_equal(sample(along[0]), sample(along[1])) and (along == along[0]).all():
            array = array.take([0], axis)
    return array


def _core(array: Array) -> tuple[Array, Array | None]:
    """Without what is only repeated, and which of its last axis's entries each feature then takes.

    Rotary tables are often doubled, to be as wide as a head.
    """
    array = unbroadcast(array)
    width = array.shape[-1] if array.ndim else 1
    features = np.arange(width)
    for spread in (features % (width // 2), features // 2) if width % 2 == 0 else ():
        half = array[..., np.unique(spread, return_index=True)[1]]
        if np.array_equal(half[..., spread], array):
            return half, spread
    return array, None


def allowed_by(array: Array) -> Array | None:
    """Where a mask lets scores through: true, or a zero among fill values. None for no mask."""
    if array.dtype == bool:
        return array
    if array.dtype.kind in "iuc" or not (sample(array) <= MASKED).any():
        return None
    shown: Array = array == 0
    return shown if (shown | (array <= MASKED)).all() else None


def _forms(theirs: Array, ours: Array) -> Iterator[Array]:
    """Their value or, if both are masks, their mask written as ours is."""
    mask = allowed_by(theirs)
    if mask is None or allowed_by(ours) is None:
        yield theirs
    elif ours.dtype == bool:
        yield from (mask, ~mask)
    else:
        for each in (mask, ~mask) if theirs.dtype == bool else (mask,):
            yield np.where(each, 0, ours.min()).astype(ours.dtype)


@dataclass(frozen=True)
class Reading:
    """A value of theirs, laid out as one of ours."""

    key: str
    turned: Array  # in our order, but not yet in our shape, since that may take a copy
    shape: tuple[int, ...]  # it broadcasts to ours
    error: float  # on a sample
    view: View | None = None  # if nothing else is needed to lay it out
    shuffled_as: tuple[str, str] | None = None  # the pair whose order of elements it takes
    spread: Array | None = None  # see `_core`

    def onto(self, ours: Array) -> Array:
        array = self.turned.reshape(self.shape)
        array = np.broadcast_to(
            array if self.spread is None else array[..., self.spread], ours.shape
        )
        return array.astype(ours.dtype) if ours.dtype.kind in "iub" else array


class Matcher:
    def __init__(self, ours: Program, theirs: Program, tolerance: float, effort: Effort) -> None:
        self.ours, self.theirs, self.tolerance, self.effort = ours, theirs, tolerance, effort
        self.pairs: list[tuple[str, str]] = []  # the values that agree
        self._shuffles: dict[tuple[str, str], Array] = {}
        self._our_core = cache(lambda key: _core(ours.value(key)))
        self._their_core = cache(lambda key: _core(theirs.value(key))[0])
        self._readings: dict[tuple[str, str], list[Reading]] = {}
        self._match()

    def _match(self) -> None:
        """Only values whose moments are alike, as they are in any layout, are compared."""
        their_moments = np.array([self._moments(self.theirs.value(k)) for k in self.theirs.keys])
        slack = max(4 * self.tolerance, _LONG_SUM)
        sorted_ = {
            key for call in self.ours.calls if call.op.kind == "sort" for key in call.outputs
        }
        chosen = downstream(self.ours.calls, sorted_)
        for key in self.ours.keys:
            moments = self._moments(self.ours.value(key))
            near = np.abs(their_moments - moments).max(1) <= slack * moments[-1]
            for partner in (self.theirs.keys[index] for index in np.flatnonzero(near)):
                if self._agree(key, partner):
                    self.pairs.append((key, partner))
                elif key in chosen:
                    self._learn_shuffle(key, partner)
        self._readings.clear()  # they lack the shuffles

    def _moments(self, array: Array) -> Array:
        self.effort.spent += _COMPARING + 2 * array.size
        if (mask := allowed_by(array)) is not None:
            share = float(mask.mean()) if mask.size else 0.0
            return np.array([0, min(share, 1 - share), 1])
        x, _ = _numbers(array)
        with np.errstate(all="ignore"):
            sums = x.sum(), np.abs(x).sum(), math.sqrt(x @ x * x.size)
        return np.array([each / max(x.size, 1) for each in sums])

    def _agree(self, key: str, partner: str) -> bool:
        ours = self.ours.value(key)
        return any(
            reading.error <= 2 * self.tolerance
            and difference(ours, reading.onto(ours)) <= self.tolerance
            for reading in self.readings(key, partner)
        )

    def _learn_shuffle(self, key: str, partner: str) -> None:
        """The same elements in an order that no layout gives, as two top-k functions leave them."""
        ours, theirs = self.ours.value(key).ravel(), self.theirs.value(partner).ravel()
        is_small = 1 < ours.size == theirs.size <= _SMALL
        if not is_small or len(self._shuffles) == _MOST_SHUFFLES or ours.dtype.kind in "iubc":
            return
        order = np.empty(ours.size, np.intp)
        order[np.argsort(ours, kind="stable")] = np.argsort(theirs, kind="stable")
        is_new = not any(np.array_equal(order, each) for each in self._shuffles.values())
        if is_new and difference(ours, theirs[order]) <= self.tolerance:
            self._shuffles[key, partner] = order

    def readings(self, key: str, partner: str) -> list[Reading]:
        """The ways to put their value in place of ours, the nearest to ours first."""
        if (key, partner) not in self._readings:
            found = sorted(self._read(key, partner), key=lambda reading: reading.error)
            self._readings[key, partner] = found
        return self._readings[key, partner]

    def _read(self, key: str, partner: str) -> Iterator[Reading]:
        ours, whole = self.ours.value(key), self.theirs.value(partner)
        if (ours.dtype.kind == "c") != (whole.dtype.kind == "c") or not ours.size:
            return
        target, source, spread = ours, whole, None
        if ours.size != whole.size:
            if key in self.ours.activations and min(ours.size, whole.size) > _SMALL:
                return
            (core, doubled), other = self._our_core(key), self._their_core(partner)
            options = [(ours, other, None), (core, whole, doubled), (core, other, doubled)]
            if other.size == 1 and allowed_by(ours) is not None:  # a mask that hides nothing
                options.append((ours, np.full(ours.shape, other.item()), None))
            if not (fitting := [each for each in options if each[0].size == each[1].size]):
                return
            target, source, spread = fitting[0]
        part = sample(target)

        def reading(turned: Array, view: View | None, pair: tuple[str, str] | None) -> Reading:
            self.effort.spent += _COMPARING + 20 * part.size
            error = difference(part, sample(turned))
            return Reading(partner, turned, target.shape, error, view, pair, spread)

        for form in _forms(source, ours):
            is_plain = form is whole and target is ours
            for view in views(Value(form.shape, ""), Value(target.shape, ""))[:_MOST_VIEWS]:
                yield reading(view.turned(form), view if is_plain else None, None)
        for pair, order in self._shuffles.items():
            if order.size == source.size:
                yield reading(source.ravel()[order], None, pair)
