"""The two things that a quantised format consists of: a grid for weights, a quantiser for values."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from paritylab.core.arrays import Array, Shape, Tensor, dtype_named, float_info

Codes = tuple[float, ...] | str
"""What a format stores: (lowest, highest) integers, a float type's name, or a longer sorted table."""


def limits(codes: Codes) -> tuple[float, float]:
    if isinstance(codes, str):
        return -float(float_info(codes).max), float(float_info(codes).max)
    return codes[0], codes[-1]


def are_integers(codes: Codes) -> bool:
    return not isinstance(codes, str) and len(codes) == 2


def nearest(x: Array, codes: Codes) -> Array:
    """The code that is nearest to each element. Ties go to the even one."""
    x = np.clip(x, *limits(codes))
    if isinstance(codes, str):
        return np.asarray(x).astype(dtype_named(codes)).astype(x.dtype)
    if are_integers(codes):
        return np.asarray(np.rint(x))
    table = np.array(codes, x.dtype)
    return np.asarray(table[np.searchsorted((table[1:] + table[:-1]) / 2, x)])


def code_count(codes: Codes) -> int:
    if isinstance(codes, str):
        return int(2 ** float_info(codes).bits)
    return int(codes[1] - codes[0]) + 1 if are_integers(codes) else len(codes)


def codes_name(codes: Codes) -> str:
    """Such as "int8", "float16" or "4-bit table"."""
    if isinstance(codes, str):
        return codes
    bits = (code_count(codes) - 1).bit_length()
    return f"int{bits}" if are_integers(codes) else f"{bits}-bit table"


@dataclass(frozen=True)
class Grid:
    """The values that a quantised weight can take: `scale * code + offset`.

    `scale` and `offset` have the weight's rank and one entry for each block, or are scalars. Give
    them in the type that the model stores them in, since their own rounding is allowed for.
    """

    codes: Codes
    scale: Tensor
    offset: Tensor | None = None
    block: Shape | None = None  # elements along each axis; needed only if a last block is partial
    name: str = ""  # the format's own, such as "Q4_K"

    @classmethod
    def with_zero(cls, codes: Codes, scale: Array, zero: Any, **rest: Any) -> "Grid":
        """For formats that compute `scale * (code - zero)`."""
        offset = -np.asarray(scale, np.float32) * np.asarray(zero, np.float32)
        return cls(codes, scale, np.asarray(offset) if offset.any() else None, **rest)

    def block_in(self, shape: Shape) -> Shape:
        counts = self.scale.shape or (1,) * len(shape)
        return self.block or tuple(-(-n // count) for n, count in zip(shape, counts))

    def spread(self, by_block: Any, shape: Shape) -> Array:
        """A number for each block, as an array that broadcasts to a weight of this shape."""
        array = np.asarray(by_block, np.float32)
        for axis, size in enumerate(self.block_in(shape)[: array.ndim]):
            if 1 < array.shape[axis] < shape[axis]:
                array = array.repeat(size, axis)[(slice(None),) * axis + (slice(shape[axis]),)]
        return array

    def dequantise(self, codes: Array) -> Array:
        """The weight that these codes stand for, in float32."""
        weight = codes.astype(np.float32) * self.spread(self.scale, codes.shape)
        offset = 0 if self.offset is None else self.spread(self.offset, codes.shape)
        return np.asarray(weight + offset)


@dataclass(frozen=True)
class Quantiser:
    """Rounds values as a model runs: to `scale * (code - zero)`, with the nearest code.

    `Quantiser("float16")` is a plain cast. A `dynamic` one finds its scale from each block of values:
    "peak" gives the largest magnitude the highest code, and "range" spreads the codes from the
    lowest value to the highest, with 0 among them.
    """

    codes: Codes
    scale: float | tuple[float, ...] = 1.0  # several lie along `axis`
    zero: float | tuple[float, ...] = 0.0
    axis: int = -1
    dynamic: Literal["peak", "range"] | None = None
    block: int = 0  # values along the last axes that share a dynamic scale; 0 for the whole tensor
    eps: float = 0.0  # added to a peak
    scale_type: str = "float32"  # a dynamic scale is rounded to this once the codes are made
    read_as: tuple[float, float] | None = None  # the reader's scale and zero point, if others

    def __call__(self, x: Array, nudge: float = 0.0) -> Array:
        """The values that the codes stand for. `nudge` is a relative change that decides ties."""
        scale, zero = self.fitted(x)
        scaled = x / scale * (1 + nudge)
        # Ties go to the even integer before the zero point is added.
        codes = nearest(
            (np.rint(scaled) if are_integers(self.codes) else scaled) + zero, self.codes
        )
        if self.read_as:
            return np.asarray(self.read_as[0] * (codes - self.read_as[1]))
        stored = scale.astype(dtype_named(self.scale_type)).astype(x.dtype)
        return np.asarray((stored if self.dynamic else scale) * (codes - zero))

    def fitted(self, x: Array) -> tuple[Array, Array]:
        """The scale and the zero point for these values, as arrays that broadcast to them."""
        if not self.dynamic:
            return self._along_axis(self.scale, x), self._along_axis(self.zero, x)
        low, high = map(np.float32, limits(self.codes))
        least, most = (self._by_block(extreme, x) for extreme in (np.minimum, np.maximum))
        peak = self.dynamic == "peak"
        step = (
            (np.maximum(most, -least) + self.eps) / high if peak else (most - least) / (high - low)
        )
        scale = np.asarray(np.where(step > 0, step, 1), np.float32)
        return scale, np.zeros((), np.float32) if peak else np.rint(low - least / scale)

    def _along_axis(self, numbers: float | tuple[float, ...], x: Array) -> Array:
        array = np.array(numbers, np.float32)
        return array.reshape(-1, *[1] * (x.ndim - 1 - self.axis % x.ndim)) if array.ndim else array

    def _by_block(self, extreme: np.ufunc, x: Array) -> Array:
        x = x.astype(np.float32)
        if not self.block:
            return np.asarray(extreme.reduce(x, None, initial=0))
        spans_axes = self.block > x.shape[-1] and not self.block % x.shape[-1] + x.size % self.block
        rows = x.reshape(-1, self.block) if spans_axes else x
        found = extreme(extreme.reduceat(rows, np.arange(0, rows.shape[-1], self.block), -1), 0)
        return np.asarray(found.repeat(self.block, -1)[..., : rows.shape[-1]]).reshape(x.shape)

    def span(self, x: Array) -> tuple[Array, Array]:
        """The lowest and the highest value that it can give. Those beyond are clipped."""
        (scale, zero), (low, high) = self.fitted(x), limits(self.codes)
        return scale * (low - zero), scale * (high - zero)
