"""Describe the layers that Keras's `quantize` has changed. See `paritylab.ops.quantisation`."""

import math
from typing import Any

import keras
import numpy as np

from paritylab.core.arrays import Array, Shape, dtype_named
from paritylab.graph import Op
from paritylab.ops.quantisation import Grid, Quantisation, Quantiser
from paritylab.ops.quantisers import nearest
from paritylab_adapters.keras.describe.layers import einsum_dense
from paritylab_adapters.keras.describe.table import Keywords
from paritylab_adapters.keras.tensors import read

_CODES = {"int8": (-127, 127), "int4": (-8, 7)}
_FLOAT8 = "float8_e4m3fn"


def is_quantised(layer: Any) -> bool:
    """A model that was quantised as a whole says so too, but only holds such layers."""
    kinds = keras.layers.Dense, keras.layers.EinsumDense, keras.layers.Embedding
    return isinstance(layer, kinds) and layer.quantization_mode is not None


def quantised(layer: Any, shape: Shape, keywords: Keywords) -> Op | None:
    """None for LoRA, a capped projection, and the calibrated modes such as GPTQ."""
    if layer.lora_enabled or layer.quantization_mode not in (*_CODES, "float8"):
        return None
    if isinstance(layer, keras.layers.Embedding):
        return _embedding(layer, shape, bool(keywords.get("reverse")))
    equation = getattr(layer, "equation", "...i,io->...o")
    if not (op := einsum_dense(equation, layer.kernel, layer.bias)):
        return None
    if layer.quantization_mode == "float8":
        return _float8(layer, op)
    codes = np.asarray(op.weights["weight"])
    grid = _grid(layer, "kernel", len(codes), transposed=True)
    spanned = math.prod(shape[-op.settings["in_axes"] :])
    how = Quantisation({"weight": grid}, _input_rounding(layer, spanned))
    return how.on(op.with_weights(weight=grid.dequantise(codes)))


def _embedding(layer: Any, shape: Shape, reverse: bool) -> Op | None:
    if reverse and getattr(layer, "logit_soft_cap", None):
        return None
    untied = reverse and not layer.tie_weights
    codes = layer.reverse_embeddings if untied else layer.embeddings
    if untied and layer.quantization_mode == "int4":
        codes = keras.quantizers.unpack_int4(codes, layer.output_dim, axis=0)
    codes = read(codes).T if untied else read(codes)
    grid = _grid(layer, "reverse_embeddings" if untied else "embeddings", len(codes), untied)
    op = Op("dense" if reverse else "embedding", {}, {"weight": grid.dequantise(codes)})
    return Quantisation({"weight": grid}, _input_rounding(layer, shape[-1]) * reverse).on(op)


def _grid(layer: Any, weight: str, rows: int, transposed: bool) -> Grid:
    """For a weight of [rows, features]. Keras divides by a row's scale, and multiplies by a block's."""
    codes, scale = _CODES[layer.quantization_mode], read(getattr(layer, f"{weight}_scale"))
    if (zero := getattr(layer, f"{weight}_zero", None)) is None:
        return Grid(codes, 1 / scale.reshape(rows, 1))
    scale, zero = (x.T if transposed else x for x in (scale, read(zero)))
    block = int(np.count_nonzero(read(layer.g_idx) == 0))
    return Grid.with_zero(codes, scale, zero, block=(1, block))


def _input_rounding(layer: Any, spanned: int) -> list[list[Quantiser | None]]:
    quantizer = getattr(layer, "inputs_quantizer", None)
    if quantizer is None or hasattr(layer, "kernel_zero"):  # blocks are dequantised before use
        return []
    codes = tuple(quantizer.value_range)
    return [[Quantiser(codes, dynamic="peak", block=spanned, eps=quantizer.epsilon)]]


def _float8(layer: Any, op: Op) -> Op:
    """The kernel stays in floats, and is rounded at every call. So is the bias, to bfloat16."""
    grid = Grid(_FLOAT8, read(layer.kernel_scale))
    weight: Array = np.asarray(op.weights["weight"], np.float32)
    op = op.with_weights(weight=grid.dequantise(nearest(weight / np.asarray(grid.scale), _FLOAT8)))
    if "bias" in op.weights and layer.compute_dtype == "float32":
        op = op.with_weights(bias=np.asarray(op.weights["bias"]).astype(dtype_named("bfloat16")))
    rounding = Quantiser(_FLOAT8, float(read(layer.inputs_scale)))
    return Quantisation({"weight": grid}, [[rounding]]).on(op)
