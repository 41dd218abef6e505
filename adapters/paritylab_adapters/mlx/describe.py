"""Describe MLX's functions as neutral ops. See `eager.describe` for the form.

Tensors are channels-last, and kernels are [out, *window, in].
"""

from functools import partial
from typing import Any

import numpy as np

from paritylab.graph import Op
from paritylab_adapters.eager import describe, generic
from paritylab_adapters.eager.describe import (
    Described,
    Describer,
    activation,
    each,
    pairs,
    weighted,
)
from paritylab_adapters.mlx import quantised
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


def _conv_general(
    out: Any,
    x: Any,
    weight: Any,
    stride: Any = 1,
    padding: Any = 0,
    kernel_dilation: Any = 1,
    *,
    groups: int = 1,
) -> Described:
    if np.ndim(padding) == 2:  # all the befores, and then all the afters
        padding = list(zip(*padding))
    return conv(out, x, weight, stride, padding, kernel_dilation, groups)


def _addmm(
    out: Any, bias: Any, x: Any, weight: Any, alpha: float = 1, beta: float = 1
) -> Described:
    if weight.ndim == 2 and bias.shape == weight.shape[1:] and alpha == beta == 1:
        return weighted("dense", x, {}, weight=read(weight).T, bias=bias)
    return Op("add_matmul", {"alpha": alpha, "beta": beta}), [bias, x, weight]


def _gather_mm(
    out: Any, x: Any, matrices: Any, lhs_indices: Any = None, rhs_indices: Any = None, **_: Any
) -> Described:
    chooses_matrices = lhs_indices is None and rhs_indices is not None and matrices.ndim == 3
    return (Op("gathered_matmul"), [x, matrices, rhs_indices]) if chooses_matrices else None


def _rope(
    out: Any,
    x: Any,
    dims: int,
    *,
    traditional: bool,
    base: float | None,
    scale: float,
    offset: Any,
    freqs: Any = None,
) -> Described:
    """What MLX calls `freqs` are periods: it divides the position by them."""
    offset = np.asarray(offset).tolist()
    settings = {"dims": dims, "interleaved": traditional, "base": base, "scale": float(scale)}
    op = Op("rope", settings | {"offset": tuple(offset) if isinstance(offset, list) else offset})
    return op, [x] if freqs is None else [x, freqs]


def _deviation(function: str) -> Describer:
    def described(
        out: Any,
        x: Any,
        axis: Any = None,
        keepdims: bool = False,
        ddof: int = 0,
        correction: int = 0,
    ) -> Described:
        return generic.statistic(function)(out, x, axis, ddof=ddof or correction)

    return described


def norm(
    form: str, x: Any, eps: float, weight: Any, bias: Any = None, **settings: Any
) -> Described:
    settings |= {"form": form, "axes": (x.ndim - 1,), "eps": eps}
    return weighted("norm", x, settings, weight=weight, bias=bias)


def _attention(
    out: Any, q: Any, k: Any, v: Any, *, scale: float, mask: Any = None, **options: Any
) -> Described:
    if options.get("sinks") is not None or options.get("window_size", -1) != -1:
        return None
    if not isinstance(mask, str):
        return describe.attention([q, k, v], mask, scale, causal=False)
    if q.shape[-2] == k.shape[-2]:
        return describe.attention([q, k, v], None, scale, causal=True)
    # MLX lines the last query up with the last key, where the op would line up the first.
    allowed = np.tri(q.shape[-2], k.shape[-2], k.shape[-2] - q.shape[-2], dtype=bool)
    return describe.attention([q, k, v], allowed, scale, causal=False)


def _glu(out: Any, x: Any, axis: int = -1) -> Described:
    return Op("glu", {"axis": axis}), [x]


_BINARY = ("add", "sub", "mul", "div", "pow")
_OPERATORS = {
    **{"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal"},
    **{"gt": "greater", "ge": "greater_equal", "floordiv": "floor_divide", "mod": "remainder"},
    **{"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"},
    **{"lshift": "left_shift", "rshift": "right_shift"},
}
FUNCTIONS: dict[str, Describer] = {
    **generic.BY_NUMPY_NAME,
    **{name: generic.elementwise(function) for name, function in _OPERATORS.items()},
    **{
        f"r{name}": generic.elementwise(_OPERATORS[name], reverse=True)
        for name in ("floordiv", "mod")
    },
    **{name: _deviation(name) for name in ("std", "var")},
    **quantised.FUNCTIONS,
    **describe.ELEMENTWISE,
    **{name: describe.arithmetic(name) for name in (*_BINARY, "maximum", "minimum")},
    **{f"r{name}": describe.arithmetic(name, reverse=True) for name in _BINARY},
    **{name: describe.reduce(name) for name in ("mean", "sum", "max", "min")},
    **{f"conv{rank}d": conv for rank in (1, 2, 3)},
    **{f"conv_transpose{rank}d": conv_transpose for rank in (1, 2, 3)},
    **dict.fromkeys(("astype", "contiguous", "stop_gradient"), describe.cast),
    **dict.fromkeys(
        ("expand_dims", "flatten", "reshape", "squeeze", "unflatten"),
        describe.reshape,
    ),
    **{f"atleast_{rank}d": describe.reshape for rank in (1, 2, 3)},
    **dict.fromkeys(("T", "permute_dims", "transpose"), describe.permute),
    **dict.fromkeys(("mT", "matrix_transpose", "swapaxes"), describe.swapaxes),
    "addmm": _addmm,
    "broadcast_to": lambda out, x, shape: describe.reshape(out, x) or generic.broadcast(out, x),
    "concat": describe.concat,
    "conv_general": _conv_general,
    "flip": describe.flip,
    "gather_mm": _gather_mm,
    "inner": lambda out, x, y: generic.tensordot(out, x, y, (-1, -1)),
    "logcumsumexp": generic.cumulative("logsumexp"),
    "getitem": describe.index,
    "layer_norm": lambda out, x, weight, bias, eps: norm("layer", x, eps, weight, bias),
    "matmul": describe.matmul,
    "moveaxis": describe.moveaxis,
    "neg": activation("neg"),
    "pad": describe.pad,
    "rms_norm": lambda out, x, weight, eps: norm("rms", x, eps, weight),
    "roll": describe.roll,
    "rope": _rope,
    "setitem": generic.put,
    "scaled_dot_product_attention": _attention,
    "sigmoid": activation("sigmoid"),
    "softmax": describe.softmax(log=False, usual_axis=None),
    "split": describe.split,
    "take": describe.take,
    "topk": partial(generic.top_k, sorted=False),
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
    "glu": _glu,
    "hardswish": activation("hard_swish"),
    "leaky_relu": activation("leaky_relu", "negative_slope", slope=0.01),
    "log_sigmoid": generic.elementwise("log_sigmoid"),
    "log_softmax": describe.softmax(log=True),
    "prelu": lambda out, x, alpha: weighted("activation", x, {"function": "prelu"}, weight=alpha),
}
