"""Describe MLX's quantised products and layers as the float ops that they stand for.

MLX rounds only weights, in groups along their last axis.
"""

from dataclasses import replace
from typing import Any

import mlx.core as mx
import numpy as np
from mlx import nn

from paritylab.core.arrays import Array, dtype_named, survives
from paritylab.graph import Op
from paritylab.ops.quantisation import Grid, Quantisation
from paritylab_adapters.eager.describe import Described, Describer
from paritylab_adapters.mlx.tensors import read

_E2M1 = (-6.0, -4.0, -3.0, -2.0, -1.5, -1.0, -0.5, 0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
_FLOAT_CODES: dict[str, Any] = {"mxfp4": _E2M1, "nvfp4": _E2M1, "mxfp8": "float8_e4m3fn"}


def _unpacked(
    codes: Any, scales: Any, biases: Any, group_size: int | None, bits: int | None, mode: str
) -> tuple[Array, Grid]:
    """The weight in float32, and the grid that it lies on."""
    if mode == "affine":
        wide = [part.astype(mx.float32) for part in (scales, biases)]
        weight = read(mx.dequantize(codes, *wide, group_size, bits))
        bits = 32 * codes.shape[-1] // weight.shape[-1]
        step, lowest = _as_stored(scales, biases)
        return weight, Grid((0, 2**bits - 1), step, lowest, name=f"{bits}-bit")
    weight = read(mx.dequantize(codes, scales, None, group_size, bits, mode, dtype=mx.float32))
    if mode == "nvfp4":
        scale = read(scales).view(dtype_named("float8_e4m3fn"))
    else:
        scale = np.exp2(read(scales).astype(np.float32) - 127)
    return weight, Grid(_FLOAT_CODES[mode], scale, name=mode)


def _as_stored(*parts: Any) -> list[Array]:
    """In the type that they were rounded to, which a later cast to float32 does not undo."""
    arrays = list(map(read, parts))
    for dtype in ("bfloat16", "float16"):
        if all(survives(array, dtype) for array in arrays):
            return [array.astype(dtype_named(dtype)) for array in arrays]
    return arrays


def _transposed(weight: Array, grid: Grid) -> tuple[Array, Grid]:
    offset = None if grid.offset is None else np.asarray(grid.offset).mT
    return weight.mT, replace(grid, scale=np.asarray(grid.scale).mT, offset=offset)


def _matmul(
    out: Any,
    x: Any,
    codes: Any,
    scales: Any,
    biases: Any = None,
    transpose: bool = True,
    group_size: int | None = None,
    bits: int | None = None,
    mode: str = "affine",
) -> Described:
    weight, grid = _unpacked(codes, scales, biases, group_size, bits, mode)
    if not transpose:
        weight, grid = _transposed(weight, grid)
    if weight.ndim == 2:
        return Quantisation({"weight": grid}).on(Op("dense", {}, {"weight": weight})), [x]
    op = Op("einsum", {"equation": "...ij,...kj->...ik"})
    return Quantisation({"1": grid}).on(op), [x, weight]


def _gathered_matmul(
    out: Any,
    x: Any,
    codes: Any,
    scales: Any,
    biases: Any = None,
    lhs_indices: Any = None,
    rhs_indices: Any = None,
    transpose: bool = True,
    group_size: int | None = None,
    bits: int | None = None,
    mode: str = "affine",
    global_scale: Any = None,
    sorted_indices: bool = False,
) -> Described:
    if rhs_indices is None or lhs_indices is not None or global_scale is not None:
        return _undescribed(out, x, lhs_indices, rhs_indices)
    weight, grid = _unpacked(codes, scales, biases, group_size, bits, mode)
    if transpose:
        weight, grid = _transposed(weight, grid)
    return Quantisation({"1": grid}).on(Op("gathered_matmul")), [x, weight, rhs_indices]


def _undescribed(out: Any, *args: Any, **kwargs: Any) -> Described:
    inputs = [x for x in (*args, *kwargs.values()) if isinstance(x, mx.array)]
    return Quantisation().on(Op("opaque", {"type": "quantised product"})), inputs


def _layer(kind: str) -> Describer:
    def described(layer: Any, out: Any, x: Any) -> Described:
        parts = layer.weight, layer.scales, layer.get("biases")
        weight, grid = _unpacked(*parts, layer.group_size, layer.bits, layer.mode)
        op = Op(kind).with_weights(weight=weight, bias=layer.get("bias"))
        return Quantisation({"weight": grid}).on(op), [x]

    return described


FUNCTIONS: dict[str, Describer] = {
    "gather_qmm": _gathered_matmul,
    "quantized_matmul": _matmul,
    **dict.fromkeys(("gather_qqmm", "qqmm"), lambda out, x, *_, **__: _undescribed(out, x)),
}
LAYERS: dict[type, Describer] = {
    nn.QuantizedEmbedding: _layer("embedding"),
    nn.QuantizedLinear: _layer("dense"),
}
