"""Elementwise functions, and the small steps of routing tokens to experts."""

import numpy as np

from paritylab.core.arrays import Array
from paritylab.graph import Op
from paritylab.ops.quantisation import Quantisation, Quantiser
from paritylab_adapters.gguf.recorder import ALL, Recorder, Value
from paritylab_adapters.gguf.steps import Step

ACTIVATIONS = {
    **{name.upper(): name for name in ("abs", "cos", "elu", "exp", "log", "neg", "relu")},
    **{name.upper(): name for name in ("sigmoid", "silu", "sin", "softplus", "sqrt", "tanh")},
    **{"GELU": "gelu_tanh", "GELU_ERF": "gelu", "GELU_QUICK": "gelu_quick", "SQR": "square"},
}
GATES = {
    "GEGLU": "gelu_tanh",
    "GEGLU_ERF": "gelu",
    "GEGLU_QUICK": "gelu_quick",
    "REGLU": "relu",
    "SWIGLU": "silu",
}
_TABULATED = ("gelu_tanh", "gelu_quick")  # looked up in a table of float16 values


def with_operand(function: str, operand: Array | float) -> Op:
    return Op("arithmetic", {"function": function}, {"operand": np.asarray(operand, np.float32)})


def arithmetic(run: Recorder, step: Step) -> Value | None:
    x, other = step.first.sources
    if not other.broadcasts_to(x):
        return None
    rank = max(len(run.read(node).shape) for node in (x, other))
    left, right = run.read(x, rank), run.read(other, rank)
    if right.shape[-1] not in (1, left.shape[-1]):
        return None
    name = step.first.op.lower()
    return run.elementwise(step, name, Op("arithmetic", {"function": name}), left, right)


def activation(run: Recorder, step: Step) -> Value:
    function = ACTIVATIONS[step.first.op]
    op = Op("activation", {"function": function})
    if function in _TABULATED:
        inputs = [[Quantiser("float16"), None]]
        op = Quantisation(inputs=inputs, arithmetic="float16", kernel=step.first.op).on(op)
    return run.elementwise(step, function, op, run.read(step.first.sources[0]))


def gate(run: Recorder, step: Step) -> Value:
    """An activation of one tensor times another, or of one half of a tensor times the other."""
    function, halves = GATES[step.first.op], list(map(run.read, step.first.sources))
    if len(halves) == 1:
        width, before = step.first.shape[-1], [ALL] * len(halves[0].shape)
        _, swapped = step.first.unpack("2i")
        starts = (width, 0) if swapped else (0, width)
        slices = (Op("slice", {"index": (*before, (at, at + width, 1))}) for at in starts)
        halves = [run.compute("half", op, halves[0]) for op in slices]
    activated = run.compute(function, Op("activation", {"function": function}), halves[0])
    op = Op("arithmetic", {"function": "mul"})
    if function in _TABULATED:
        op = Quantisation(arithmetic="float16", kernel=step.first.op).on(op)
    return run.elementwise(step, "mul", op, activated, halves[1])


def scale(run: Recorder, step: Step) -> Value:
    x, (factor, shift) = run.read(step.first.sources[0]), step.first.unpack("2f")
    if not shift:
        return run.elementwise(step, "mul", with_operand("mul", factor), x)
    scaled = run.compute("mul", with_operand("mul", factor), x)
    return run.elementwise(step, "add", with_operand("add", shift), scaled)


def clamp(run: Recorder, step: Step) -> Value:
    low, high = step.first.unpack("2f")
    op = Op("activation", {"function": "clip", "low": low, "high": high})
    return run.elementwise(step, "clamp", op, run.read(step.first.sources[0]))


def copy(run: Recorder, step: Step) -> Value | None:
    node = step.first
    if node.type != node.sources[0].type:
        return None
    x, op = run.read(node.sources[0]), Op("reshape", {"shape": (run.rows, *node.sizes)})
    return run.kernel(step, node.op.lower(), op, [x], node.sizes, head=x.head)


def rows(run: Recorder, step: Step) -> Value | None:
    table, ids = step.first.sources
    if ids.given is not None:  # the positions whose logits are wanted
        every = np.array_equal(ids.given.ravel(), np.arange(table.shape[-2]))
        return copy(run, step) if every else None
    if table.shape[-1] > 1 or ids.shape[:-1] != (1, 1, table.shape[1]):
        return None
    # The scores of each token's chosen experts.
    inputs = [run.reshape(run.read(table), table.shape[1:3]), run.read(ids, 2)]
    chosen = run.kernel(step, "gather", Op("gather", {"axis": -1}), inputs, ids.shape[2:])
    return run.reshape(chosen, step.last.shape[1:])


def sum_rows(run: Recorder, step: Step) -> Value:
    x = run.read(step.first.sources[0])
    op = Op("reduce", {"function": "sum", "axes": (len(x.shape),), "keepdims": True})
    return run.kernel(step, "sum", op, [x])


def argsort(run: Recorder, step: Step) -> Value:
    (descending,) = step.first.unpack("i")
    op = Op("sort", {"axis": -1, "returns": ("indices",), "descending": bool(descending)})
    return run.elementwise(step, "argsort", op, run.read(step.first.sources[0]))
