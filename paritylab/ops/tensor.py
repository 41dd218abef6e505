"""Arithmetic, reductions and the ops that move elements."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from paritylab.core.arrays import Array

ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "pow": np.power,
    "maximum": np.maximum,
    "minimum": np.minimum,
}


def identity(x: Array, *, from_integers: bool = False, **_: Any) -> Array:
    """Also a cast to floats, and dropout (`rate`, `active`) when it is not active."""
    return x.astype(np.float64) if from_integers else x


def arithmetic(
    *inputs: Array, function: str, operand: Array | None = None, reverse: bool = False
) -> Any:
    """One of `ARITHMETIC` over the inputs and then a constant `operand`; `reverse` flips them."""
    terms = [*inputs] if operand is None else [*inputs, operand]
    return functools.reduce(ARITHMETIC[function], terms[::-1] if reverse else terms)


def matmul(x: Array, y: Array) -> Any:
    return x @ y


def reduce(x: Array, *, function: str, axes: Sequence[int], keepdims: bool = False) -> Any:
    """`function` is "mean", "sum", "max" or "min"."""
    return getattr(np, function)(x, tuple(axes), keepdims=keepdims)


def reshape(x: Array, *, shape: Sequence[int]) -> Array:
    return x.reshape(shape)


def transpose(x: Array, *, order: Sequence[int]) -> Array:
    return x.transpose(order)


def slice_(x: Array, *, index: Sequence[int | Sequence[int | None] | None]) -> Any:
    """One entry an axis: a position, [start, stop, step], or None for a new axis."""
    return x[tuple(slice(*entry) if isinstance(entry, Sequence) else entry for entry in index)]


def roll(x: Array, *, shifts: Sequence[int], axes: Sequence[int]) -> Array:
    return np.roll(x, shifts, axes)


def split(x: Array, *, axis: int, sizes: Sequence[int]) -> tuple[Array, ...]:
    return tuple(np.split(x, np.cumsum(sizes)[:-1], axis))


def concat(*inputs: Array, axis: int) -> Array:
    return np.concatenate(inputs, axis)


def pad(
    x: Array, *, padding: Sequence[Sequence[int]], mode: str = "constant", value: float = 0.0
) -> Array:
    """(before, after) for every axis; negative crops. `mode` is one of `numpy.pad`'s."""
    x = x[tuple(slice(max(-lo, 0), n + min(hi, 0)) for (lo, hi), n in zip(padding, x.shape))]
    widths = np.maximum(padding, 0)
    if not widths.any():
        return x
    options: dict[str, Any] = {"mode": mode}
    if mode == "constant":
        options["constant_values"] = value
    padded: Array = np.pad(x, widths, **options)
    return padded
