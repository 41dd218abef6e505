"""Describe JAX's functions and primitives as neutral ops. See `eager.describe` for the form."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from paritylab.graph import Op
from paritylab.ops.spatial import same_padding
from paritylab_adapters.eager import describe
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


def _gelu(out: Any, x: Any, approximate: bool = True) -> Described:
    return activation("gelu_tanh" if approximate else "gelu")(out, x)


FUNCTIONS: dict[Any, Describer | None] = {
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
    jax.image.resize: _resize,
    jnp.clip: describe.clip,
    jnp.mean: describe.reduce("mean"),
    jnp.pad: describe.pad,
    jnp.take: describe.take,
    jnp.where: None,
}
NAMES = {
    "concatenate": "concat",
    "conv_general_dilated": "conv",
    "convert_element_type": "cast",
    "integer_pow": "pow",
    "logistic": "sigmoid",
}
PRIMITIVES: dict[str, Describer] = {
    **describe.ELEMENTWISE,
    **{name: describe.arithmetic(name) for name in ("add", "sub", "mul", "div", "pow")},
    **{f"reduce_{name}": describe.reduce(name) for name in ("sum", "max", "min")},
    **dict.fromkeys(("broadcast_in_dim", "squeeze"), describe.reshape),
    **dict.fromkeys(("convert_element_type", "copy", "stop_gradient"), describe.cast),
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
