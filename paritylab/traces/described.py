"""Rebuild a trace from its description, checking everything that later stages rely on."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from paritylab.core.arrays import Array, Tensor, is_float
from paritylab.core.containers import fits
from paritylab.core.sources import Source
from paritylab.core.store import Stored
from paritylab.graph import Call, Op, Scope, Trace, Value, fingerprint
from paritylab.ops import evaluate, missing
from paritylab.ops.kinds import KINDS
from paritylab.ops.roles import is_learned
from paritylab.sides.base import Feed
from paritylab.sides.layouts import declare_layouts
from paritylab.traces.format import Malformed, Withheld, field, from_plain, items, tensor_named

Tensors = Mapping[str, Stored]
_MISFITS = (ArithmeticError, AttributeError, LookupError, MemoryError, TypeError, ValueError)


def described_trace(
    document: dict[str, Any], tensors: Tensors, framework: str, versions: Mapping[str, str]
) -> Trace:
    entries = field(document, "values", dict, {})
    calls: dict[str, Call] = {}
    values: dict[str, Value] = {}
    for entry in items(document, "calls", dict):
        call = _call(entry, tensors)
        if call.name in calls or not values.keys().isdisjoint(call.outputs):
            raise Malformed(f"the name or an output of the call '{call.name}' is used twice")
        _check_known(call.name, call.inputs, values)
        calls[call.name] = call
        values |= {key: _value(key, entries.get(key, {}), tensors) for key in call.outputs}
    if not values:
        raise Malformed("none of its calls has an output")
    scopes = {scope.name: scope for scope in map(_scope, items(document, "scopes", dict, []))}
    for scope in scopes.values():
        _check_known(scope.name, (*scope.inputs, *scope.outputs), values)
    _check_nesting(scopes)
    unread = {name: str(kind) for name, kind in field(document, "unread", dict, {}).items()}
    trace = Trace(
        framework, tuple(calls.values()), values, scopes, versions=versions, unread=unread
    )
    # paritylab's own settings came from a run. Another writer's are tried, which takes a while.
    for call in trace.calls if "paritylab" not in versions else ():
        _check_runs(call, trace)
    try:
        return declare_layouts(trace)
    except _MISFITS as error:
        raise Malformed(f"a call's settings do not fit its tensors ({error})") from None


def described_feed(document: dict[str, Any], tensors: Tensors, trace: Trace) -> Feed:
    """It holds no arrays if the recording left its input out."""
    if "feed" in document:
        entry = document["feed"]
        args, kwargs = field(entry, "args", list, []), field(entry, "kwargs", dict, {})
        named = {name: from_plain(each, tensors) for name, each in kwargs.items()}
        feed = Feed(from_plain(args, tensors), named)
    else:
        feed = Feed(tuple(np.array(trace.load(call.outputs[0])) for call in trace.of_kind("input")))
    return feed.map(_at_least_single)


def _at_least_single(_: str, array: Array) -> Array:
    """Every framework takes float32, and it holds each narrower float exactly."""
    return array.astype(np.float32) if is_float(array.dtype) and array.itemsize < 4 else array


def _call(entry: dict[str, Any], tensors: Tensors) -> Call:
    name, kind = field(entry, "name", str), field(entry, "kind", str, "opaque")
    inputs, outputs = items(entry, "inputs", str, []), items(entry, "outputs", str, [])
    settings = {key: from_plain(each) for key, each in field(entry, "settings", dict, {}).items()}
    weights = {role: _weight(w, tensors) for role, w in field(entry, "weights", dict, {}).items()}
    if kind not in (*KINDS, "input", "opaque"):  # a later release may know more kinds
        kind, settings = "opaque", {"type": kind}
    if kind in ("input", "output"):
        settings["name"] = str(settings.get("name", ""))
    if withheld := any(isinstance(weight, Withheld) for weight in weights.values()):
        settings["withheld"] = True
    op = Op(kind, settings, weights)
    lacking = [
        *missing(op),
        *(["an output"] if not outputs and kind in ("input", "output") else []),
        *(["an input"] if not inputs and kind == "output" else []),
    ]
    if lacking:
        raise Malformed(f"the {kind} call '{name}' lacks {', '.join(lacking)}")
    checksum = field(entry, "fingerprint", int, 0)
    if not checksum and not withheld:
        checksum = fingerprint(np.asarray(w) for role, w in weights.items() if is_learned(role))
    layer, parent = field(entry, "layer", str, name), field(entry, "parent", str, "")
    guessed = field(entry, "guessed", bool, False)
    source, line = source_in(entry), source_in(entry, "line")
    return Call(name, layer, op, inputs, outputs, parent, source, guessed, checksum, line)


def _weight(entry: Any, tensors: Tensors) -> Tensor:
    if name := field(entry, "tensor", str, ""):
        stored: Stored = tensor_named(tensors, name)
        return stored
    shape = items(entry, "shape", int)
    if not fits(shape) or min(shape, default=0) < 0:
        raise Malformed(f"a weight cannot have the shape {list(shape[:20])}")
    return Withheld(shape)


def _value(key: str, entry: Any, tensors: Tensors) -> Value:
    stored = tensor_named(tensors, field(entry, "tensor", str, key))
    layout = field(entry, "layout", str, "") or None
    if layout and not len(layout) == len(set(layout)) == len(stored.shape):
        raise Malformed(f"the layout of '{key}' needs one letter of its own for each axis")
    return Value(stored.shape, stored.dtype.name, stored, layout=layout)


def _scope(entry: dict[str, Any]) -> Scope:
    return Scope(
        field(entry, "name", str),
        field(entry, "type", str, ""),
        field(entry, "parent", str, ""),
        items(entry, "inputs", str, []),
        items(entry, "outputs", str, []),
        source_in(entry),
    )


def source_in(entry: dict[str, Any], member: str = "source") -> Source | None:
    source = field(entry, member, dict, {})
    return Source(field(source, "file", str), field(source, "line", int)) if source else None


def _check_runs(call: Call, trace: Trace) -> None:
    if call.op.definition.function is None:
        return
    settings = {name: each for name, each in call.op.settings.items() if name != "withheld"}
    misfit = f"the settings of the {call.op.kind} call '{call.name}' do not fit its tensors"
    try:
        inputs = [trace.load(key) for key in call.inputs]
        results = evaluate(replace(call.op, settings=settings), inputs, np.float32)
    except _MISFITS as error:
        raise Malformed(f"{misfit} ({error})") from None
    if [each.shape for each in results] != [trace.values[key].shape for key in call.outputs]:
        raise Malformed(f"{misfit} (they give outputs of other shapes)")


def _check_known(user: str, keys: tuple[str, ...], values: Mapping[str, Value]) -> None:
    for key in keys:
        if key not in values:
            raise Malformed(f"'{user}' uses '{key}', which no earlier call produces")


def _check_nesting(scopes: Mapping[str, Scope], most: int = 256) -> None:
    enclosing = set(scopes)
    for _ in range(most):
        enclosing = {scopes[name].parent for name in enclosing} & scopes.keys()
    if enclosing:
        raise Malformed(f"its scopes contain each other, or nest more than {most} deep")
