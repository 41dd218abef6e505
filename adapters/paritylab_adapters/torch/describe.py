"""Describe torch's functions as neutral ops.

Modules need no table of their own: whatever a module computes, it does through these functions.
Each describer has the result and then torch's own parameters, and gives the op and its inputs.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from paritylab.graph import Op
from paritylab_adapters.torch.tensors import Weight

Described = tuple[Op, Sequence[Any]] | None
Describer = Callable[..., Described]
DESCRIBERS: dict[str, Describer] = {}


def describes(*names: str) -> Callable[[Describer], Describer]:
    def register(describer: Describer) -> Describer:
        DESCRIBERS.update(dict.fromkeys(names, describer))
        return describer

    return register


def weights(**tensors: Any) -> dict[str, Weight]:
    return {role: Weight(tensor) for role, tensor in tensors.items() if tensor is not None}


def _each(value: Any, rank: int) -> tuple[int, ...]:
    values = tuple(value) if isinstance(value, Sequence) else (value,)
    return tuple(map(int, values * rank if len(values) == 1 else values))


def _sliding(rank: int, stride: Any, padding: Any, dilation: Any) -> dict[str, Any]:
    pairs = tuple((n, n) for n in _each(padding, rank))
    return {"stride": _each(stride, rank), "dilation": _each(dilation, rank), "padding": pairs}


@describes("conv1d", "conv2d", "conv3d")
def _conv(
    out: Any,
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Described:
    settings = _sliding(
        weight.ndim - 2, stride, 0 if isinstance(padding, str) else padding, dilation
    )
    if padding == "same":
        totals = ((k - 1) * d for k, d in zip(weight.shape[2:], settings["dilation"]))
        settings |= {"padding": tuple((n // 2, n - n // 2) for n in totals), "same": True}
    op = Op("conv", {**settings, "groups": groups}, weights(weight=weight, bias=bias))
    return (op, [input]) if input.ndim == weight.ndim else None


@describes("conv_transpose1d", "conv_transpose2d", "conv_transpose3d")
def _conv_transpose(
    out: Any,
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Described:
    rank = weight.ndim - 2
    cut = tuple(
        (n, n - extra) for n, extra in zip(_each(padding, rank), _each(output_padding, rank))
    )
    settings = {**_sliding(rank, stride, 0, dilation), "padding": cut, "groups": groups}
    op = Op("conv_transpose", settings, weights(weight=weight, bias=bias))
    return (op, [input]) if input.ndim == weight.ndim else None


@describes("linear")
def _linear(out: Any, input: Any, weight: Any, bias: Any = None) -> Described:
    return (
        (Op("dense", {}, weights(weight=weight, bias=bias)), [input]) if weight.ndim == 2 else None
    )


@describes("addmm")
def _addmm(out: Any, bias: Any, x: Any, weight: Any) -> Described:
    return _linear(out, x, weight.T, bias) if bias.ndim == 1 else None


@describes("embedding")
def _embedding(out: Any, input: Any, weight: Any, *_: Any, **__: Any) -> Described:
    return Op("embedding", {}, weights(weight=weight)), [input]


def _norm(
    x: Any, form: str, axes: Sequence[int], eps: float, found: dict[str, Any], **settings: Any
) -> Described:
    flat = {role: None if w is None else w.reshape(-1) for role, w in found.items()}
    return Op(
        "norm", {"form": form, "axes": tuple(axes), "eps": eps, **settings}, weights(**flat)
    ), [x]


@describes("batch_norm")
def _batch_norm(
    out: Any,
    input: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    cudnn_enabled: bool | None = None,
) -> Described:
    if cudnn_enabled is not None:  # torch.batch_norm, which takes the two pairs the other way round
        weight, bias, running_mean, running_var = running_mean, running_var, weight, bias
    found = {"weight": weight, "bias": bias, "mean": running_mean, "var": running_var}
    return _norm(input, "batch", [1], eps, found, running=not training, momentum=momentum)


@describes("instance_norm")
def _instance_norm(
    out: Any,
    input: Any,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Described:
    found = {"weight": weight, "bias": bias, "mean": running_mean, "var": running_var}
    return _norm(input, "instance", [1], eps, found, running=not use_input_stats)


@describes("layer_norm")
def _layer_norm(
    out: Any,
    input: Any,
    normalized_shape: Any,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    *_: Any,
) -> Described:
    axes = range(input.ndim - len(normalized_shape), input.ndim)
    return _norm(input, "layer", axes, eps, {"weight": weight, "bias": bias})


@describes("rms_norm")
def _rms_norm(
    out: Any, input: Any, normalized_shape: Any, weight: Any = None, eps: float | None = None
) -> Described:
    axes = range(input.ndim - len(normalized_shape), input.ndim)
    usual = torch.finfo(torch.promote_types(input.dtype, torch.float32)).eps
    return _norm(input, "rms", axes, usual if eps is None else eps, {"weight": weight})


@describes("group_norm")
def _group_norm(
    out: Any,
    input: Any,
    num_groups: int,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    *_: Any,
) -> Described:
    return _norm(input, "group", [1], eps, {"weight": weight, "bias": bias}, groups=num_groups)


def _pools(rank: int) -> None:
    def pool(
        x: Any, window: Any, stride: Any, padding: Any, dilation: Any, **settings: Any
    ) -> Described:
        settings |= _sliding(rank, stride or window, padding, dilation)
        return (
            (Op("pool", {"window": _each(window, rank), **settings}), [x])
            if x.ndim == rank + 2
            else None
        )

    @describes(f"max_pool{rank}d", f"max_pool{rank}d_with_indices")
    def largest(
        out: Any,
        input: Any,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Described:
        return (
            None
            if return_indices
            else pool(input, kernel_size, stride, padding, dilation, function="max", ceil=ceil_mode)
        )

    @describes(f"avg_pool{rank}d")
    def mean(
        out: Any,
        input: Any,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Described:
        fill = 0.0 if count_include_pad else None
        return (
            None
            if divisor_override
            else pool(
                input,
                kernel_size,
                stride,
                padding,
                1,
                function="mean",
                ceil=ceil_mode,
                pad_value=fill,
            )
        )

    def adaptive(function: str) -> Describer:
        def describe(out: Any, input: Any, *_: Any, **__: Any) -> Described:
            op = Op("adaptive_pool", {"function": function, "size": tuple(out.shape[2:])})
            return (op, [input]) if input.ndim == rank + 2 else None

        return describe

    describes(f"adaptive_avg_pool{rank}d")(adaptive("mean"))
    describes(f"adaptive_max_pool{rank}d")(adaptive("max"))


for _rank in (1, 2, 3):
    _pools(_rank)


@describes("interpolate")
def _resize(
    out: Any,
    input: Any,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Described:
    size = tuple(out.shape[2:])
    if mode == "area":
        return Op("adaptive_pool", {"function": "mean", "size": size}), [input]
    settings = {
        "size": size,
        "kernel": next(name for name in ("nearest", "linear", "cubic") if name in mode),
        "grid": "origin" if mode == "nearest" else "corners" if align_corners else "half_pixel",
        "antialias": antialias,
        "cubic": -0.5 if antialias else -0.75,
    }
    if scale_factor and not recompute_scale_factor:
        settings["scale"] = (
            tuple(scale_factor)
            if isinstance(scale_factor, Sequence)
            else (scale_factor,) * len(size)
        )
    return Op("resize", settings), [input]


@describes("pixel_shuffle")
def _pixel_shuffle(out: Any, input: Any, upscale_factor: int) -> Described:
    return Op("pixel_shuffle", {"factor": upscale_factor}), [input]


@describes("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout")
def _dropout(
    out: Any,
    input: Any,
    p: float = 0.5,
    training: bool = True,
    inplace: bool = False,
    train: bool = True,
) -> Described:
    return Op("dropout", {"rate": p, "active": bool(training and train and p)}), [input]


@describes("scaled_dot_product_attention")
def _attention(
    out: Any,
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Described:
    settings = {
        "scale": 1 / math.sqrt(query.shape[-1]) if scale is None else scale,
        "causal": is_causal,
    }
    inputs = [query, key, value] if attn_mask is None else [query, key, value, attn_mask]
    return None if dropout_p else (Op("attention", settings), inputs)


def _recurrent(cell: str, function: str = "tanh") -> Describer:
    def describe(
        out: Any,
        x: Any,
        state: Any,
        params: Any,
        has_bias: bool,
        layers: int,
        dropout: float,
        train: bool,
        both_ways: bool,
        batch_first: bool,
    ) -> Described:
        roles = ("weight", "recurrent", "bias", "recurrent_bias")[: 4 if has_bias else 2]
        if not isinstance(has_bias, bool) or len(params) != len(roles) * (1 + both_ways):
            return None  # a packed sequence, or projections
        states = list(state) if cell == "lstm" else [state]
        settings = {
            "cell": cell,
            "function": function,
            "time_major": not batch_first,
            "backward": (False, True)[: 1 + both_ways],
            "returns": ("sequence", "h", "c")[: 1 + len(states)],
        }
        stacked = {role: torch.stack(list(params[i :: len(roles)])) for i, role in enumerate(roles)}
        return Op("rnn", settings, weights(**stacked)), [x, *states]

    return describe


DESCRIBERS |= {
    "lstm": _recurrent("lstm"),
    "gru": _recurrent("gru"),
    "rnn_tanh": _recurrent("simple"),
    "rnn_relu": _recurrent("simple", "relu"),
}
