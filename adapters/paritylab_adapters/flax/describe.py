"""Describe JAX's functions and primitives as neutral ops. See `eager.describe` for the form."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from paritylab.graph import Op
from paritylab.ops.spatial import same_padding
from paritylab_adapters.eager import describe, generic
from paritylab_adapters.eager.describe import Described, Describer, activation, each, pairs


def sliding(x: Any, window: Any, stride: Any, dilation: Any, padding: Any) -> dict[str, Any]:
    """The settings of a window that slides over a channels-last tensor."""
    rank = len(window)
    stride, dilation = each(stride, rank), each(dilation, rank)
    settings: dict[str, Any] = {"stride": stride, "dilation": dilation, "channels_last": True}
    if not isinstance(padding, str):
        return settings | {"padding": pairs(padding, rank)}
    reach = [(k - 1) * d for k, d in zip(window, dilation)]
    around = tuple((n // 2, n - n // 2) for n in reach)
    same = same_padding(x.shape[1:-1], window, stride, dilation)
    named: dict[str, dict[str, Any]] = {
        "VALID": {"padding": pairs(0, rank)},
        "SAME": {"padding": same, "same": True},
        "SAME_LOWER": {"padding": tuple(pair[::-1] for pair in same)},
        "CAUSAL": {"padding": ((reach[0], 0),)},
        "CIRCULAR": {"padding": around, "pad_mode": "wrap"},
        "REFLECT": {"padding": around, "pad_mode": "reflect"},
    }
    return settings | named[padding.upper()]


def pool(function: str) -> Describer:
    def described(
        out: Any,
        inputs: Any,
        window_shape: Any,
        strides: Any = None,
        padding: Any = "VALID",
        count_include_pad: bool = function == "mean",
    ) -> Described:
        settings = sliding(inputs, window_shape, strides, 1, padding)
        settings |= {"function": function, "window": tuple(window_shape)}
        op = Op("pool", settings | {"pad_value": 0.0 if count_include_pad else None})
        return (op, [inputs]) if inputs.ndim == len(window_shape) + 2 else None

    return described


def _resize(
    out: Any, image: Any, shape: Any, method: Any, antialias: bool = True, precision: Any = None
) -> Described:
    last = image.shape[-1] == out.shape[-1]
    kernels = (name for name in ("nearest", "linear", "cubic") if name in str(method).lower())
    kernel = next(kernels, None)
    if not kernel or image.ndim < 3 or len(image) != len(out):
        return None
    settings = {
        "size": tuple(out.shape[1:-1] if last else out.shape[2:]),
        "kernel": kernel,
        "grid": "half_pixel",
        "antialias": antialias and kernel != "nearest",
        "cubic": -0.5,
        "channels_last": last,
    }
    return (Op("resize", settings), [image]) if last or image.shape[1] == out.shape[1] else None


def _conv(
    out: Any, x: Any, kernel: Any, *, dimension_numbers: Any, lhs_dilation: Any, **given: Any
) -> Described:
    source, weight, target = map(tuple, dimension_numbers)
    first, last = tuple(range(x.ndim)), (0, x.ndim - 1, *range(1, x.ndim - 1))
    if source != target or source not in (first, last) or max(lhs_dilation) > 1:
        return None
    settings = sliding(
        x, weight[2:], given["window_strides"], given["rhs_dilation"], given["padding"]
    )
    settings |= {"groups": given["feature_group_count"], "channels_last": source == last}
    return describe.weighted("conv", x, settings, weight=np.asarray(kernel).transpose(weight))


def _slice(out: Any, x: Any, *, start_indices: Any, limit_indices: Any, strides: Any) -> Described:
    steps = strides or [1] * x.ndim
    return describe.index(out, x, tuple(map(slice, start_indices, limit_indices, steps)))


def _dynamic_slice(out: Any, x: Any, *starts: Any, slice_sizes: Any) -> Described:
    return describe.index(out, x, _block(x, starts, slice_sizes))


def _dynamic_update(out: Any, x: Any, values: Any, *starts: Any) -> Described:
    return generic.put(out, x, _block(x, starts, values.shape), values)


def _block(x: Any, starts: Any, sizes: Any) -> tuple[slice, ...]:
    """JAX moves a block that would not fit until it does."""
    firsts = np.clip([int(start) for start in starts], 0, np.subtract(x.shape, sizes))
    return tuple(map(slice, firsts, firsts + sizes))


def _broadcast(out: Any, x: Any, *, broadcast_dimensions: Any, **_: Any) -> Described:
    settings = {"shape": tuple(out.shape), "axes": tuple(map(int, broadcast_dimensions))}
    return describe.reshape(out, x) or (Op("broadcast", settings), [x])


def _pad(out: Any, x: Any, value: Any, *, padding_config: Any) -> Described:
    widths = np.reshape(padding_config, (-1, 3))  # before, after and between
    return None if widths[:, 2].any() else describe.pad(out, x, widths[:, :2], "constant", value)


def _window(function: str) -> Describer:
    """A pool written with `lax.reduce_window`, channels last."""

    def described(
        out: Any, x: Any, *, window_dimensions: Any, window_strides: Any, padding: Any, **given: Any
    ) -> Described:
        dilated = max(*given["base_dilation"], *given["window_dilation"]) > 1
        if dilated or x.ndim < 3 or window_dimensions[0] * window_dimensions[-1] > 1:
            return None
        inner = (each[1:-1] for each in (window_dimensions, window_strides, padding))
        return pool(function)(out, x, *inner)

    return described


def _fft(out: Any, x: Any, *, fft_type: Any, fft_lengths: Any) -> Described:
    return generic.fft(fft_type.name.lower())(out, x, fft_lengths)


def _running(function: str) -> Describer:
    return lambda out, x, axis, reverse: generic.cumulative(function)(out, x, axis, reverse=reverse)


def _extreme(largest: bool) -> Describer:
    return lambda out, x, axes, **_: generic.extreme(largest)(out, x, axes[0])


def _over_axes(function: str) -> Describer:
    return lambda out, x, axes, **_: generic.statistic(function)(out, x, axes)


def _deviation(function: str) -> Describer:
    def described(
        result: Any, x: Any, axis: Any = None, *, ddof: int = 0, **given: Any
    ) -> Described:
        plain = all(given.get(name) is None for name in ("where", "mean", "correction"))
        return generic.statistic(function)(result, x, axis, ddof=ddof) if plain else None

    return described


def _elementwise(function: str) -> Describer:
    """A primitive's settings, such as its accuracy, do not change what it means."""
    return lambda out, *inputs, **_: generic.elementwise(function)(out, *inputs)


