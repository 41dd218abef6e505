"""Elementwise functions that are not a layer's activation. Their inputs broadcast."""

from collections.abc import Callable
from typing import Any

import numpy as np

from paritylab.core.arrays import Array
from paritylab.ops.activations import FUNCTIONS

Table = dict[str, Callable[..., Any]]


def _numpys(names: str) -> Table:
    return {name: getattr(np, name) for name in names.split()}


def _soft_shrink(x: Array, threshold: float = 0.5) -> Any:
    return x - np.clip(x, -threshold, threshold)


CONTINUOUS: Table = {
    **_numpys("acos acosh angle asin asinh atan atan2 atanh clip conj copysign cosh exp2 expm1"),
    **_numpys("hypot imag log10 log1p log2 logaddexp nan_to_num real sinc sinh tan"),
    "add_product": lambda x, y, z, factor=1.0: x + factor * y * z,
    "add_quotient": lambda x, y, z, factor=1.0: x + factor * y / z,
    "add_scaled": lambda x, y, factor=1.0: x + factor * y,
    "complex": lambda real, imag: real + 1j * imag,
    "erfc": lambda x: 1 - FUNCTIONS["erf"](x),
    "lerp": lambda start, end, share: start + share * (end - start),
    "log_sigmoid": lambda x: -np.logaddexp(-x, 0),
    "logit": lambda x: np.log(x / (1 - x)),
    "polar": lambda size, angle: size * np.exp(1j * angle),
    "reciprocal": lambda x: 1 / x,
    "soft_shrink": _soft_shrink,
    "softplus": lambda x, beta=1.0: np.logaddexp(beta * x, 0) / beta,
    "squared_difference": lambda x, y: np.square(x - y),
    "tanh_shrink": lambda x: x - np.tanh(x),
    "xlogy": lambda x, y: np.where(x == 0, 0, x * np.log(y)),
}
COMPARISONS: Table = {
    **_numpys("equal not_equal less less_equal greater greater_equal"),
    **_numpys("isfinite isin isinf isnan isneginf isposinf"),
    **_numpys("logical_and logical_or logical_xor logical_not"),
    **_numpys("bitwise_and bitwise_or bitwise_xor invert left_shift right_shift"),
}
ROUNDINGS: Table = {
    **_numpys("ceil floor floor_divide fmod remainder round sign trunc"),
    "hard_shrink": lambda x, threshold=0.5: np.where(np.abs(x) > threshold, x, 0),
    "threshold": lambda x, threshold, value: np.where(x > threshold, x, value),
    "trunc_divide": lambda x, y: np.round((x - np.fmod(x, y)) / y).astype(np.result_type(x, y)),
}


def elementwise(*inputs: Array, function: str, **parameters: Any) -> Any:
    """One of `CONTINUOUS`, with that function's own parameters."""
    return CONTINUOUS[function](*inputs, **parameters)


def compare(*inputs: Array, function: str) -> Any:
    """One of `COMPARISONS`, which has logic and bit operations too."""
    return COMPARISONS[function](*inputs)


def round_(*inputs: Array, function: str, **parameters: Any) -> Any:
    """One of `ROUNDINGS`: the functions that jump. "round" takes a tie to the even number."""
    return ROUNDINGS[function](*inputs, **parameters)


def cast(x: Array, *, dtype: str) -> Array:
    """To integers, rounding towards zero, or to "bool". A cast to floats is an `identity`."""
    return x.astype(dtype)


def where(condition: Array, x: Array, y: Array) -> Array:
    return np.where(condition, x, y)


def glu(x: Array, *, axis: int) -> Any:
    """The first half along `axis`, times the sigmoid of the second."""
    value, gate = np.split(x, 2, axis)
    return value * FUNCTIONS["sigmoid"](gate)


def pairs_to_complex(x: Array) -> Any:
    """The last axis holds a real and an imaginary part."""
    return x[..., 0] + 1j * x[..., 1]


def complex_to_pairs(x: Array) -> Array:
    return np.stack([x.real, x.imag], -1)
