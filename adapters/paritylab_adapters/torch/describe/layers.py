"""Describe torch's dense layers, embeddings, norms and dropout."""

from collections.abc import Sequence
from typing import Any

import torch

from paritylab.graph import Op
from paritylab_adapters.eager.describe import Described
from paritylab_adapters.torch.describe.reductions import add_matmul
from paritylab_adapters.torch.describe.table import describes, weights


@describes("linear")
def _linear(out: Any, input: Any, weight: Any, bias: Any = None) -> Described:
    return (
        (Op("dense", {}, weights(weight=weight, bias=bias)), [input]) if weight.ndim == 2 else None
    )


@describes("addmm")
def _addmm(out: Any, bias: Any, x: Any, weight: Any, **factors: float) -> Described:
    if factors or bias.shape != weight.shape[1:]:
        return add_matmul(out, bias, x, weight, **factors)
    return _linear(out, x, weight.T, bias)


@describes("embedding")
def _embedding(out: Any, input: Any, weight: Any, *_: Any, **__: Any) -> Described:
    return Op("embedding", {}, weights(weight=weight)), [input]


def _norm(
    x: Any, form: str, axes: Sequence[int], eps: float, found: dict[str, Any], **settings: Any
) -> Described:
    flat = {role: w if w is None or w.ndim == 1 else w.reshape(-1) for role, w in found.items()}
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