def _gelu(out: Any, x: Any, approximate: bool = True) -> Described:
    return activation("gelu_tanh" if approximate else "gelu")(out, x)


ACTIVATIONS: dict[Any, Describer] = {
    **{
        getattr(jax.nn, name): activation(name)
        for name in ("mish", "relu", "relu6", "selu", "silu", "softplus", "hard_sigmoid")
    },
    jax.nn.celu: activation("celu", "alpha", alpha=1.0),
    jax.nn.elu: activation("elu", "alpha", alpha=1.0),
    jax.nn.gelu: _gelu,
    jax.nn.hard_silu: activation("hard_swish"),
    jax.nn.hard_tanh: lambda out, x: describe.clip(out, x, -1, 1),
    jax.nn.leaky_relu: activation("leaky_relu", "negative_slope", slope=0.01),
    jax.nn.log_softmax: describe.softmax(log=True),
    jax.nn.soft_sign: activation("softsign"),
    jax.nn.softmax: describe.softmax(log=False),
}
FUNCTIONS: dict[Any, Describer] = {
    jax.image.resize: _resize,
    jnp.clip: describe.clip,
    jnp.mean: describe.reduce("mean"),
    jnp.pad: describe.pad,
    jnp.std: _deviation("std"),
    jnp.take: describe.take,
    jnp.var: _deviation("var"),
    jnp.take_along_axis: lambda out, x, indices, axis=-1, **_: generic.gather(
        out, x, indices, axis
    ),
    jax.nn.log_sigmoid: generic.elementwise("log_sigmoid"),
    jax.nn.logsumexp: generic.statistic("logsumexp"),
    jax.nn.one_hot: generic.one_hot,
    **{
        getattr(jnp, name): generic.BY_NUMPY_NAME[name]
        for name in [
            "argsort",
            "diagonal",
            "repeat",
            "sort",
            "tile",
            "tril",
            "triu",
            "where",
        ]
    },
    jnp.put_along_axis: lambda out, x, indices, values, axis, **_: generic.scatter(
        out, x, indices, values, axis
    ),
}
NAMES = {
    "concatenate": "concat",
    "conv_general_dilated": "conv",
    "convert_element_type": "cast",
    "integer_pow": "pow",
    "logistic": "sigmoid",
}
_ELEMENTWISE = {
    **{"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater"},
    **{"ge": "greater_equal", "is_finite": "isfinite", "not": "invert", "rem": "fmod"},
    **{name: f"bitwise_{name}" for name in ("and", "or", "xor")},
    **{
        name: name
        for name in [
            "acos",
            "acosh",
            "asin",
            "asinh",
            "atan",
            "atan2",
            "atanh",
            "cosh",
            "sinh",
            "tan",
        ]
    },
    **{
        name: name
        for name in [
            "ceil",
            "complex",
            "conj",
            "erfc",
            "exp2",
            "expm1",
            "floor",
            "imag",
            "log1p",
            "real",
            "sign",
        ]
    },
}
PRIMITIVES: dict[str, Describer] = {
    **{name: _elementwise(function) for name, function in _ELEMENTWISE.items()},
    **{f"cum{name}": _running(name) for name in ("sum", "prod", "max", "min", "logsumexp")},
    "argmax": _extreme(largest=True),
    "argmin": _extreme(largest=False),
    "broadcast_in_dim": _broadcast,
    "clamp": lambda out, low, x, high: describe.clip(out, x, low, high),
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update,
    "fft": _fft,
    "pad": _pad,
    "reduce_and": _over_axes("all"),
    "reduce_or": _over_axes("any"),
    "reduce_prod": _over_axes("prod"),
    "reduce_window_max": _window("max"),
    "rev": lambda out, x, dimensions: describe.flip(out, x, dimensions),
    "round": lambda out, x, rounding_method: generic.round_(out, x) if rounding_method else None,
    "select_n": lambda out, which, no, yes: generic.where(out, which, yes, no),
    "squeeze": describe.reshape,
    "stack": lambda out, *arrays, axis: generic.stack(out, arrays, axis),
    "top_k": lambda out, x, k, axis=-1, **_: generic.top_k(out, x, k, axis),
    "unstack": generic.unstack,
    **describe.ELEMENTWISE,
    **{name: describe.arithmetic(name) for name in ("add", "sub", "mul", "div", "pow")},
    **{f"reduce_{name}": describe.reduce(name) for name in ("sum", "max", "min")},
    **dict.fromkeys(("convert_element_type", "copy", "stage", "stop_gradient"), describe.cast),
    "concatenate": lambda out, *arrays, dimension: describe.concat(out, arrays, dimension),
    "conv_general_dilated": _conv,
    "integer_pow": lambda out, x, y: describe.arithmetic("pow")(out, x, y),
    "logistic": activation("sigmoid"),
    "max": describe.arithmetic("maximum"),
    "min": describe.arithmetic("minimum"),
    "neg": activation("neg"),
    "reshape": lambda out, x, dimensions, **_: None if dimensions else describe.reshape(out, x),
    "slice": _slice,
    "split": describe.split,
    "transpose": lambda out, x, permutation: describe.transpose(x, permutation),
}
