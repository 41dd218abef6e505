"""A quantised weight beside the float one that it was made from, both measured on its grid."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from paritylab.budgets.budget import SINGLE
from paritylab.core.arrays import Array, roundoff
from paritylab.ops.quantisers import Grid, are_integers, nearest

_FOLDING = 16 * SINGLE  # of a tensor's peak: how far float32 arithmetic on it may move an element


@dataclass(frozen=True)
class Placed:
    """All but the two weights are in codes: for integers, one unit is one step of the grid."""

    grid: Grid
    stored: Array  # dequantised
    original: Array

    @cached_property
    def scale(self) -> Array:
        scale = self.grid.spread(self.grid.scale, self.stored.shape)
        return np.where(scale == 0, np.float32(1e-30), scale)

    @cached_property
    def offset(self) -> Array:
        offset = 0 if self.grid.offset is None else self.grid.offset
        return self.grid.spread(offset, self.stored.shape)

    @cached_property
    def codes(self) -> Array:
        return nearest(self._position(self.stored), self.grid.codes)

    @cached_property
    def exact(self) -> Array:
        """Where the original lies among the codes, before any rounding or clipping."""
        return self._position(self.original)

    def _position(self, weight: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray((weight.astype(np.float32, copy=False) - self.offset) / self.scale)

    @cached_property
    def slack(self) -> Array:
        """How far the rounding of the scales and weights themselves can move a position."""
        held = [self.stored, self.original, np.asarray(self.grid.scale)]
        unit = np.float32(max(4 * SINGLE, *(roundoff(each.dtype.name) for each in held)))
        peak = np.abs(self.original).max(initial=0).astype(np.float32)
        # A tiny float16 scale is subnormal, and so is rounded more coarsely than its type's unit.
        tiniest = np.float32(2**-25 if held[-1].dtype == np.float16 else 0)
        size = np.abs(self.scale)
        with np.errstate(all="ignore"):
            fixed = (unit * np.abs(self.offset) + np.float32(_FOLDING) * peak) / size
            return np.asarray((2 * unit + tiniest / size) * (np.abs(self.codes) + 1) + fixed)

    def misses(self, position: Array) -> Array:
        """Which codes are not the nearest to these positions. At a tie, either one is."""
        best = np.abs(nearest(position, self.grid.codes) - position)
        return np.asarray(~(np.abs(self.codes - position) <= best + 2 * self.slack))

    def rounds(self, position: Array) -> bool:
        return not self.misses(position).any()

    @cached_property
    def is_rounding(self) -> bool:
        return self.rounds(self.exact)

    @property
    def has_integer_codes(self) -> bool:
        return are_integers(self.grid.codes)

    def by_block(self, merge: np.ufunc, array: Any) -> Array:
        """One number for each block, spread over its elements again."""
        shape = self.stored.shape
        block = self.grid.block_in(shape)
        for axis, size in enumerate(block):
            array = merge.reduceat(array, np.arange(0, shape[axis], size), axis)
        return replace(self.grid, block=block).spread(array, shape)
