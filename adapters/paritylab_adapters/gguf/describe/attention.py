"""Rotary positions, and attention's products and softmax."""

import math

import numpy as np

from paritylab.graph import Op
from paritylab_adapters.gguf.describe.tensor import with_operand
from paritylab_adapters.gguf.nodes import Node
from paritylab_adapters.gguf.permutation import in_halves
from paritylab_adapters.gguf.recorder import Recorder, Value
from paritylab_adapters.gguf.steps import Step
from paritylab_adapters.graph_files import as_written

_NEIGHBOURS, _HALVES = 0, 2  # the modes of ROPE


def rope(run: Recorder, step: Step) -> Value | None:
    x, positions, *factors = step.first.sources
    _, dims, mode, _, _, base, scale, yarn, gain = step.first.unpack("5i4f")
    if mode not in (_NEIGHBOURS, _HALVES) or yarn or gain != 1 or positions.given is None:
        return None
    by_head = run.transpose(run.read(x, 3), 1, 0, 2)
    settings = {
        "dims": dims,
        "interleaved": mode == _NEIGHBOURS and not by_head.head,
        "base": as_written(base),
        "scale": scale,
        "offset": int(positions.given.flat[0]),
    }
    op = Op("rope", settings)
    if factors:
        periods = base ** (np.arange(0, dims, 2) / dims)
        op = op.with_weights(fixed1=periods * run.weights[factors[0].name].values())
    turned = run.kernel(step, "rope", op, [by_head], x.shape[1:], (1, 0, 2), head=by_head.head)
    return run.transpose(turned, 1, 0, 2)


def product(run: Recorder, step: Step) -> Value | None:
    """Queries times keys, or probabilities times values."""
    matrices, x = step.first.sources
    if x.shape[0] > 1:
        return None
    left = run.read(x, 3)
    right = _cached(run, step) if matrices.is_cache else _swapped(run, run.read(matrices, 3))
    if right is None or right.shape[1] != left.shape[2]:
        return None
    if (count := left.shape[0] // right.shape[0]) > 1:
        right = run.compute("repeat", Op("repeat", {"axis": 1}, {"fixed1": np.array(count)}), right)
    shape = (*left.shape[:2], right.shape[2])
    return run.kernel(step, "matmul", Op("matmul"), [left, right], shape, width=shape[2])


def softmax(run: Recorder, step: Step) -> Value | None:
    x, *masks = step.first.sources
    scale, alibi = step.first.unpack("2f")
    if alibi or len(masks) > 1 or any(mask.given is None for mask in masks):
        return None
    scores = run.read(x)
    if scale != 1:
        scores = run.compute("scale", with_operand("mul", scale), scores)
    if masks and (mask := masks[0].given) is not None:
        used = mask[0, 0, : scores.shape[-2], : scores.shape[-1]]
        scores = run.compute("mask", with_operand("add", used), scores)
    return run.elementwise(step, "softmax", Op("softmax", {"axes": (len(scores.shape),)}), scores)


def _cached(run: Recorder, step: Step) -> Value | None:
    """The keys as [heads, features, positions], or the values as [heads, positions, features].

    llama.cpp pads the positions to a multiple of 256 and masks the padding, which is left out.
    """
    view = step.first.sources[0]
    keys = view.base.name.startswith("cache_k")
    heads, width = view.shape[1], view.shape[3 if keys else 2]
    written = run.written.get(view.base)
    if written is None or math.prod(written.shape) != run.positions * heads * width:
        return None
    new = run.reshape(run.read(_before_views(written)), (run.positions, heads, width))
    seen = run.transpose(new, 1, 0, 2)
    if run.past:
        held = run.worker.ask("value", step.first.index, 0)[:, 0]
        earlier = (held if keys else held.swapaxes(2, 3))[:, :, : run.past]
        earlier = earlier[..., in_halves(width, new.head)]
        seen = run.compute("cache", Op("concat", {"axis": 2}, {"fixed0": earlier}), seen)
    return _swapped(run, seen) if keys else seen


def _swapped(run: Recorder, matrices: Value) -> Value:
    return run.transpose(matrices, 0, 2, 1)


def _before_views(node: Node) -> Node:
    """The tensor that was flattened or transposed to be written to the cache."""
    while node.op in ("RESHAPE", "TRANSPOSE") or (
        node.op == "VIEW"
        and np.array_equal(node.addresses().ravel(), node.sources[0].addresses().ravel())
    ):
        node = node.sources[0]
    return node
