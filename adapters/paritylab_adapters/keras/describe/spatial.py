"""Describe Keras's convolutions, pools, padding and resizing."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from paritylab.core.arrays import Array, Shape
from paritylab.graph import Op
from paritylab.ops.spatial import same_padding
from paritylab_adapters.keras.describe.table import Keywords, describes, vectors
from paritylab_adapters.keras.tensors import read


def channels_last(layer: Any) -> bool:
    return getattr(layer, "data_format", None) != "channels_first"


def _sizes(layer: Any, shape: Shape) -> Shape:
    return shape[1:-1] if channels_last(layer) else shape[2:]


def _sliding(layer: Any, shape: Shape, window: Sequence[int]) -> dict[str, Any]:
    stride, dilation = (
        tuple(layer.strides),
        tuple(getattr(layer, "dilation_rate", (1,) * len(window))),
    )
    padding = {
        "same": same_padding(_sizes(layer, shape), window, stride, dilation),
        "valid": ((0, 0),) * len(window),
        "causal": (((window[0] - 1) * dilation[0], 0),),
    }[layer.padding]
    settings = {"stride": stride, "dilation": dilation, "padding": padding}
    return settings | {"channels_last": channels_last(layer), "same": layer.padding == "same"}


def _filters(kernel: Any) -> Array:
    """[*window, a, b] as [b, a, *window]."""
    return np.moveaxis(read(kernel), (-1, -2), (0, 1))


def conv(layer: Any, shape: Shape, kernel: Any) -> Op:
    *window, channels, _ = kernel.shape
    groups = shape[-1 if channels_last(layer) else 1] // channels
    settings = _sliding(layer, shape, window) | {"groups": groups}
    return Op("conv", settings, {"weight": _filters(kernel), **vectors(bias=layer.bias)})


@describes("BaseConv")
def _conv(layer: Any, shape: Shape, _: Keywords) -> Op:
    return conv(layer, shape, layer.kernel)


def depthwise(layer: Any, shape: Shape, kernel: Any, bias: Any = None) -> Op:
    *window, channels, _ = kernel.shape
    weight = _filters(read(kernel).reshape(*window, 1, -1))
    return Op(
        "conv",
        _sliding(layer, shape, window) | {"groups": channels},
        {"weight": weight, **vectors(bias=bias)},
    )


@describes("BaseDepthwiseConv")
def _depthwise(layer: Any, shape: Shape, _: Keywords) -> Op:
    return depthwise(layer, shape, layer.kernel, layer.bias)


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


def conv_transpose(layer: Any, shape: Shape, kernel: Any) -> Op:
    cuts, window = [], tuple(kernel.shape)[:-2]
    extras = layer.output_padding or [None] * layer.rank
    for k, stride, dilation, extra in zip(window, layer.strides, layer.dilation_rate, extras):
        span = (k - 1) * dilation + 1
        if layer.padding == "valid":
            cuts.append((0, -(max(stride - span, 0) if extra is None else extra)))
        else:
            total = span - stride if extra is None else span - span % 2 - extra
            cuts.append((max(total // 2, 0), total - max(total // 2, 0)))
    settings = _sliding(layer, shape, window) | {"padding": tuple(cuts)}
    return Op("conv_transpose", settings, {"weight": _filters(kernel), **vectors(bias=layer.bias)})


@describes("BaseConvTranspose")
def _conv_transpose(layer: Any, shape: Shape, _: Keywords) -> Op:
    return conv_transpose(layer, shape, layer.kernel)


def pool(layer: Any, shape: Shape, function: str, window: Shape) -> Op:
    return Op("pool", {"function": function, "window": window, **_sliding(layer, shape, window)})


@describes("BasePooling")
def _pool(layer: Any, shape: Shape, _: Keywords) -> Op:
    return pool(layer, shape, "max" if layer.pool_mode == "max" else "mean", tuple(layer.pool_size))


@describes("BaseGlobalPooling")
def _global_pool(layer: Any, shape: Shape, keywords: Keywords) -> Op | None:
    axes = tuple(range(1, len(shape) - 1) if channels_last(layer) else range(2, len(shape)))
    function = "max" if "Max" in type(layer).__name__ else "mean"
    op = Op("reduce", {"function": function, "axes": axes, "keepdims": layer.keepdims})
    return op if keywords.get("mask") is None else None


def resize(layer: Any, size: Shape, interpolation: str) -> Op | None:
    kernel = {"nearest": "nearest", "bilinear": "linear", "bicubic": "cubic"}.get(interpolation)
    reframes = any(getattr(layer, f"{how}_to_aspect_ratio", False) for how in ("crop", "pad"))
    antialias = getattr(layer, "antialias", False)
    # The torch backend uses torch's kernel, whose coefficient changes with antialiasing.
    cubic = -0.75 if keras.backend.backend() == "torch" and not antialias else -0.5
    settings = {"size": size, "kernel": kernel, "grid": "half_pixel", "cubic": cubic}
    settings |= {"antialias": antialias, "channels_last": channels_last(layer)}
    return Op("resize", settings) if kernel and not reframes else None


@describes("UpSampling1D", "UpSampling2D", "UpSampling3D")
def _upsampling(layer: Any, shape: Shape, _: Keywords) -> Op | None:
    size = tuple(np.multiply(_sizes(layer, shape), layer.size).tolist())
    return resize(layer, size, getattr(layer, "interpolation", "nearest"))


@describes("Resizing")
def _resizing(layer: Any, *_: Any) -> Op | None:
    return resize(layer, (layer.height, layer.width), layer.interpolation)


@describes(*(f"{name}{rank}D" for name in ("ZeroPadding", "Cropping") for rank in (1, 2, 3)))
def _padding(layer: Any, *_: Any) -> Op:
    widths = np.negative(layer.cropping) if hasattr(layer, "cropping") else np.array(layer.padding)
    pairs = list(map(tuple, widths.reshape(-1, 2).tolist()))
    pairs.insert(len(pairs) if channels_last(layer) else 0, (0, 0))
    return Op("pad", {"padding": ((0, 0), *pairs)})


@describes("Flatten")
def _flatten(layer: Any, shape: Shape, _: Keywords) -> Op | None:
    return Op("reshape", {"shape": (-1, math.prod(shape[1:]))}) if channels_last(layer) else None
