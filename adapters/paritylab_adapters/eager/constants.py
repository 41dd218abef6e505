"""Sort a described call's tensors: constants become the op's weights, and values its inputs."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from paritylab.core.arrays import Array, Shape, is_float, sample
from paritylab.graph import Op
from paritylab.ops.kinds import GENERIC


@dataclass(frozen=True)
class Transposed:
    """A matrix that an op holds the other way round."""

    tensor: Any

    @property
    def shape(self) -> Shape:
        return tuple(self.tensor.shape)[::-1]


def among(tensor: Any, tensors: Iterable[Any]) -> bool:
    return any(tensor is other for other in tensors)


def looks_learned(array: Array) -> bool:
    """Masks, indices and fill values do not."""
    if not is_float(array.dtype) or array.size < 2:
        return False
    return bool((sample(array) != array.flat[0]).any() or (array != array.flat[0]).any())


def values_as_inputs(
    op: Op, inputs: Sequence[Any], values: Sequence[Any]
) -> tuple[Op, Sequence[Any]]:
    """A layer that was given one of these `values` as a weight takes its weights as inputs."""
    if op.kind == "opaque" or not any(among(weight, values) for weight in op.weights.values()):
        return op, inputs
    if op.kind == "embedding":
        return Op("index", {"index": ("positions",)}), [op.weights["weight"], *inputs]
    settings = {"layer": op.kind, "roles": tuple(op.weights), "of": dict(op.settings)}
    return Op("computed", settings), [*inputs, *op.weights.values()]


def constants_as_weights(
    op: Op, inputs: Sequence[Any], is_constant: Callable[[Any], bool]
) -> tuple[Op, Sequence[Any]]:
    """A constant that a function takes like any other tensor is one of the op's weights."""
    fixed = list(map(is_constant, inputs))
    if op.kind in GENERIC - {"opaque"}:
        held = {str(place): x for place, x in enumerate(inputs) if fixed[place]}
        return op.with_weights(**held), [x for place, x in enumerate(inputs) if not fixed[place]]
    if op.kind == "arithmetic" and any(fixed) and len(inputs) == 2:
        operand = inputs[not fixed[0]]
        return op.with_settings(reverse=fixed[0]).with_weights(operand=operand), [inputs[fixed[0]]]
    if op.kind == "matmul" and fixed[1] and inputs[1].ndim == 2:
        weight: Any = Transposed(inputs[1])
        return Op("dense", {}, {"weight": weight}), inputs[:1]
    if op.kind == "attention" and fixed[3:] == [True]:
        return op.with_weights(mask=inputs[3]), inputs[:3]
    return op, inputs
