"""A step that one side has and the other lacks: a skip connection, a factor or a whole layer."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from paritylab.arrays import is_float
from paritylab.diagnose import steps
from paritylab.diagnose.case import Case, Guess, Step
from paritylab.diagnose.fitting import EVIDENCE, fit, lines, number, rows, tidy, widespread
from paritylab.diagnose.steps import NOTHING, PRODUCTS, inserted, maker, starts
from paritylab.graph import LEARNED, Call, Op
from paritylab.ops import computable, evaluate

_EARLIER = 12  # values of the same shape that a skip connection may start from
_ADD = Op("arithmetic", {"function": "add"})


def _is_shown(case: Case) -> bool:
    """Whether all that they do in this step can be read."""
    return case.isolation.plan.theirs.wired and all(computable(c.op) for c in case.their_step)


def _is_join(call: Call) -> bool:
    return call.op.settings.get("function") == "add" and len(call.inputs) > 1


def _adds_constant(case: Case, call: Call) -> bool:
    makers = (maker(case.trace, key) for key in call.inputs)
    made_up = any(not each.inputs and each.op.kind != "input" for each in makers)
    return made_up or len({case.shape(key) for key in call.inputs}) > 1


def _could_be_skip(case: Case, key: str) -> bool:
    """An earlier value, at most projected or pooled: no constant, and no term made on the spot."""
    lineage = steps.leading_to(case.step, key)
    fitting = (*LEARNED, "input", "pool", "adaptive_pool", "pad", "resize")
    plain = all(call.op.only_moves or call.op.kind in fitting for call in lineage)
    return plain and bool(case.value(key).any())


def _earlier(case: Case, key: str) -> list[str]:
    """Values made before `key` that could be added to it, the latest first."""
    trace, shape = case.trace, case.shape(key)
    end = trace.position[trace.producer[key].name]
    keys = {*case.paired, *(k for call in case.observed for k in call.outputs)} - {key, case.key}
    places = {
        k: trace.position[trace.producer[k].name] for k in keys if trace.values[k].shape == shape
    }
    found = sorted((k for k in places if places[k] < end), key=lambda k: (-places[k], k))
    return [k for k in found[:_EARLIER] if is_float(trace.values[k].dtype)]


def _adds(case: Case, key: str | None) -> tuple[str, str]:
    if key is None:
        return "none", "has no skip connection here"
    layer = maker(case.trace, key).layer
    return layer, f"adds the output of '{layer}'"


def _skip(
    case: Case, call: Call, step: Step, ours: str | None, theirs: str | None, visible: bool
) -> Guess:
    values, clauses = zip(_adds(case, ours), _adds(case, theirs))
    ops = _ADD if ours else NOTHING, _ADD if theirs else NOTHING
    return Guess("residual", call, step, values, clauses, visible, ops)


def residual(case: Case) -> Iterator[Guess]:
    joins = [c for c in case.calls("arithmetic") if _is_join(c) and not _adds_constant(case, c)]
    shown, their_joins = _is_shown(case), sum(map(_is_join, case.their_step))
    for call in joins:
        for index, skip in enumerate(call.inputs):
            rest = call.inputs[:index] + call.inputs[index + 1 :]
            if not _could_be_skip(case, skip):
                continue
            step = steps.changed(case.step, call, call.op, rest)
            yield _skip(case, call, step, skip, None, shown and their_joins < len(joins))
        for index, skip in enumerate(call.inputs if case.guessing else ()):
            for other in (k for k in _earlier(case, call.outputs[0]) if k != skip):
                inputs = (*call.inputs[:index], other, *call.inputs[index + 1 :])
                step = steps.changed(case.step, call, call.op, inputs)
                yield _skip(case, call, step, skip, other, False)
    if not case.guessing or shown or case.ours.shape != case.theirs.shape:
        return
    light = not any(call.op.kind in LEARNED for call in case.step)
    for key in dict.fromkeys([case.key, *starts(case.step)[:1]]):
        for other in _earlier(case, key)[: None if light or key == case.key else 4]:
            step = inserted(case.step, key, _ADD, other)
            yield _skip(case, maker(case.trace, key), step, None, other, False)


def times(factor: float) -> Op:
    return Op("arithmetic", {"function": "mul"}, {"operand": np.array(factor)})


def _factor(op: Op) -> float | None:
    """What an op multiplies by, if that is all it does."""
    operand, function = op.weights.get("operand"), op.settings.get("function")
    if op.kind != "arithmetic" or operand is None or math.prod(operand.shape) != 1:
        return None
    value = float(np.asarray(operand).item())
    divides = function == "div" and not op.settings.get("reverse") and value
    return (
        tidy(value if function == "mul" else 1 / value, 0.0)[0]
        if function == "mul" or divides
        else None
    )


def _scaled(call: Call, step: Step, ours: float, theirs: float, **marks: bool) -> Guess:
    first, second = (
        f"multiplies by {number(f)}" if f != 1 else "applies no factor" for f in (ours, theirs)
    )
    fixes = (
        f"Multiply B's result here by {number(a / b)}." for a, b in ((theirs, ours), (ours, theirs))
    )
    return Guess(
        "scale", call, step, (ours, theirs), (first, second), ops=(times(ours), times(theirs)),
        fix=(next(fixes), next(fixes)), **marks,
    )  # fmt: skip


def scale(case: Case) -> Iterator[Guess]:
    ours = [(call, f) for call in case.calls("arithmetic") if (f := _factor(call.op))]
    theirs = [f for call in case.their_step if (f := _factor(call.op))]
    for call, factor in ours:
        for other in theirs if len(theirs) >= len(ours) else [1.0] * _is_shown(case):
            if other != factor:
                yield _scaled(call, case.changed(call, times(other)), factor, other, visible=True)
    if not case.guessing:
        return
    for call, factor in ours:
        for value, loose in fit(case, partial(_as_factor, case, call), factor, 2 * factor):
            if value:
                yield _scaled(call, case.changed(call, times(value)), factor, value, loose=loose)
    inner = (call.outputs[0] for call in case.calls(*LEARNED))
    unseen = [] if _is_shown(case) else [*starts(case.step)[:2], *inner]
    for key in dict.fromkeys([case.key, *unseen]):
        build = partial(_with_factor, case, key)
        for value, loose in fit(case, build, 1.0, 1.1) if is_float(case.value(key).dtype) else ():
            if value:
                yield _scaled(maker(case.trace, key), build(value), 1.0, value, loose=loose)


def _as_factor(case: Case, call: Call, factor: float) -> Step:
    return case.changed(call, times(factor))


def _with_factor(case: Case, key: str, factor: float) -> Step:
    return inserted(case.step, key, times(factor))


def _layer_name(op: Op) -> str | None:
    """What to call an op that counts as a layer. Stray arithmetic does not."""
    if op.kind == "norm":
        return f"{op.settings['form']} norm"
    if op.kind == "softmax":
        return "log-softmax" if op.settings.get("log") else "softmax"
    if op.kind in (*PRODUCTS, "pool", "adaptive_pool", "resize", "rnn"):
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
        visible = _is_shown(case)
        if case.partner(call) and call.op.kind not in ("arithmetic", "opaque"):
            continue
        if call.op.kind == "arithmetic" and not _stands_alone(case, call):
            continue
        if name and (visible or case.guessing):
            step = steps.changed(case.step, call, NOTHING, call.inputs[:1])
            yield Guess(
                "missing-layer", call, step, (name, "none"), (_has(name), _has(None)), visible
            )
    if not case.guessing or _is_shown(case) or not is_float(case.ours.dtype) or not case.ours.ndim:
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
