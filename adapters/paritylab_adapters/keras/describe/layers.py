"""Describe Keras's dense layers, embeddings, norms and dropout."""

import math
from typing import Any

from paritylab.core.arrays import Array, Shape
from paritylab.graph import Op
from paritylab_adapters.keras.describe.table import Keywords, axes_of, describes, vectors
from paritylab_adapters.keras.tensors import read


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


@describes("RMSNormalization")
def _rms_norm(layer: Any, shape: Shape, _: Keywords) -> Op:
    return _norm(layer, shape, "rms", vectors(weight=layer.scale))


@describes("GroupNormalization")
def _group_norm(layer: Any, shape: Shape, _: Keywords) -> Op:
    return _norm(
        layer, shape, "group", vectors(weight=layer.gamma, bias=layer.beta), groups=layer.groups
    )


@describes("Dropout", "BaseSpatialDropout")
def _dropout(layer: Any, _: Shape, keywords: Keywords) -> Op:
    return Op(
        "dropout", {"rate": layer.rate, "active": bool(keywords.get("training") and layer.rate)}
    )
