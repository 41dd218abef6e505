"""Describe Keras's layers that are an activation, arithmetic or a move."""

from typing import Any

import numpy as np
from keras.src.backend.common.masking import get_keras_mask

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
    is_own = str(getattr(function, "__module__", "")).startswith("keras.")
    if not (is_own or isinstance(function, str)):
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


@describes("Softmax")
def _softmax(layer: Any, shape: Shape, keywords: Keywords) -> Op | None:
    op = Op("softmax", {"axes": axes_of(layer.axis, shape), "log": False})
    return op if keywords.get("mask") is None else None


@describes("Rescaling")
def _rescaling(layer: Any, *_: Any) -> Op | None:
    op = Op("arithmetic", {"function": "mul"}, {"operand": np.asarray(layer.scale, np.float32)})
    return None if np.any(layer.offset) or np.ndim(layer.scale) else op


def _merge(function: str) -> Describer:
    def describe(layer: Any, shape: Shape, keywords: Keywords) -> Op | None:
        # Keras lines up inputs of several ranks in its own way, and fills in masked positions.
        inputs = keywords["inputs"]
        masked = function == "mul" and any(get_keras_mask(x) is not None for x in inputs)
        plain = not masked and all(len(x.shape) == len(shape) for x in inputs)
        return Op("arithmetic", {"function": function}) if plain else None

    return describe


DESCRIBERS |= {
    "Add": _merge("add"),
    "Subtract": _merge("sub"),
    "Multiply": _merge("mul"),
    "Maximum": _merge("maximum"),
    "Minimum": _merge("minimum"),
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
}
