"""How many terms one result of an op adds up, which sets how much it may round."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from paritylab.core.arrays import Shape
from paritylab.ops.roles import in_order

_MOST_UNSEEN = 1 << 13  # terms of a sum that can only be guessed from a weight's shape


class Sizes(NamedTuple):
    """One call of an op, without its numbers."""

    settings: Mapping[str, Any]
    weights: Mapping[str, Shape]
    inputs: Sequence[Shape]
    result: Shape


def by_sizes(call: Sizes) -> float:
    """From how much the input shrinks, or from the longer side of a weight matrix."""
    matrices = (shape for shape in call.weights.values() if len(shape) > 1)
    fan = max((math.prod(shape) / max(min(shape), 1) for shape in matrices), default=1)
    shrinking = math.prod(call.inputs[0]) / max(math.prod(call.result), 1)
    return max(shrinking, min(fan, _MOST_UNSEEN))


def along_axes(call: Sizes) -> float:
    """Kernels add a row in at least four lanes."""
    return math.prod(call.inputs[0][axis] for axis in call.settings["axes"]) / 4


def norm(call: Sizes) -> float:
    settings, shape = call.settings, call.inputs[0]
    if settings["form"] in ("layer", "rms"):
        return along_axes(call)
    grouped = settings["form"] == "group"
    channels = settings.get("groups", 1) if grouped else shape[settings["axes"][0]]
    apart = channels * (1 if settings["form"] == "batch" else shape[0])
    return 1 if settings.get("running") else float(math.prod(shape) / max(apart, 1))


def window(call: Sizes) -> float:
    return float(math.prod(call.settings["window"]))


def matmul(call: Sizes) -> float:
    return sum(call.inputs[-1][-2:-1])


def attention(call: Sizes) -> float:
    return matmul(call) + call.inputs[0][-1]


def recurrent(call: Sizes) -> float:
    return sum(call.weights[role][-1] for role in ("weight", "recurrent") if role in call.weights)


def contraction(call: Sizes) -> float:
    """Of an einsum: the sizes of the letters that its result lacks."""
    terms, _, kept = call.settings["equation"].partition("->")
    shapes = in_order(call.inputs, call.weights)
    sizes: dict[str, int] = {}
    for term, shape in zip(terms.split(","), shapes):
        first, _, last = term.partition("...")
        sizes |= dict(zip(first, shape)) | dict(zip(last[::-1], shape[::-1]))
    return math.prod(size for letter, size in sizes.items() if letter not in kept)


def longest_axis(call: Sizes) -> float:
    """A bound for an op that adds along one axis of some input."""
    return max(max(shape, default=1) for shape in (*call.inputs, *call.weights.values()))


def longest_row(call: Sizes) -> float:
    """A bound for a layer whose weights are inputs, and have one row for each result."""
    return max(math.prod(shape[1:]) for shape in (*call.inputs[1:], *call.weights.values(), ()))


def image_size(call: Sizes) -> float:
    """As `sample_positions`, for an op that is told where to sample."""
    return 0.5 * max(in_order(call.inputs, call.weights)[0][2:]) if call.inputs else 0


def last_angle(call: Sizes) -> float:
    """A rotation's angle is rounded in the tensor's own precision, and grows with the position."""
    return float(call.result[-2] + np.max(call.settings.get("offset", 0))) if call.result else 0


def fan_in(call: Sizes, output_axis: int = 0) -> float:
    """`output_axis` is the weight's axis of output features."""
    if "weight" not in call.weights:
        return by_sizes(call)
    weight = call.weights["weight"]
    return math.prod(weight) / max(weight[output_axis], 1)


def sample_positions(call: Sizes) -> float:
    """Resizing computes where to sample in the tensor's own precision, so the error grows with size."""
    shape = call.inputs[0]
    sizes = shape[1:-1] if call.settings.get("channels_last") else shape[2:]
    return 0.5 * int(max(*call.settings["size"], *sizes))
