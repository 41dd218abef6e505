"""Describe Keras's own layers and operations as neutral ops.

A describer gets the layer, the input's shape and the call's keyword arguments.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np

from paritylab.arrays import Array, Shape
from paritylab.graph import Op
from paritylab.ops.activations import FUNCTIONS
from paritylab.ops.spatial import same_padding

Keywords = Mapping[str, Any]
Describer = Callable[[Any, Shape, Keywords], Op | None]
DESCRIBERS: dict[str, Describer] = {}
_RENAMED = {
    "swish": "silu",
    "hard_silu": "hard_swish",
    "exponential": "exp",
    "negative": "neg",
    "absolute": "abs",
}


def describer_for(operation: Any) -> Describer | None:
    """None unless the operation runs Keras's own `call`."""
    classes = type(operation).__mro__
    if not next(cls for cls in classes if "call" in vars(cls)).__module__.startswith("keras."):
        return None
    prefix = "" if isinstance(operation, keras.Layer) else "ops."
    names = (prefix + cls.__name__ for cls in classes if cls.__module__.startswith("keras."))
    return next((DESCRIBERS[name] for name in names if name in DESCRIBERS), None)


def describes(*names: str) -> Callable[[Describer], Describer]:
    def register(describer: Describer) -> Describer:
        DESCRIBERS.update(dict.fromkeys(names, describer))
        return describer

    return register


def read(variable: Any) -> Array:
    # A variable's own `value` would be cast to the compute type of a mixed-precision layer.
    return np.asarray(keras.ops.convert_to_numpy(getattr(variable, "_value", variable)))


def vectors(**variables: Any) -> dict[str, Array]:
    return {role: read(v).reshape(-1) for role, v in variables.items() if v is not None}


def channels_last(layer: Any) -> bool:
    return getattr(layer, "data_format", None) != "channels_first"


def spatial(layer: Any, shape: Shape) -> Shape:
    return shape[1:-1] if channels_last(layer) else shape[2:]


def _sliding(layer: Any, shape: Shape, window: Sequence[int]) -> dict[str, Any]:
    stride, dilation = (
        tuple(layer.strides),
        tuple(getattr(layer, "dilation_rate", (1,) * len(window))),
    )
    padding = {
        "same": same_padding(spatial(layer, shape), window, stride, dilation),
        "valid": ((0, 0),) * len(window),
        "causal": (((window[0] - 1) * dilation[0], 0),),
    }[layer.padding]
    settings = {"stride": stride, "dilation": dilation, "padding": padding}
    return settings | {"channels_last": channels_last(layer), "same": layer.padding == "same"}


def _filters(kernel: Any) -> Array:
    """[*window, a, b] as [b, a, *window]."""
    return np.moveaxis(read(kernel), (-1, -2), (0, 1))


@describes("BaseConv")
def _conv(layer: Any, shape: Shape, _: Keywords) -> Op:
    settings = _sliding(layer, shape, layer.kernel_size) | {"groups": layer.groups}
    return Op("conv", settings, {"weight": _filters(layer.kernel), **vectors(bias=layer.bias)})


def depthwise(layer: Any, shape: Shape, kernel: Any, bias: Any = None) -> Op:
    *window, channels, _ = kernel.shape
    weight = _filters(read(kernel).reshape(*window, 1, -1))
    return Op(
        "conv",
        _sliding(layer, shape, window) | {"groups": channels},
        {"weight": weight, **vectors(bias=bias)},
    )


def pointwise(layer: Any) -> Op:
    """The second half of a separable convolution."""
    ones = (1,) * layer.rank
    settings = {
        "stride": ones,
        "dilation": ones,
        "padding": ((0, 0),) * layer.rank,
        "channels_last": channels_last(layer),
    }
    return Op(
        "conv", settings, {"weight": _filters(layer.pointwise_kernel), **vectors(bias=layer.bias)}
    )


