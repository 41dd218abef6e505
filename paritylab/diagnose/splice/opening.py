"""Spell out a fused op in primitives, so that its inner values can be matched with the other side's."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from paritylab.core.arrays import Array
from paritylab.diagnose.splice.programs import Program
from paritylab.graph import Call, Op
from paritylab.ops import computable, evaluate


class _Writer:
    """Collects the primitives of one call, which all keep its layer and line."""

    def __init__(self, program: Program, call: Call) -> None:
        self.program, self.call = program, call
        self.calls: list[Call] = []

    def add(self, kind: str, *inputs: str, weights: Any = None, **settings: Any) -> str:
        key, op = f"{self.call.name} {len(self.calls)}", Op(kind, settings, weights or {})
        call = replace(self.call, name=key, op=op, inputs=inputs, outputs=(key,), origins={})
        self.calls.append(call)
        self.program.values[key] = evaluate(op, [*map(self.program.value, inputs)], np.float32)[0]
        return key

    def arithmetic(self, function: str, x: str, y: str | float | Array) -> str:
        if isinstance(y, str):
            return self.add("arithmetic", x, y, function=function)
        if np.ndim(y):
            return self.arithmetic(function, x, self.table(y))
        return self.add("arithmetic", x, weights={"operand": np.asarray(y)}, function=function)

    def table(self, values: Any) -> str:
        return self.add("table", weights={"fixed0": np.asarray(values)})

    def shape(self, key: str) -> tuple[int, ...]:
        return self.program.value(key).shape


def _attention(w: _Writer, op: Op) -> None:
    query, key, value, *masks = w.call.inputs
    rank = len(w.shape(query))
    if rank > 2 and (copies := w.shape(query)[-3] // w.shape(key)[-3]) > 1:
        counts = {"fixed1": np.array(copies)}
        key, value = (w.add("repeat", x, weights=counts, axis=rank - 3) for x in (key, value))
    key = w.add("transpose", key, order=(*range(rank - 2), rank - 1, rank - 2))
    scores = w.arithmetic("mul", w.add("matmul", query, key), op.settings["scale"])
    if op.settings.get("causal"):
        masks.append(w.table(np.tri(*w.shape(scores)[-2:], dtype=bool)))
    for mask in masks:
        if w.program.value(mask).dtype == bool:
            scores = w.add("where", mask, scores, weights={"fixed2": np.array(-1e30)})
        else:
            scores = w.arithmetic("add", scores, mask)
    w.add("matmul", w.add("softmax", scores, axes=(rank - 1,)), value)


def _norm(w: _Writer, op: Op) -> None:
    (x,), settings = w.call.inputs, op.settings
    shape = w.shape(x)
    axes = tuple(axis % len(shape) for axis in settings["axes"])
    along = [n if axis in axes else 1 for axis, n in enumerate(shape)]

    def mean(key: str) -> str:
        return w.add("reduce", key, function="mean", axes=axes, keepdims=True)

    if settings["form"] == "layer":
        x = w.arithmetic("sub", x, mean(x))
    variance = w.arithmetic("add", mean(w.add("activation", x, function="square")), settings["eps"])
    x = w.arithmetic("mul", x, w.add("activation", variance, function="rsqrt"))
    if "weight" in op.weights:
        weight = np.asarray(op.weights["weight"], np.float32) + settings.get("weight_offset", 0)
        x = w.arithmetic("mul", x, weight.reshape(along))
    if "bias" in op.weights:
        w.arithmetic("add", x, np.asarray(op.weights["bias"]).reshape(along))


def _rope(w: _Writer, op: Op) -> None:
    (x, *periods), settings = w.call.inputs, op.settings
    *_, length, width = shape = w.shape(x)
    dims, last = settings["dims"], len(shape) - 1
    if periods:
        frequencies = w.add("elementwise", *periods, function="reciprocal")
    else:
        frequencies = w.table(settings["base"] ** -(np.arange(0, dims, 2) / dims))
    if (scale := settings.get("scale", 1.0)) != 1:
        frequencies = w.arithmetic("mul", frequencies, scale)
    positions = w.table(np.arange(length, dtype=np.float32)[:, None] + settings.get("offset", 0))
    halves = w.arithmetic("mul", positions, frequencies)
    features = np.arange(dims)
    if settings["interleaved"]:
        angles = w.add("repeat", halves, weights={"fixed1": np.array(2)}, axis=1)
        partners, signs = features ^ 1, np.where(features % 2, 1, -1)
    else:
        angles = w.add("concat", halves, halves, axis=1)
        partners, signs = np.roll(features, dims // 2), np.where(features < dims // 2, -1, 1)
    rest = []
    if dims < width:
        every = [(None, None, None)] * last
        x, *rest = (
            w.add("slice", x, index=(*every, (*s, None))) for s in ((0, dims), (dims, None))
        )
    swapped = w.add("index", x, weights={"fixed1": partners}, index=("...", "positions"))
    turned = w.arithmetic("mul", swapped, signs.astype(np.float32))
    cos, sin = (w.add("activation", angles, function=name) for name in ("cos", "sin"))
    y = w.arithmetic("add", w.arithmetic("mul", x, cos), w.arithmetic("mul", turned, sin))
    if rest:
        w.add("concat", y, *rest, axis=last)


_OPENERS: dict[str, Callable[[_Writer, Op], None]] = {
    "attention": _attention,
    "norm": _norm,
    "rope": _rope,
}


def _can_open(op: Op) -> bool:
    settings = op.settings
    if op.kind == "norm":
        unusual = settings.get("unbiased") or settings.get("eps_outside")
        return settings["form"] in ("layer", "rms") and not unusual and computable(op)
    is_plain = not op.weights and not np.ndim(settings.get("offset", 0))
    return op.kind in _OPENERS and computable(op) and is_plain


def _primitives(program: Program, call: Call) -> list[Call]:
    writer = _Writer(program, call)
    try:
        _OPENERS[call.op.kind](writer, call.op)
    except ValueError:  # a faulty port may give it shapes that only its own kernel puts up with
        return [call]
    return [*writer.calls[:-1], replace(writer.calls[-1], outputs=call.outputs)]


def opened(program: Program, other: Program) -> Program:
    """With the kinds opened that the `other` side does not fuse as often.

    Their tables must be values already. Two fused ops of one kind are better compared by their settings.
    """
    ours, theirs = (Counter(call.op.kind for call in each.calls) for each in (program, other))
    calls: list[Call] = []
    for call in program.calls:
        is_due = _can_open(call.op) and ours[call.op.kind] != theirs[call.op.kind]
        calls += _primitives(program, call) if is_due else [call]
    return replace(program, calls=tuple(calls))


def unopened(program: Program, call: Call) -> Call:
    """The recorded call that a primitive is part of, or the call as it was recorded."""
    names = program.trace.position
    name = call.name if call.name in names else call.name.rpartition(" ")[0]
    return program.trace.calls[names[name]] if name in names else call
