"""A layer that only one side has."""

import math
from collections.abc import Iterator

import numpy as np

from paritylab.core.arrays import is_float, rows
from paritylab.diagnose.fitting import EVIDENCE, lines, widespread
from paritylab.graph import Call, Op
from paritylab.judge.case import Case, Guess
from paritylab.ops import evaluate
from paritylab.ops.kinds import LEARNED, LINEAR
from paritylab.replay import steps
from paritylab.replay.steps import NOTHING, inserted, maker


def _layer_name(op: Op) -> str | None:
    """What to call an op that counts as a layer. Stray arithmetic does not."""
    if op.kind == "norm":
        return f"{op.settings['form']} norm"
    if op.kind == "normalize":
        return "normalisation to unit length"
    if op.kind == "softmax":
        return "log-softmax" if op.settings.get("log") else "softmax"
    if op.kind in (*LINEAR, "pool", "adaptive_pool", "resize", "rnn"):
        return {"dense": "dense layer", "conv": "convolution"}.get(
            op.kind, op.kind.replace("_", " ")
        )
    learned = [np.asarray(w, np.float64) for w in op.weights.values() if math.prod(w.shape) > 1]
    if op.kind == "opaque" and len(learned) > 1:
        return f"{op.settings.get('type', 'custom')} layer"
    if op.kind == "arithmetic" and learned and op.settings["function"] == "mul":
        return "learned scale" if widespread(learned[0] - 1, 0.0) else None
    if op.kind == "arithmetic" and learned and op.settings["function"] == "add":
        return "added table" if widespread(learned[0], 0.0) else None
    return None


def _stands_alone(case: Case, call: Call) -> bool:
    """Whether arithmetic with a constant may be a layer: a scale for each channel, or a table."""
    if "operand" not in call.op.weights:
        return False
    inside = any(c.layer == call.layer and c.op.kind in LEARNED for c in case.trace.calls)
    shape, axis = call.op.weights["operand"].shape, case.channel_axis(call.outputs[0])
    from_end = axis - len(case.shape(call.outputs[0]))
    channels = shape[from_end] if len(shape) >= -from_end else 1
    is_table = call.op.settings["function"] == "add" and channels > 1
    return not inside and (is_table or channels == math.prod(shape))


def missing_layer(case: Case) -> Iterator[Guess]:
    for call in case.step:
        name = _layer_name(call.op) if call.inputs else None
        visible = case.shown
        if case.partner(call) and call.op.kind not in ("arithmetic", "opaque"):
            continue
        if call.op.kind == "arithmetic" and not _stands_alone(case, call):
            continue
        if name and (visible or case.guessing):
            step = steps.changed(case.step, call, NOTHING, call.inputs[:1])
            yield Guess(
                "missing-layer", call, step, (name, "none"), (_has(name), _has(None)), visible
            )
    if not case.guessing or case.shown or not is_float(case.ours.dtype) or not case.ours.ndim:
        return
    for axis in dict.fromkeys([case.channel_axis(case.key), case.ours.ndim - 1]):
        for log in (False, True):
            yield _extra(case, Op("softmax", {"axes": (axis,), "log": log}))
    yield from _their_norm(case)


def _their_norm(case: Case) -> Iterator[Guess]:
    """A recorded layer that only they have, and that scales and shifts each channel like a norm."""
    only_theirs = any(call.op.kind == "opaque" for call in case.their_step) and all(
        call.op.only_moves for call in case.step
    )
    if not only_theirs or case.ours.shape != case.theirs.shape or case.ours.ndim < 2:
        return
    axes = (case.channel_axis(case.key),)
    count = case.ours.shape[axes[0]]
    still = {"mean": np.zeros(count), "var": np.ones(count)}
    batch = Op("norm", {"form": "batch", "axes": axes, "eps": 0.0, "running": True}, still)
    others = (
        Op("norm", {"form": form, "axes": axes, "eps": eps})
        for form in ("layer", "rms")
        for eps in (1e-5, 1e-6, 1e-3, 1e-12)
    )
    floor = 1e-3 * float(np.std(case.theirs, dtype=np.float64))
    for bare in (batch, *others) if case.ours.size >= 2 * EVIDENCE * count else ():
        gain, offset = lines(rows(evaluate(bare, [case.ours])[0], axes), rows(case.theirs, axes))
        if bare is not batch or (widespread(gain - 1, 1e-3) and widespread(offset, floor)):
            op = bare.with_weights(weight=gain, bias=offset)
            yield _extra(case, op, loose=True)


def _extra(case: Case, op: Op, loose: bool = False) -> Guess:
    name, step = _layer_name(op), inserted(case.step, case.key, op)
    call, clauses = maker(case.trace, case.key), (_has(None), _has(name))
    return Guess(
        "missing-layer", call, step, ("none", name), clauses, ops=(NOTHING, op), loose=loose
    )


def _has(name: str | None) -> str:
    return f"has {'an' if name[0] in 'aeiou' else 'a'} {name} here" if name else "has no such layer"
