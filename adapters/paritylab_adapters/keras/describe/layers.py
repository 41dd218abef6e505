"""Describe Keras's dense layers, embeddings, norms and dropout."""

import math
from typing import Any

import keras

from paritylab.core.arrays import Array, Shape
from paritylab.graph import Op
from paritylab_adapters.keras.describe.table import Keywords, axes_of, describes, vectors
from paritylab_adapters.keras.tensors import read


def is_spelled_out(layer: Any, keywords: Keywords) -> bool:
    """Whether a setting makes one of these layers more than the op that describes it."""
    if isinstance(layer, keras.layers.EinsumDense):
        if not (found := kernel_order(layer.equation)):
            return True
        made = math.prod(layer._kernel.shape[axis] for axis in found[0][: -found[1]])
        return layer.bias is not None and math.prod(layer.bias.shape) != made
    is_capped = keywords.get("reverse") and getattr(layer, "logit_soft_cap", None)
    return bool(is_capped or getattr(layer, "rms_scaling", False))


@describes("Dense")
def _dense(layer: Any, *_: Any) -> Op:
    return Op("dense", {}, {"weight": read(layer.kernel).T, **vectors(bias=layer.bias)})


def kernel_order(equation: str) -> tuple[list[int], int] | None:
    """If an einsum is a dense layer: its kernel's axes with the summed ones last, and their count."""
    given, kernel, result = equation.replace("->", ",").replace("...", "_").split(",")
    summed, made = ("".join(axis for axis in side if axis in kernel) for side in (given, result))
    ends_alike = given.removesuffix(summed) == result.removesuffix(made)
    if not (summed and made and ends_alike and sorted(kernel) == sorted(summed + made)):
        return None
    return [kernel.index(axis) for axis in made + summed], len(summed)


def einsum_dense(equation: str, kernel: Any, bias: Any) -> Op | None:
    if not (found := kernel_order(equation)):
        return None
    weight, summed = read(kernel).transpose(found[0]), found[1]
    out_shape = weight.shape[:-summed]
    weights = {"weight": weight.reshape(math.prod(out_shape), -1), **vectors(bias=bias)}
    return Op("dense", {"in_axes": summed, "out_shape": out_shape}, weights)


@describes("EinsumDense")
def _einsum_dense(layer: Any, *_: Any) -> Op | None:
    return einsum_dense(layer.equation, layer.kernel, layer.bias)


@describes("Embedding", "ReversibleEmbedding")
def _embedding(layer: Any, _: Shape, keywords: Keywords) -> Op:
    if keywords.get("reverse"):
        weight = read(layer.embeddings) if layer.tie_weights else read(layer.reverse_embeddings).T
        return Op("dense", {}, {"weight": weight})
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
def _layer_norm(layer: Any, shape: Shape, _: Keywords) -> Op:
    return _norm(layer, shape, "layer", vectors(weight=layer.gamma, bias=layer.beta))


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
