"""Describe Keras's activations, arithmetic, reductions and moves."""

from typing import Any

import numpy as np

from paritylab.core.arrays import Shape
from paritylab.graph import Op
from paritylab.ops.activations import FUNCTIONS
from paritylab_adapters.keras.describe.table import (
    DESCRIBERS,
    Describer,
    Keywords,
    axes_of,
    describes,
)
from paritylab_adapters.keras.tensors import read

_RENAMED = {
    "swish": "silu",
    "hard_silu": "hard_swish",
    "exponential": "exp",
    "negative": "neg",
    "absolute": "abs",
}


def activation(function: Any, shape: Shape) -> Op | None:
    """For one of `keras.activations`, or the name of one."""
    if not isinstance(function, str) and not getattr(function, "__module__", "").startswith(
        "keras."
    ):
        return None
    name = function if isinstance(function, str) else getattr(function, "__name__", "")
    name = _RENAMED.get(name, name)
    if name in ("softmax", "log_softmax"):
        return Op("softmax", {"axes": (len(shape) - 1,), "log": name != "softmax"})
    if name == "linear":
        return Op("identity")
    settings = {"function": name, "slope": 0.2} if name == "leaky_relu" else {"function": name}
    return Op("activation", settings) if name in FUNCTIONS else None


def _function(name: str, **parameters: Any) -> Op:
    return Op("activation", {"function": name, **parameters})


@describes("ReLU")
def _relu(layer: Any, *_: Any) -> Op | None:
    if layer.threshold or (layer.negative_slope and layer.max_value is not None):
        return None
    if layer.negative_slope:
        return _function("leaky_relu", slope=float(layer.negative_slope))
    name = {None: "relu", 6: "relu6"}.get(layer.max_value)
    return _function(name) if name else _function("clip", low=0.0, high=float(layer.max_value))


@describes("Softmax", "ops.Softmax", "ops.LogSoftmax")
def _softmax(layer: Any, shape: Shape, keywords: Keywords) -> Op | None:
    op = Op("softmax", {"axes": axes_of(layer.axis, shape), "log": "Log" in type(layer).__name__})
    return op if keywords.get("mask") is None else None


@describes("Rescaling")
def _rescaling(layer: Any, *_: Any) -> Op | None:
    op = Op("arithmetic", {"function": "mul"}, {"operand": np.asarray(layer.scale, np.float32)})
    return None if np.any(layer.offset) or np.ndim(layer.scale) else op


@describes("ops.Pad")
def _pad(layer: Any, _: Shape, keywords: Keywords) -> Op:
    value = float(keywords.get("constant_values") or 0)
    return Op(
        "pad", {"padding": tuple(map(tuple, layer.pad_width)), "mode": layer.mode, "value": value}
    )


def _arithmetic(function: str) -> Describer:
    return lambda *_: Op("arithmetic", {"function": function})


def _reduce(function: str) -> Describer:
    def describe(layer: Any, shape: Shape, _: Keywords) -> Op:
        axes = axes_of(range(len(shape)) if layer.axis is None else layer.axis, shape)
        return Op("reduce", {"function": function, "axes": axes, "keepdims": layer.keepdims})

    return describe


def _named(function: str) -> Describer:
    return lambda _, shape, __: activation(function, shape)


_ARITHMETIC = {
    "Add": "add",
    "Subtract": "sub",
    "Multiply": "mul",
    "Maximum": "maximum",
    "Minimum": "minimum",
}
_OPERATORS = _ARITHMETIC | {"Divide": "div", "TrueDivide": "div", "Power": "pow"}
_PLAIN = (
    "Absolute Erf Exp Log Negative Relu Relu6 Rsqrt Selu Sigmoid Silu Softplus Sqrt Square Tanh"
)
DESCRIBERS |= {name: _arithmetic(function) for name, function in _ARITHMETIC.items()}
DESCRIBERS |= {f"ops.{name}": _arithmetic(function) for name, function in _OPERATORS.items()}
DESCRIBERS |= {f"ops.{name}": _named(name.lower()) for name in _PLAIN.split()}
DESCRIBERS |= {f"ops.{name}": _reduce(name.lower()) for name in ("Mean", "Sum", "Max", "Min")}
DESCRIBERS |= {
    "Activation": lambda layer, shape, _: activation(layer.activation, shape),
    "LeakyReLU": lambda layer, *_: _function("leaky_relu", slope=float(layer.negative_slope)),
    "ELU": lambda layer, *_: _function("elu", alpha=layer.alpha),
    "PReLU": lambda layer, *_: Op(
        "activation", {"function": "prelu"}, {"weight": read(layer.alpha)}
    ),
    "Identity": lambda *_: Op("identity"),
    "Reshape": lambda layer, shape, _: Op("reshape", {"shape": (shape[0], *layer.target_shape)}),
    "Permute": lambda layer, *_: Op("transpose", {"order": (0, *layer.dims)}),
    "Concatenate": lambda layer, shape, _: Op("concat", {"axis": layer.axis % len(shape)}),
    "ops.Concatenate": lambda layer, shape, _: Op("concat", {"axis": layer.axis % len(shape)}),
    "ops.Gelu": lambda layer, *_: _function("gelu_tanh" if layer.approximate else "gelu"),
    "ops.LeakyRelu": lambda layer, *_: _function("leaky_relu", slope=layer.negative_slope),
    "ops.HardSigmoid": _named("hard_sigmoid"),
    "ops.HardSilu": _named("hard_swish"),
    "ops.Matmul": lambda *_: Op("matmul"),
    "ops.Reshape": lambda layer, *_: Op("reshape", {"shape": tuple(layer.newshape)}),
    "ops.Transpose": lambda layer, shape, _: Op(
        "transpose", {"order": tuple(a % len(shape) for a in layer.axes or range(len(shape))[::-1])}
    ),
}