@describes("BaseConvTranspose")
def _conv_transpose(layer: Any, shape: Shape, _: Keywords) -> Op:
    cuts = []
    extras = layer.output_padding or [None] * layer.rank
    for k, stride, dilation, extra in zip(
        layer.kernel_size, layer.strides, layer.dilation_rate, extras
    ):
        span = (k - 1) * dilation + 1
        if layer.padding == "valid":
            cuts.append((0, -(max(stride - span, 0) if extra is None else extra)))
        else:
            total = span - stride if extra is None else span - span % 2 - extra
            cuts.append((max(total // 2, 0), total - max(total // 2, 0)))
    settings = _sliding(layer, shape, layer.kernel_size) | {"padding": tuple(cuts)}
    return Op(
        "conv_transpose", settings, {"weight": _filters(layer.kernel), **vectors(bias=layer.bias)}
    )


@describes("Dense")
def _dense(layer: Any, *_: Any) -> Op:
    return Op("dense", {}, {"weight": read(layer.kernel).T, **vectors(bias=layer.bias)})


@describes("EinsumDense")
def _einsum_dense(layer: Any, *_: Any) -> Op | None:
    given, kernel, result = layer.equation.replace("->", ",").replace("...", "_").split(",")
    summed = "".join(axis for axis in given if axis in kernel)
    made = "".join(axis for axis in result if axis in kernel)
    if given.removesuffix(summed) != result.removesuffix(made) or sorted(kernel) != sorted(
        summed + made
    ):
        return None
    weight = read(layer.kernel).transpose([kernel.index(axis) for axis in made + summed])
    out_shape = weight.shape[: len(made)]
    bias = vectors(bias=layer.bias)
    if bias and bias["bias"].size != math.prod(out_shape):
        return None
    settings = {"in_axes": len(summed), "out_shape": out_shape}
    return Op("dense", settings, {"weight": weight.reshape(math.prod(out_shape), -1), **bias})


@describes("Embedding", "ReversibleEmbedding")
def _embedding(layer: Any, _: Shape, keywords: Keywords) -> Op | None:
    if keywords.get("reverse"):
        weight = read(layer.embeddings) if layer.tie_weights else read(layer.reverse_embeddings).T
        return (
            None if getattr(layer, "logit_soft_cap", None) else Op("dense", {}, {"weight": weight})
        )
    return Op("embedding", {}, {"weight": read(layer.embeddings)})


def axes_of(axis: Any, shape: Shape) -> tuple[int, ...]:
    return tuple(sorted(a % len(shape) for a in (axis if isinstance(axis, Sequence) else [axis])))


def _norm(layer: Any, shape: Shape, form: str, found: dict[str, Array], **settings: Any) -> Op:
    return Op(
        "norm",
        {"form": form, "axes": axes_of(layer.axis, shape), "eps": layer.epsilon, **settings},
        found,
    )


@describes("BatchNormalization")
def _batch_norm(layer: Any, shape: Shape, keywords: Keywords) -> Op:
    found = vectors(
        weight=layer.gamma, bias=layer.beta, mean=layer.moving_mean, var=layer.moving_variance
    )
    running = not (keywords.get("training") and layer.trainable)
    return _norm(
        layer, shape, "batch", found, running=running, momentum=round(1 - layer.momentum, 12)
    )


@describes("LayerNormalization")
def _layer_norm(layer: Any, shape: Shape, _: Keywords) -> Op | None:
    return (
        None
        if layer.rms_scaling
        else _norm(layer, shape, "layer", vectors(weight=layer.gamma, bias=layer.beta))
    )


@describes("GroupNormalization")
def _group_norm(layer: Any, shape: Shape, _: Keywords) -> Op:
    return _norm(
        layer, shape, "group", vectors(weight=layer.gamma, bias=layer.beta), groups=layer.groups
    )


@describes("BasePooling")
def _pool(layer: Any, shape: Shape, _: Keywords) -> Op:
    function = "max" if layer.pool_mode == "max" else "mean"
    return Op(
        "pool",
        {
            "function": function,
            "window": tuple(layer.pool_size),
            **_sliding(layer, shape, layer.pool_size),
        },
    )


@describes("BaseGlobalPooling")
def _global_pool(layer: Any, shape: Shape, keywords: Keywords) -> Op | None:
    axes = tuple(range(1, len(shape) - 1) if channels_last(layer) else range(2, len(shape)))
    function = "max" if "Max" in type(layer).__name__ else "mean"
    op = Op("reduce", {"function": function, "axes": axes, "keepdims": layer.keepdims})
    return op if keywords.get("mask") is None else None


@describes("UpSampling1D", "UpSampling2D", "UpSampling3D", "Resizing")
def _resize(layer: Any, shape: Shape, _: Keywords) -> Op | None:
    kernel = {"nearest": "nearest", "bilinear": "linear", "bicubic": "cubic"}.get(
        getattr(layer, "interpolation", "nearest")
    )
    if (
        not kernel
        or getattr(layer, "crop_to_aspect_ratio", False)
        or getattr(layer, "pad_to_aspect_ratio", False)
    ):
        return None
    size = (
        np.multiply(spatial(layer, shape), layer.size).tolist()
        if hasattr(layer, "size")
        else (layer.height, layer.width)
    )
    settings = {"size": tuple(size), "kernel": kernel, "grid": "half_pixel", "cubic": -0.5}
    return Op(
        "resize",
        settings
        | {"antialias": getattr(layer, "antialias", False), "channels_last": channels_last(layer)},
    )


@describes(*(f"{name}{rank}D" for name in ("ZeroPadding", "Cropping") for rank in (1, 2, 3)))
def _padding(layer: Any, *_: Any) -> Op:
    widths = np.negative(layer.cropping) if hasattr(layer, "cropping") else np.array(layer.padding)
    pairs = list(map(tuple, widths.reshape(-1, 2).tolist()))
    pairs.insert(len(pairs) if channels_last(layer) else 0, (0, 0))
    return Op("pad", {"padding": ((0, 0), *pairs)})


@describes("Dropout", "BaseSpatialDropout")
def _dropout(layer: Any, _: Shape, keywords: Keywords) -> Op:
    return Op(
        "dropout", {"rate": layer.rate, "active": bool(keywords.get("training") and layer.rate)}
    )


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


@describes("Flatten")
def _flatten(layer: Any, shape: Shape, _: Keywords) -> Op | None:
    return Op("reshape", {"shape": (-1, math.prod(shape[1:]))}) if channels_last(layer) else None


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
    "BaseDepthwiseConv": lambda layer, shape, _: depthwise(layer, shape, layer.kernel, layer.bias),
    "RMSNormalization": lambda layer, shape, _: _norm(
        layer, shape, "rms", vectors(weight=layer.scale)
    ),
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
