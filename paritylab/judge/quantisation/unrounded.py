"""Run a quantised side without its rounding, as the float port that it stands for."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from paritylab.core.arrays import Array, is_float
from paritylab.core.store import Store
from paritylab.graph import Call, Trace, Value
from paritylab.ops import evaluate
from paritylab.sides.base import Feed, Side
from paritylab.sides.hosts import Host, Run
from paritylab.tape import Tape, Visit
from paritylab.traces.side import RecordedSide

Replacements = Mapping[str, Call]
"""By name, the calls to compute in NumPy in place of the side's own."""
T = TypeVar("T")
Patch = Callable[[Side, T], dict[str, Any]]
"""Gives the attributes to set on a side for a while."""


@contextmanager
def replaced(run: Run, calls: Replacements, reruns: bool = True) -> Iterator[Run]:
    """The run made again with these calls replaced. Until the block ends, all its runs are.

    Without `reruns`, the side is not needed again, and may have been closed already.
    """
    host = run.host
    if not calls:
        yield run
    elif reruns and host.profile.live:
        with _patched(host, _live_patch, calls):
            yield replace(run, trace=host.record(run.feed).result())
    else:
        trace = _replayed(run, calls)
        with _patched(host, _recording_patch, trace) if reruns else nullcontext():
            yield replace(run, trace=trace)


@contextmanager
def _patched(host: Host, patch: Patch[T], given: T) -> Iterator[None]:
    host.submit(_apply, patch, given).result()
    try:
        yield
    finally:
        if host.alive:
            host.submit(_undo).result()


def _apply(side: Side, patch: Patch[T], given: T) -> None:
    """The side itself is changed, since a wrapper would hide its type from the adapters' parts."""
    changes = patch(side, given)
    before = {name: vars(side).get(name) for name in (*changes, "_unpatched")}
    vars(side).update(changes, _unpatched=before)


def _undo(side: Side) -> None:
    for name, value in vars(side).pop("_unpatched").items():
        vars(side).pop(name, None)
        if value is not None:
            vars(side)[name] = value


def _live_patch(side: Side, calls: Replacements) -> dict[str, Any]:
    run = partial(_run_replaced, side.run, calls)
    return {"run": run, "run_unobserved": run}


def _recording_patch(side: Side, trace: Trace) -> dict[str, Any]:
    return {"trace": trace}


def _run_replaced(
    run: Callable[[Feed, Tape], None], calls: Replacements, feed: Feed, tape: Tape
) -> None:
    tape.visit = replacing(calls, tape.visit)
    run(feed, tape)
    tape.calls[:] = _with_ops(tape.calls, calls)


def _with_ops(calls: Iterable[Call], replacements: Replacements) -> list[Call]:
    return [
        replace(call, op=new.op, fingerprint=new.fingerprint)
        if (new := replacements.get(call.name))
        else call
        for call in calls
    ]


def _replayed(run: Run, calls: Replacements) -> Trace:
    trace = replace(run.trace, calls=tuple(_with_ops(run.trace.calls, calls)))
    values: dict[str, Value] = {}
    with Store(run.host.folder) as store:

        def keep(key: str, array: Array) -> None:
            values[key] = replace(trace.values[key], data=store.put(array))

        RecordedSide(trace, run.feed).rerun(run.feed, replacing(calls, keep))
    return replace(trace, values=values)


def replacing(calls: Replacements, visit: Visit) -> Visit:
    """A visit that sees, and by default goes on with, what these calls give in NumPy."""
    makers = {key: call for call in calls.values() for key in call.outputs}
    last_reader = {key: call.outputs[-1] for call in calls.values() for key in call.inputs}
    kept: dict[str, Array] = {}

    def visit_replaced(key: str, seen: Array) -> Array | None:
        made = shown = None
        if (call := makers.get(key)) and kept.keys() >= set(call.inputs):
            results = evaluate(call.op, [kept[each] for each in call.inputs], np.float32)
            made = results[call.outputs.index(key)]
            shown = np.asarray(made, seen.dtype, order="C")
            for each in (each for each in call.inputs if last_reader[each] == key):
                kept.pop(each, None)
        substitute = visit(key, seen if shown is None else shown)
        if key in last_reader:  # in float32, where a narrower type would round it again
            value = next(each for each in (substitute, made, seen) if each is not None)
            kept[key] = np.array(value, np.float32 if is_float(value.dtype) else None)
        return shown if substitute is None else substitute

    return visit_replaced
