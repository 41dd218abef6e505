"""Describe the functions of `keras.ops`, as every backend defines them. See `eager.describe`.

A function that is not listed here is recorded as the backend's own operations.
"""

import math
from types import SimpleNamespace
from typing import Any

import keras
import numpy as np

from paritylab.graph import Op
from paritylab_adapters.eager import describe, generic
from paritylab_adapters.eager.describe import Described, Describer, activation, axes_of, each
from paritylab_adapters.keras.describe import spatial
from paritylab_adapters.keras.describe.layers import einsum_dense
from paritylab_adapters.keras.tensors import read


def reshape(out: Any, x: Any, *_: Any, **__: Any) -> Described:
    same = math.prod(out.shape) == math.prod(np.shape(x))
    return (Op("reshape", {"shape": tuple(out.shape)}), [x]) if same else None


def identity(out: Any, x: Any, *_: Any, **__: Any) -> Described:
    return Op("identity"), [x]


def transpose(out: Any, x: Any, axes: Any = None) -> Described:
    return describe.transpose(x, range(x.ndim)[::-1] if axes is None else list(axes))


def _moveaxis(out: Any, x: Any, source: Any, destination: Any) -> Described:
    # Each axis of the probe is as long as its number, so its shape after the move is the order.
    return describe.transpose(x, np.moveaxis(np.empty(range(x.ndim)), source, destination).shape)


def _swapaxes(out: Any, x: Any, axis1: int, axis2: int) -> Described:
    return describe.transpose(x, np.empty(range(x.ndim)).swapaxes(axis1, axis2).shape)


def flip(out: Any, x: Any, axis: Any = None) -> Described:
    steps = (-1 if each in axes_of(x, axis) else None for each in range(x.ndim))
    return describe.index(out, x, tuple(slice(None, None, step) for step in steps))


def roll(out: Any, x: Any, shift: Any, axis: Any = None) -> Described:
    axes = tuple(int(a) % x.ndim for a in np.ravel(axis))
    return Op("roll", {"shifts": each(np.ravel(shift), len(axes)), "axes": axes}), [x]


def _box(starts: Any, sizes: Any) -> tuple[slice, ...]:
    return tuple(slice(int(start), int(start) + n) for start, n in zip(starts, sizes))


def slice_(out: Any, inputs: Any, start_indices: Any, shape: Any) -> Described:
    return describe.index(out, inputs, _box(start_indices, out.shape))


def _slice_update(out: Any, inputs: Any, start_indices: Any, updates: Any) -> Described:
    return generic.put(out, inputs, _box(start_indices, updates.shape), updates)


def _pad(
    out: Any, x: Any, pad_width: Any, mode: str = "constant", constant_values: Any = None
) -> Described:
    return describe.pad(out, x, pad_width, mode, 0 if constant_values is None else constant_values)


def _reduce(function: str) -> Describer:
    def described(
        out: Any, x: Any, axis: Any = None, keepdims: bool = False, initial: Any = None
    ) -> Described:
        return describe.reduce(function)(out, x, axis) if initial is None else None

    return described


def _untyped(describer: Describer, count: int) -> Describer:
    """Leaves out a `dtype`, which may follow the first `count` arguments."""
    return lambda out, *args, dtype=None, **named: describer(out, *args[:count], **named)


def _arange(
    out: Any, start: Any, stop: Any = None, step: Any = None, dtype: Any = None
) -> Described:
    return generic.arange(out, start, stop, step)


def _gelu(out: Any, x: Any, approximate: bool = True) -> Described:
    return activation("gelu_tanh" if approximate else "gelu")(out, x)


def dense_einsum(out: Any, subscripts: str, x: Any, kernel: Any) -> Described:
    """For a constant second operand, which is a dense layer's kernel if the equation allows."""
    op = einsum_dense(subscripts.replace(" ", ""), kernel, None) if "->" in subscripts else None
    return (op, [x]) if op else generic.einsum(out, subscripts, x, kernel)


def _sliding(x: Any, strides: Any, padding: str, data_format: Any, dilation: Any = 1) -> Any:
    """The arguments of a function, in the form of a layer's attributes."""
    return SimpleNamespace(
        rank=x.ndim - 2,
        strides=each(strides, x.ndim - 2),
        dilation_rate=each(dilation, x.ndim - 2),
        padding=padding.lower(),
        data_format=data_format or keras.config.image_data_format(),
        bias=None,
    )


def _conv(describer: Any) -> Describer:
    def described(
        out: Any,
        inputs: Any,
        kernel: Any,
        strides: Any = 1,
        padding: str = "valid",
        data_format: Any = None,
        dilation_rate: Any = 1,
    ) -> Described:
        layer = _sliding(inputs, strides, padding, data_format, dilation_rate)
        return describer(layer, tuple(inputs.shape), read(kernel)), [inputs]

    return described


