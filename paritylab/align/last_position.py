"""Compare a language model that returns only its last position's logits with one that returns all."""

import math
from dataclasses import replace

import numpy as np

from paritylab.graph import Call, Op, Trace, Value
from paritylab.ops.kinds import LINEAR


def returns_only_last(short: Trace, full: Trace) -> bool:
    """Whether the first outputs are logits for one position, and for each token of the input."""
    if not all(trace.wired and trace.of_kind("output") for trace in (short, full)):
        return False
    ours, theirs = _logits(short).shape, _logits(full).shape
    if len(theirs) != 3 or theirs[1] == 1:
        return False
    batch, length, vocabulary = theirs
    inputs = (full.values[call.outputs[0]].shape for call in full.of_kind("input"))
    tables = (c.op.weights.get("weight") for t in (short, full) for c in t.of_kind("embedding"))
    return (
        ours in ((batch, vocabulary), (batch, 1, vocabulary))
        and (batch, length) in inputs
        and any(table is not None and table.shape[0] == vocabulary for table in tables)
    )


def cut_to_last(full: Trace, short: Trace) -> Trace:
    """`full` as if it too kept only the last position: before its head, if `short` does."""
    batch, length, _ = _logits(full).shape
    output = full.of_kind("output")[0]
    head, short_head = _head(full), _head(short)
    start = output
    if head and short_head and short.values[short_head.outputs[0]].size == _logits(short).size:
        start = head

    def last(value: Value) -> Value:
        """The batch and the positions may share an axis."""
        shape = (batch, *(1,) * (len(value.shape) - 2), value.shape[-1])
        data = np.asarray(value.data).reshape(batch, length, -1)[:, -1].reshape(shape)
        return replace(value, shape=shape, data=data)

    source = start.inputs[0]
    key = f"{source}[last]"
    values = {**full.values, key: last(full.values[source])}
    calls, cut = [], {key}
    for call in full.calls:
        if call is start:
            picks = (None, None, None), (-1, None, None)
            shared = len(full.values[source].shape) == 2
            op = Op("slice", {"index": ((length - 1, None, length),) if shared else picks})
            calls.append(Call(key, call.layer, op, (source,), (key,), call.parent, call.source))
            call = replace(call, inputs=(key, *call.inputs[1:]))
        if not cut.isdisjoint(call.inputs):
            by_token = [
                k for k in call.outputs if math.prod(values[k].shape[:-1]) == batch * length
            ]
            values |= {k: last(values[k]) for k in by_token}
            cut.update(by_token)
            if by_token and call.op.kind == "reshape":
                call = replace(call, op=call.op.with_settings(shape=values[by_token[0]].shape))
        calls.append(call)
    return replace(full, calls=tuple(calls), values=values)


def _logits(trace: Trace) -> Value:
    return trace.values[trace.of_kind("output")[0].outputs[0]]


def _head(trace: Trace) -> Call | None:
    """The last linear layer, if it is the one that makes the logits."""
    last = next((call for call in reversed(trace.calls) if call.op.kind in LINEAR), None)
    makes_logits = last and trace.values[last.outputs[0]].shape[-1] == _logits(trace).shape[-1]
    return last if makes_logits else None
