"""Describe MLX's functions as neutral ops. See `eager.describe` for the form.

Tensors are channels-last, and kernels are [out, *window, in].
"""

from typing import Any

import numpy as np

from paritylab_adapters.eager import describe
from paritylab_adapters.eager.describe import (
    Described,
    Describer,
    activation,
    each,
    pairs,
    weighted,
)
from paritylab_adapters.mlx.tensors import read


def sliding(x: Any, stride: Any, padding: Any, dilation: Any) -> dict[str, Any]:
    rank = x.ndim - 2
    found = {"stride": each(stride, rank), "dilation": each(dilation, rank)}
    return found | {"padding": pairs(padding, rank), "channels_last": True}


def conv(
    out: Any,
    x: Any,
    weight: Any,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Described:
    settings = sliding(x, stride, padding, dilation) | {"groups": groups}
    return weighted("conv", x, settings, weight=np.moveaxis(read(weight), -1, 1))


def conv_transpose(
    out: Any,
    x: Any,
    weight: Any,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    output_padding: Any = 0,
) -> Described:
    settings = sliding(x, stride, padding, dilation)
    cuts = zip(settings["padding"], each(output_padding, x.ndim - 2))
    settings["padding"] = tuple((before, after - extra) for (before, after), extra in cuts)
    return weighted("conv_transpose", x, settings, weight=np.moveaxis(read(weight), -1, 0))


def _addmm(out: Any, bias: Any, x: Any, weight: Any) -> Described:
    fits = weight.ndim == 2 and bias.shape == weight.shape[1:]
    return weighted("dense", x, {}, weight=read(weight).T, bias=bias) if fits else None


def norm(
    form: str, x: Any, eps: float, weight: Any, bias: Any = None, **settings: Any
) -> Described:
    settings |= {"form": form, "axes": (x.ndim - 1,), "eps": eps}
    return weighted("norm", x, settings, weight=weight, bias=bias)


def _attention(out: Any, q: Any, k: Any, v: Any, *, scale: float, mask: Any = None) -> Described:
    if not isinstance(mask, str):
        return describe.attention([q, k, v], mask, scale, causal=False)
    if q.shape[-2] == k.shape[-2]:
        return describe.attention([q, k, v], None, scale, causal=True)
    # MLX lines the last query up with the last key, where the op would line up the first.
    allowed = np.tri(q.shape[-2], k.shape[-2], k.shape[-2] - q.shape[-2], dtype=bool)
    return describe.attention([q, k, v], allowed, scale, causal=False)


def _transpose(out: Any, x: Any, *order: Any, axes: Any = None) -> Described:
    return describe.transpose(x, np.ravel(axes or order or range(x.ndim)[::-1]).tolist())


def _swapaxes(out: Any, x: Any, axis1: int = -2, axis2: int = -1) -> Described:
    order = np.arange(x.ndim)
    order[[axis1, axis2]] = axis2, axis1
    return describe.transpose(x, order.tolist())


_BINARY = ("add", "sub", "mul", "div", "pow")
FUNCTIONS: dict[str, Describer] = {
    **describe.ELEMENTWISE,
    **{name: describe.arithmetic(name) for name in (*_BINARY, "maximum", "minimum")},
    **{f"r{name}": describe.arithmetic(name, reverse=True) for name in _BINARY},
    **{name: describe.reduce(name) for name in ("mean", "sum", "max", "min")},
    **{f"conv{rank}d": conv for rank in (1, 2, 3)},
    **{f"conv_transpose{rank}d": conv_transpose for rank in (1, 2, 3)},
    **dict.fromkeys(("astype", "contiguous", "stop_gradient"), describe.cast),
    **dict.fromkeys(
        ("broadcast_to", "expand_dims", "flatten", "reshape", "squeeze", "unflatten"),
        describe.reshape,
    ),
    **dict.fromkeys(("T", "permute_dims", "transpose"), _transpose),
    **dict.fromkeys(("mT", "swapaxes"), _swapaxes),
    "addmm": _addmm,
    "clip": describe.clip,
    "concat": describe.concat,
    "getitem": describe.index,
    "layer_norm": lambda out, x, weight, bias, eps: norm("layer", x, eps, weight, bias),
    "matmul": describe.matmul,
    "moveaxis": describe.moveaxis,
    "neg": activation("neg"),
    "pad": describe.pad,
    "rms_norm": lambda out, x, weight, eps: norm("rms", x, eps, weight),
    "scaled_dot_product_attention": _attention,
    "sigmoid": activation("sigmoid"),
    "softmax": describe.softmax(log=False, usual_axis=None),
    "split": describe.split,
    "take": describe.take,
}
ACTIVATIONS: dict[str, Describer] = {
    **{
        name: activation(name)
        for name in ("gelu", "mish", "relu", "relu6", "selu", "silu", "softplus", "softsign")
    },
    "celu": activation("celu", "alpha", alpha=1.0),
    "elu": activation("elu", "alpha", alpha=1.0),
    "gelu_approx": activation("gelu_tanh"),
    "gelu_fast_approx": activation("gelu_quick"),
    "hardswish": activation("hard_swish"),
    "leaky_relu": activation("leaky_relu", "negative_slope", slope=0.01),
    "log_softmax": describe.softmax(log=True),
    "prelu": lambda out, x, alpha: weighted("activation", x, {"function": "prelu"}, weight=alpha),
}
