"""Give a described operator its weights, and say how it rounds."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from paritylab.core.arrays import Array
from paritylab.graph import Op
from paritylab.ops.kinds import LINEAR
from paritylab.ops.quantisation import Grid, Quantisation, Quantiser
from paritylab_adapters.litert.describe import Described, Seen
from paritylab_adapters.litert.graph import Operator, Tensor

_STEPS = 1  # integer kernels round a product, and then its shift
_RANGES = {"RELU": (0, np.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}


def constant(tensor: Tensor) -> Array:
    """Dequantised, or else in the type that the file has."""
    return tensor.grid.dequantise(tensor.stored) if tensor.is_quantised else tensor.stored


def completed(
    described: Described, operator: Operator, seen: Seen, origins: Mapping[Tensor, Tensor]
) -> Op:
    """`origins` has the constant that each DEQUANTIZE of a weight read."""
    tensors = [tensor and origins.get(tensor, tensor) for tensor in operator.inputs]
    weights, grids, halved = {}, {}, False
    for role, place in described.weights.items():
        tensor, order = tensors[place], described.order if role == "weight" else None
        assert tensor
        weights[role] = _laid_out(seen.inputs[place], order)
        if tensor.is_quantised:
            grid = tensor.grid
            offset = None if grid.offset is None else _laid_out(grid.offset, order)
            grids[role] = Grid(grid.codes, _laid_out(grid.scale, order), offset)
        elif tensor.type == "FLOAT16":
            weights[role], halved = weights[role].astype(np.float16), True
    op, output = described.op.with_weights(**weights), _output_quantiser(operator)
    inputs: list[Sequence[Quantiser | None]] = [
        [t.quantiser] if (t := tensors[place]) and t.is_quantised else []
        for place in described.inputs
    ]
    if not (grids or halved or output or any(inputs)):
        return op
    if op.kind in LINEAR and grids and not any(inputs):
        inputs = [_dynamic(op, seen.inputs[described.inputs[0]])]
    return Quantisation(grids, inputs, output, _STEPS, kernel=operator.type).on(op)


def _laid_out(array: object, order: Sequence[int] | None) -> Array:
    array = np.asarray(array)
    return array.transpose(order) if order and array.ndim else array


def _output_quantiser(operator: Operator) -> Quantiser | None:
    """An integer kernel applies its fused activation by using fewer codes."""
    tensor = operator.outputs[0]
    if not tensor.is_quantised:
        return None
    low, high = tensor.encoded(
        np.array(_RANGES.get(operator.activation, (-np.inf, np.inf)))
    ).tolist()
    return replace(tensor.quantiser, codes=(low, high))


def _dynamic(op: Op, x: Array) -> list[Quantiser | None]:
    """Where only the weights are quantised, a kernel may round each row or image as it comes."""
    block = op.weights["weight"].shape[1] if op.kind == "dense" else math.prod(x.shape[1:])
    return [
        Quantiser((-128, 127), dynamic="range", block=block),
        Quantiser((-127, 127), dynamic="peak", block=block),
        None,
    ]
