"""Elementwise functions and softmax."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from paritylab.core.arrays import Array

_KNOTS = 2048  # in each unit of x
_ERF_IS_ONE = 6
_BLOCK = 1 << 14  # elements whose temporaries stay in the cache


@cache
def _erf_table() -> tuple[Array, Array]:
    """erf and its slope at each knot."""
    knots = np.arange(_ERF_IS_ONE * _KNOTS + 1) / _KNOTS
    return np.array([math.erf(x) for x in knots]), 2 / math.sqrt(math.pi) * np.exp(-knots * knots)


def _erf(x: Array) -> Array:
    """NumPy has none. Four terms of the series about the nearest knot are exact in float64."""
    values, slopes = _erf_table()
    flat, y = x.ravel(), np.empty(x.size, x.dtype if x.dtype.kind == "f" else np.float64)
    for start in range(0, x.size, _BLOCK):
        part = flat[start : start + _BLOCK].astype(np.float64)
        size = np.minimum(np.abs(part), _ERF_IS_ONE)
        nearest = np.rint(np.fmin(size, _ERF_IS_ONE) * _KNOTS)  # fmin gives NaN a knot too
        knot, at = nearest / _KNOTS, nearest.astype(np.intp)
        h, twice_squared = size - knot, 2 * knot * knot
        series = 1 - h * (knot - h * ((twice_squared - 1) / 3 - h * knot * (twice_squared - 3) / 6))
        y[start : start + _BLOCK] = np.copysign(values[at] + slopes[at] * h * series, part)
    return y.reshape(x.shape)


def _sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def _elu(x: Array, alpha: float = 1.0) -> Any:
    return np.where(x > 0, x, alpha * np.expm1(x))


def _hard_sigmoid(x: Array, slope: float = 1 / 6) -> Any:
    return np.clip(x * slope + 0.5, 0, 1)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": np.abs,
    "celu": lambda x, alpha=1.0: alpha * _elu(x / alpha),
    "clip": lambda x, low=None, high=None: np.clip(x, low, high),
    "cos": np.cos,
    "elu": _elu,
    "erf": _erf,
    "exp": np.exp,
    "gelu": lambda x: x * (1 + _erf(x * math.sqrt(0.5))) / 2,
    "gelu_quick": lambda x: x * _sigmoid(1.702 * x),
    "gelu_tanh": lambda x: x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x)),
    "hard_sigmoid": _hard_sigmoid,
    "hard_swish": lambda x, slope=1 / 6: x * _hard_sigmoid(x, slope),
    "leaky_relu": lambda x, slope=0.01: np.where(x > 0, x, slope * x),
    "linear": lambda x: x,
    "log": np.log,
    "mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "neg": np.negative,
    "prelu": lambda x, weight: np.where(x > 0, x, weight * x),
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "selu": lambda x: 1.0507009873554805 * _elu(x, 1.6732632423543772),
    "sigmoid": _sigmoid,
    "silu": lambda x: x * _sigmoid(x),
    "sin": np.sin,
    "softplus": lambda x: np.logaddexp(x, 0),
    "softsign": lambda x: x / (1 + np.abs(x)),
    "sqrt": np.sqrt,
    "square": np.square,
    "tanh": np.tanh,
}


def activation(x: Array, *, function: str, **parameters: Any) -> Any:
    """One of `FUNCTIONS`, with that function's own parameters. PReLU's weight broadcasts to x."""
    return FUNCTIONS[function](x, **parameters)


def softmax(x: Array, *, axes: Sequence[int], log: bool = False) -> Any:
    x = x if x.dtype.kind == "f" else x.astype(np.float64)
    shifted = x - x.max(tuple(axes), keepdims=True, initial=-np.inf)
    powers = np.exp(shifted)
    total = powers.sum(tuple(axes), keepdims=True)
    return shifted - np.log(total) if log else powers / total
