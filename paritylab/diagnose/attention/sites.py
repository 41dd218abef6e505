"""Find what may be an attention in a trace: dense layers that feed another through other code.

Names and op kinds say little when that code is hidden, so this only proposes. A site counts once a
form reproduces its context.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from paritylab.align.nodes import origin
from paritylab.core.arrays import Array
from paritylab.graph import Call, Trace, weight_size
from paritylab.ops.kinds import LEARNED
from paritylab.replay.steps import downstream

_DEEPEST_HEAD = 512
_MAY_ATTEND = ("attention", "matmul", "opaque", "softmax")


@dataclass(frozen=True)
class Layout:
    batch: int
    sequence_first: bool

    def read(self, array: Array, width: int) -> Array:
        """As [batch, positions, features]."""
        if self.sequence_first:
            return array.reshape(-1, self.batch, width).swapaxes(0, 1)
        return array.reshape(self.batch, -1, width)

    def write(self, array: Array, shape: Sequence[int]) -> Array:
        return (array.swapaxes(0, 1) if self.sequence_first else array).reshape(shape)


@dataclass(frozen=True)
class Site:
    projections: tuple[Call, ...]  # Q, K and V; or Q and KV; or one for all
    entries: tuple[str, ...]  # their results; then the queries and keys after any norm of their own
    output: Call  # the projection that takes the context
    context: str
    inside: frozenset[str]  # values on the way, with the position tables and masks that they use

    @property
    def width(self) -> int:
        return self.output.op.weights["weight"].shape[1]

    def layouts(self, trace: Trace) -> list[Layout]:
        first = self.projections[0]
        shape = trace.values[first.outputs[0]].shape
        rows = shape[: -len(first.op.settings.get("out_shape") or [0])]
        if len(rows) > 1:
            found = [Layout(rows[0], False), Layout(rows[1], True)]
        else:
            inputs = [trace.values[call.outputs[0]].shape for call in trace.of_kind("input")]
            batches = [*(size for shape in inputs for size in shape[:2]), 1]
            found = [Layout(size, flip) for size in batches for flip in (False, True)]
        total = np.prod(rows)
        return [
            layout
            for layout in dict.fromkeys(found)
            if total % layout.batch == 0 and not (layout.sequence_first and layout.batch == 1)
        ]

    def parts(self, value: Callable[[str], Array], layout: Layout) -> tuple[Array, ...]:
        """The three parts, in the order in which they were computed."""
        raw = [np.asarray(value(key), np.float64) for key in self.entries]
        parts = [layout.read(x, _width(call)) for x, call in zip(raw, self.projections)]
        if len(parts) == 1:
            parts = np.split(parts[0], [self.width], -1)
        if len(parts) == 2:
            parts[1:] = np.split(parts[1], 2, -1)
        for index, normed in enumerate(raw[len(self.projections) :]):
            heads_first = normed.ndim == 4 and normed.shape[1] != parts[index].shape[1]
            normed = normed.swapaxes(1, 2) if heads_first and not layout.sequence_first else normed
            parts[index] = layout.read(normed, parts[index].shape[-1])
        return tuple(parts)


def find_sites(trace: Trace) -> Iterator[Site]:
    denses = [call for call in trace.of_kind("dense") if _projects(call)]
    projected = {call.outputs[0] for call in denses}
    learned = downstream(trace.calls, {k for c in trace.calls if _learns(c) for k in c.outputs})
    for output in denses:
        context = origin(trace, output.inputs[0])
        if context in projected:
            continue
        calls = trace.segment(context, projected)
        read = {key for call in calls for key in call.inputs}
        reached = [call for call in denses if call.outputs[0] in read]
        width = output.op.weights["weight"].shape[1]
        options = (_by_role(reached[-count:]) for count in (3, 2, 1))
        if not (projections := next((each for each in options if _fits(each, width)), None)):
            continue
        results = tuple(_result(trace, call) for call in projections)
        entries = set(results)
        norms = _norms(trace, calls, downstream(calls, entries))
        before = {k for key in norms for c in trace.segment(key, projected) for k in c.outputs}
        between = downstream(calls, entries) - entries - before
        tables = {k for c in calls if c.op.kind != "input" for k in c.outputs} - learned
        if any(trace.producer[key].op.kind in _MAY_ATTEND for key in between):
            yield Site(
                projections, (*results, *norms), output, context, frozenset(between | tables)
            )


def last_mixing(trace: Trace, key: str) -> Call:
    """The call that last mixed positions on the way to a value: where the attention is written."""
    while (call := trace.producer[key]).op.kind not in _MAY_ATTEND and call.inputs:
        key = call.inputs[0]
    return call


def _projects(dense: Call) -> bool:
    """Not so for a matrix that only exchanges a head's features, as some rotations use."""
    if (weight := dense.op.weights.get("weight")) is None:
        return False
    small = weight.shape[0] == weight.shape[1] <= _DEEPEST_HEAD
    return not (small and np.isin(np.asarray(weight), (-1, 0, 1)).all())


def _result(trace: Trace, dense: Call) -> str:
    """Where a projection's layer ends. A module that only scales it is no part of the attention."""
    key, own = dense.outputs[0], trace.scopes.get(dense.layer)
    ends = own.outputs if own and own.inputs == dense.inputs else ()
    if len(ends) == 1 and trace.values[ends[0]].shape == trace.values[key].shape:
        key = ends[0]
    (call,) = trace.consumers[key] if len(trace.consumers[key]) == 1 else (dense,)
    scope = trace.scopes.get(call.layer)
    is_module = scope is not None and (scope.inputs, scope.outputs) == ((key,), call.outputs)
    return call.outputs[0] if is_module and call.op.kind == "arithmetic" else key


def _learns(call: Call) -> bool:
    return call.op.kind in LEARNED


def _width(call: Call) -> int:
    return call.op.weights["weight"].shape[0]


def _by_role(calls: Sequence[Call]) -> tuple[Call, ...]:
    """The likeliest order. The search for a form corrects it."""
    initials = [call.layer.rpartition(".")[2].lower().lstrip("_w")[:1] for call in calls]
    if sorted(initials) == ["k", "q", "v"]:
        return tuple(calls[initials.index(letter)] for letter in "qkv")
    return tuple(calls)


def _fits(projections: Sequence[Call], context: int) -> bool:
    widths = [_width(call) for call in projections]
    if len(widths) == 3:
        return any(context % width == 0 for width in widths) and len(set(widths)) < 3
    shared, odd = divmod(sum(widths) - context, 2)
    whole_queries = len(widths) == 1 or widths[:1] == [context]
    return whole_queries and shared > 0 and not odd and context % shared == 0


def _norms(trace: Trace, calls: Sequence[Call], between: set[str]) -> tuple[str, ...]:
    """The outputs of exactly two norms, each an op or a module that scales by its own vector."""
    found = [
        call.outputs[0] if call.op.kind == "norm" else trace.scopes[call.layer].outputs[0]
        for call in calls
        if between.intersection(call.outputs)
        and (
            call.op.kind == "norm"
            or (
                call.layer == call.parent
                and weight_size(call) > 1
                and all(len(weight.shape) == 1 for weight in call.op.weights.values())
            )
        )
    ]
    return tuple(dict.fromkeys(found)) if len(set(found)) == 2 else ()