def _conv_transpose(
    out: Any,
    inputs: Any,
    kernel: Any,
    strides: Any = 1,
    padding: str = "valid",
    output_padding: Any = None,
    data_format: Any = None,
    dilation_rate: Any = 1,
) -> Described:
    layer = _sliding(inputs, strides, padding, data_format, dilation_rate)
    layer.output_padding = None if output_padding is None else each(output_padding, layer.rank)
    return spatial.conv_transpose(layer, tuple(inputs.shape), read(kernel)), [inputs]


def _pool(function: str) -> Describer:
    def described(
        out: Any,
        inputs: Any,
        pool_size: Any,
        strides: Any = None,
        padding: str = "valid",
        data_format: Any = None,
    ) -> Described:
        layer = _sliding(inputs, strides or pool_size, padding, data_format)
        window = each(pool_size, layer.rank)
        return spatial.pool(layer, tuple(inputs.shape), function, window), [inputs]

    return described


def _adaptive_pool(function: str) -> Describer:
    def described(out: Any, inputs: Any, output_size: Any, data_format: Any = None) -> Described:
        last = (data_format or keras.config.image_data_format()) == "channels_last"
        settings = {"function": function, "size": each(output_size, inputs.ndim - 2)}
        return Op("adaptive_pool", {**settings, "channels_last": last}), [inputs]

    return described


def _resize(out: Any, images: Any, size: Any, data_format: Any = None, **named: Any) -> Described:
    layer = SimpleNamespace(data_format=data_format or keras.config.image_data_format(), **named)
    op = spatial.resize(layer, tuple(map(int, size)), named.get("interpolation", "bilinear"))
    return (op, [images]) if op and images.ndim == 4 else None


def _batch_normalization(
    out: Any,
    x: Any,
    mean: Any,
    variance: Any,
    axis: int,
    offset: Any = None,
    scale: Any = None,
    epsilon: float = 1e-3,
) -> Described:
    settings = {"form": "batch", "axes": axes_of(x, axis), "eps": epsilon, "running": True}
    return describe.weighted(
        "norm", x, settings, weight=scale, bias=offset, mean=mean, var=variance
    )


def _named(describer: Any, names: str) -> dict[str, Describer]:
    return {name: describer(name) for name in names.split()}


_ARITHMETIC = {"subtract": "sub", "multiply": "mul", "divide": "div", "true_divide": "div"}
FUNCTIONS: dict[str, Describer | None] = {
    # Keras's Fourier transforms are not NumPy's: they take a real and an imaginary part.
    **{name: d for name, d in generic.BY_NUMPY_NAME.items() if name not in generic.FOURIER},
    **describe.ELEMENTWISE,
    **_named(describe.arithmetic, "add maximum minimum"),
    **{name: describe.arithmetic(function) for name, function in _ARITHMETIC.items()},
    **_named(_reduce, "max mean min sum"),
    **_named(activation, "hard_sigmoid relu relu6 selu sigmoid silu softplus softsign"),
    **_named(generic.elementwise, "erfc log_sigmoid reciprocal tanh_shrink"),
    **{f"cum{name}": _untyped(generic.cumulative(name), 2) for name in ("sum", "prod")},
    **dict.fromkeys(("expand_dims", "ravel", "reshape", "squeeze"), reshape),
    **dict.fromkeys(("copy", "stop_gradient"), identity),
    "absolute": activation("abs"),
    "adaptive_average_pool": _adaptive_pool("mean"),
    "adaptive_max_pool": _adaptive_pool("max"),
    "arange": _arange,
    "average_pool": _pool("mean"),
    "batch_normalization": _batch_normalization,
    "cast": describe.cast,
    "celu": activation("celu", "alpha", alpha=1.0),
    "concatenate": describe.concat,
    "conv": _conv(spatial.conv),
    "conv_transpose": _conv_transpose,
    "ctc_loss": None,  # one step, rather than the hundreds of its recurrence
    "depthwise_conv": _conv(spatial.depthwise),
    "elu": activation("elu", "alpha", alpha=1.0),
    "flip": flip,
    "gelu": _gelu,
    "glu": lambda out, x, axis=-1: (Op("glu", {"axis": axis % x.ndim}), [x]),
    "hard_silu": activation("hard_swish"),
    "hard_tanh": lambda out, x: describe.clip(out, x, -1, 1),
    "leaky_relu": activation("leaky_relu", "negative_slope", slope=0.2),
    "log_softmax": describe.softmax(log=True),
    "matmul": describe.matmul,
    "max_pool": _pool("max"),
    "moveaxis": _moveaxis,
    "negative": activation("neg"),
    "one_hot": generic.one_hot,
    "pad": _pad,
    "power": describe.arithmetic("pow"),
    "prod": _untyped(generic.statistic("prod"), 3),
    "resize": _resize,
    "roll": roll,
    "slice": slice_,
    "slice_update": _slice_update,
    "softmax": describe.softmax(log=False),
    "split": describe.split,
    "swapaxes": _swapaxes,
    "take": describe.take,
    "top_k": lambda out, x, k, sorted=True, **_: generic.top_k(out, x, k, sorted=sorted),
    "transpose": transpose,
    "unstack": lambda out, x, num=None, axis=0: generic.unstack(out, x, axis),
}
