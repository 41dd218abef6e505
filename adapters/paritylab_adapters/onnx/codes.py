"""Read ONNX's scales, zero points and packed codes as grids and quantisers."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from paritylab.core.arrays import Array, Shape, is_float
from paritylab.ops.quantisers import Codes, Grid, Quantiser, nearest


def codes_of(dtype: Any) -> Codes:
    if is_float(np.dtype(dtype)):
        return str(np.dtype(dtype).name)
    name = np.dtype(dtype).name  # NumPy cannot describe int4 and its like
    count = 2 ** int(name.removeprefix("u").removeprefix("int"))
    return (0, count - 1) if name.startswith("u") else (-count // 2, count // 2 - 1)


@dataclass(frozen=True, eq=False)
class Coding:
    """What QuantizeLinear and DequantizeLinear take besides their tensor."""

    scale: Array
    zero: Array  # its type is that of the codes
    axis: int = 1
    block: int = 0

    @classmethod
    def of(
        cls, scale: Array, zero: Array | None, dtype: Any, axis: int = 1, block: int = 0
    ) -> "Coding":
        zero = np.zeros(scale.shape, dtype) if zero is None else zero
        if scale.size == zero.size == 1 and not block:
            return cls(scale.reshape(()), zero.reshape(()))
        scale, zero = np.broadcast_arrays(scale, zero)
        return cls(scale, zero, axis, block)

    def reads_as(self, other: "Coding") -> bool:
        pairs = (self.scale, other.scale), (self.zero.astype("f4"), other.zero.astype("f4"))
        return self.axis == other.axis and all(np.array_equal(*pair) for pair in pairs)

    @property
    def is_single(self) -> bool:
        """Whether one scale serves the whole tensor."""
        return not self.scale.ndim

    @property
    def attributes(self) -> dict[str, int]:
        return {} if self.is_single else {"axis": self.axis}

    def quantiser(self) -> Quantiser:
        scale, zero = (x.astype(np.float64).tolist() for x in (self.scale, self.zero))
        if self.scale.ndim:
            scale, zero = tuple(scale), tuple(zero)
        return Quantiser(codes_of(self.zero.dtype), scale, zero, self.axis)

    def grid(self, rank: int) -> Grid:
        scale, zero = self.scale, self.zero.astype(np.float32)
        along = [axis == self.axis % rank for axis in range(rank)]
        block = tuple(self.block if each else 1 for each in along) if self.block else None
        if scale.ndim and not block:
            scale, zero = (x.reshape([-1 if each else 1 for each in along]) for x in (scale, zero))
        return Grid.with_zero(codes_of(self.zero.dtype), scale, zero, block=block)

    def _spread(self, shape: Shape) -> tuple[Array, Array]:
        """The scale and the zero point, as arrays that broadcast to a tensor of this shape."""
        grid = self.grid(len(shape))
        zero = self.zero.reshape(grid.scale.shape)
        return grid.spread(grid.scale, shape), grid.spread(zero, shape)

    def dequantise(self, codes: Array) -> Array:
        scale, zero = self._spread(codes.shape)
        return np.asarray((codes.astype(np.float32) - zero) * scale, self.scale.dtype)

    def quantise(self, weight: Array) -> Array:
        scale, zero = self._spread(weight.shape)
        scaled = weight.astype(np.float32) / scale
        whole = scaled if is_float(self.zero.dtype) else np.rint(scaled)
        return nearest(whole + zero, codes_of(self.zero.dtype)).astype(self.zero.dtype)


def transposed(grid: Grid, order: tuple[int, ...]) -> Grid:
    def turned(array: Any) -> Any:
        return array.transpose(order) if array is not None and array.ndim else array

    block = grid.block and tuple(grid.block[axis] for axis in order)
    return replace(grid, scale=turned(grid.scale), offset=turned(grid.offset), block=block)


def in_layout_of(weight: Array, constant: Array, grid: Grid) -> Grid | None:
    """A constant's grid for a weight that is a view of it; None if the weight is no such view."""
    if weight.size != constant.size or not np.may_share_memory(weight, constant):
        return None
    if not grid.scale.shape or (weight.shape, weight.strides) == (constant.shape, constant.strides):
        return grid
    if weight.strides == constant.strides[::-1]:
        return transposed(grid, tuple(reversed(range(weight.ndim))))
    parts = (
        None if part is None else np.broadcast_to(grid.spread(part, constant.shape), constant.shape)
        for part in (grid.scale, grid.offset)
    )
    scale, offset = (None if part is None else part.reshape(weight.shape) for part in parts)
    assert scale is not None
    return Grid(grid.codes, scale, offset)


def unpacked(packed: Array, bits: int, count: int) -> Array:
    """The first `count` codes of each row of bytes, whose low bits come first."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)
    codes = packed[..., None] >> shifts & np.uint8(2**bits - 1)
    return codes.reshape(*packed.shape[:-1], -1)[..., :count]


def in_blocks(
    packed: Array, scales: Array, zeros: Array | None, columns: int, bits: int, block: int
) -> tuple[Array, Grid]:
    """The matrix and the grid of MatMulNBits's format, which has one row of bytes for each output."""
    rows = len(packed)
    scales = scales.reshape(rows, -1)
    if zeros is None:
        zeros = np.full(scales.shape, 2 ** (bits - 1))
    elif not is_float(zeros.dtype):
        zeros = unpacked(zeros.reshape(rows, -1), bits, scales.shape[1])
    grid = Grid.with_zero((0, 2**bits - 1), scales, zeros.reshape(scales.shape), block=(1, block))
    return grid.dequantise(unpacked(packed.reshape(rows, -1), bits, columns)), grid
