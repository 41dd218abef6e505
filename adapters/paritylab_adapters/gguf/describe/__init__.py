"""ggml's operations as neutral ops.

A describer records one step and gives its result. It gives None to leave the step opaque.
"""

from collections.abc import Callable
from dataclasses import replace

from paritylab.graph import Op
from paritylab.ops.quantisation import Quantisation
from paritylab_adapters.gguf.describe import attention, layers, tensor
from paritylab_adapters.gguf.recorder import Recorder, Value
from paritylab_adapters.gguf.steps import Step, cache_written_by

Describer = Callable[[Recorder, Step], Value | None]
_ARITHMETIC = ("ADD", "SUB", "MUL", "DIV")
# By the node's op, and the places among its sources of those that are weights.
_DESCRIBERS: dict[tuple[str | int, ...], Describer] = {
    **{(op,): tensor.arithmetic for op in _ARITHMETIC},
    **{(op, 1): layers.arithmetic for op in _ARITHMETIC},
    **{(op,): tensor.activation for op in tensor.ACTIVATIONS},
    **{(op,): tensor.gate for op in tensor.GATES},
    **{(op,): tensor.copy for op in ("CONT", "CPY", "DUP")},
    ("ARGSORT",): tensor.argsort,
    ("CLAMP",): tensor.clamp,
    ("GET_ROWS",): tensor.rows,
    ("GET_ROWS", 0): layers.embedding,
    ("MUL_MAT",): attention.product,
    ("MUL_MAT", 0): layers.dense,
    ("MUL_MAT_ID", 0): layers.experts,
    ("NORM",): layers.norm,
    ("RMS_NORM",): layers.norm,
    ("ROPE",): attention.rope,
    ("ROPE", 2): attention.rope,
    ("SCALE",): tensor.scale,
    ("SOFT_MAX",): attention.softmax,
    ("SUM_ROWS",): tensor.sum_rows,
}


def record(run: Recorder, step: Step) -> Value | None:
    """None for a step that only fills a cache, or casts an input."""
    node = step.first
    if cache := cache_written_by(node):
        run.written[cache] = node.sources[0]
        return None
    if node.op == "CPY" and (given := node.sources[0].given) is not None:
        node.given = given
        return None
    describer = _describer(run, step)
    run.values[step.last] = (describer and describer(run, step)) or _opaque(run, step)
    return run.values[step.last]


def _describer(run: Recorder, step: Step) -> Describer | None:
    node = step.first
    places = [place for place, source in enumerate(node.sources) if source.is_weight]
    if (
        any(node.sources[place].op != "NONE" for place in places)  # a view of a weight
        or any(source.is_cache for source in node.sources[node.op == "MUL_MAT" :])
        or not all(run.weights[name].is_described for name in step.weights.values())
    ):
        return None
    return _DESCRIBERS.get((node.op, *places))


def _opaque(run: Recorder, step: Step) -> Value:
    node = step.first

    def describe() -> Op:
        op = Op("opaque", {"type": node.op}, layers.values(run, step))
        exact = all(run.weights[name].type == "F32" for name in step.weights.values())
        return op if exact else Quantisation(kernel=node.op).on(op)

    # It reads llama.cpp's memory, where a view is no more than the tensor that it views.
    bases = (run.values[source.base] for source in node.sources if source.base in run.values)
    inputs = [replace(value, stale=False) for value in bases]
    head = run.weights[step.weights["weight"]].permuted_head if "weight" in step.weights else 0
    return run.kernel(step, node.op.lower(), describe, inputs, step.last.sizes, head=head)
