"""The ways in which one side's tensor may be the other's, laid out differently."""

import itertools
import math
import operator
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from paritylab.core.arrays import Array, Shape
from paritylab.core.layouts import common_orders, order_between
from paritylab.graph import Value

_MOST_AXES = 5  # beyond this, trying every order costs too much


@dataclass(frozen=True)
class View:
    """Reshape to `before`, reorder the axes, and reshape to `after`."""

    before: Shape
    order: tuple[int, ...]
    after: Shape

    def __call__(self, array: Array) -> Array:
        return self.turned(array).reshape(self.after)

    def turned(self, array: Array) -> Array:
        """Without the last reshape, which may copy."""
        return array.reshape(self.before).transpose(self.order)

    @cached_property
    def turn(self) -> tuple[int, ...]:
        """The order without the axes of length 1, which only some views keep."""
        return tuple(np.argsort([axis for axis in self.order if self.before[axis] != 1]).tolist())

    def inverse(self, shape: Shape) -> "View":
        """The view back to the source's `shape`."""
        moved = tuple(self.before[axis] for axis in self.order)
        return View(moved, tuple(np.argsort(self.order).tolist()), shape)


def reordering(shape: Shape, order: tuple[int, ...]) -> View:
    return View(shape, order, tuple(shape[axis] for axis in order))


def declared_view(source: Value, target: Value) -> View | None:
    """The only right view, where both layouts are known. The shapes may still differ."""
    order = order_between(source.layout, target.layout)
    return reordering(source.shape, order) if order else None


def views(source: Value, target: Value) -> tuple[View, ...]:
    """Every view of `source` that has the shape of `target`, the likeliest first."""
    if declared := declared_view(source, target):
        return (declared,) if declared.after == target.shape else ()
    return _fitting(source.shape, target.shape) if source.size == target.size else ()


def nearest_view(source: Value, target: Value) -> View:
    """For tensors whose sizes differ: the order of axes that makes the shapes most alike."""

    def distance(view: View) -> float:
        return sum(abs(math.log((m + 1) / (n + 1))) for m, n in zip(view.after, target.shape))

    options = (reordering(source.shape, order) for order in common_orders(len(source.shape)))
    return declared_view(source, target) or min(options, key=distance)


@lru_cache(maxsize=4096)
def _fitting(source: Shape, target: Shape) -> tuple[View, ...]:
    start, end = (tuple(n for n in shape if n != 1) for shape in (source, target))
    finer = max(start, end, key=len)
    axes = tuple(range(len(finer)))
    orders = [axes, *common_orders(len(axes)), axes[-1:] + axes[:-1], axes[1:] + axes[:1]]
    if len(axes) <= _MOST_AXES:
        orders += itertools.permutations(axes)
    found = []
    for order in dict.fromkeys(orders):
        if finer is start and _merges_to(tuple(start[axis] for axis in order), end):
            found.append(View(start, order, target))
        elif finer is not start:
            before = tuple(end[order.index(axis)] for axis in axes)
            if _merges_to(before, start):
                found.append(View(before, order, target))
    return tuple(found) or (View(start, tuple(range(len(start))), target),)


def _merges_to(fine: Shape, coarse: Shape) -> bool:
    """Whether merging neighbouring axes of one shape gives the other."""
    steps = set(itertools.accumulate(fine, operator.mul))
    return steps.issuperset(itertools.accumulate(coarse, operator.mul))
