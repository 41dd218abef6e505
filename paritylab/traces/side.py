"""A finished run as a side. It is run again with the reference ops, where it has what they need."""

from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from paritylab.core.arrays import Array, dtype_named, is_float, roundoff, survives
from paritylab.core.errors import ParityError, RunError
from paritylab.core.gaps import measure
from paritylab.core.layouts import common_orders
from paritylab.graph import Call, Trace, Value
from paritylab.inputs.feeds import describe
from paritylab.ops import computable, evaluate
from paritylab.sides.base import Feed, InputSpec, Profile, Side, Stop
from paritylab.tape import Tape, Visit

_INPUT_ROUNDOFFS = 16  # two machines' preprocessing of one image may differ by about this much


class Replayed(Side):
    """Its `record` sets `trace`."""

    trace: Trace

    def run(self, feed: Feed, tape: Tape) -> None:
        raise ParityError("A recording cannot be run on its own. Give the model itself.")

    def rerun(self, feed: Feed, visit: Visit) -> None:
        trace = self.trace
        changed: dict[str, Array] = {}
        last_reader = {key: call for call in trace.calls for key in call.inputs}
        try:
            for call in trace.calls:
                results = self._recompute(call, changed)
                for key in call.inputs:
                    if last_reader[key] is call:
                        changed.pop(key, None)
                for key in call.outputs:
                    result = results.get(key)
                    replacement = visit(key, trace.load(key) if result is None else result)
                    result = result if replacement is None else replacement
                    if result is not None and key in last_reader:
                        changed[key] = result
        except Stop:
            pass

    def _recompute(self, call: Call, changed: dict[str, Array]) -> dict[str, Array]:
        """Nothing where the recorded outputs stand: nothing changed, or the call cannot be run."""
        trace = self.trace
        if not computable(call.op) or changed.keys().isdisjoint(call.inputs):
            return {}
        inputs = [changed[key] if key in changed else trace.load(key) for key in call.inputs]
        try:
            results = evaluate(call.op, inputs)
            with np.errstate(all="ignore"):
                return {
                    key: results[index].astype(dtype_named(trace.values[key].dtype), order="C")
                    for index, key in enumerate(call.outputs)
                }
        except (ValueError, LookupError, TypeError) as error:
            raise RunError(f"cannot repeat its layer '{call.layer}': {error}") from None


@dataclass
class RecordedSide(Replayed):
    trace: Trace
    feed: Feed

    def profile(self) -> Profile:
        calls = self.trace.of_kind("input")
        specs = tuple(_spec(call, self.trace.values[call.outputs[0]]) for call in calls)
        replayable = sum(computable(call.op) for call in self.trace.calls) / len(self.trace.calls)
        return Profile(
            self.trace.framework, specs, live=False, feed=self.feed, replayable=replayable
        )

    def record(self, feed: Feed, folder: Path, whole: bool | Container[str] = True) -> Trace:
        given, kept = list(feed.arrays.values()), list(self.feed.arrays.values())
        fewer, more = sorted((given, kept), key=len)
        if not all(any(_same_input(one, other) for other in more) for one in fewer):
            ours, theirs = describe(self.feed), describe(feed)
            sizes_differ = sorted(x.size for x in given) != sorted(x.size for x in kept)
            detail = f"{ours}, not {theirs}" if sizes_differ else f"{ours} with other values"
            raise ParityError(
                f"It was recorded on another input ({detail}). Record both sides on one input. "
                "Without --input, a live side is given the recorded one."
            )
        return self.trace


def _spec(call: Call, value: Value) -> InputSpec:
    return InputSpec(call.op.settings["name"], value.shape, value.dtype, value.layout)


def _same_input(one: Array, other: Array) -> bool:
    """Whether they are equal but for their layout and their precision."""
    if one.size != other.size:
        return False
    types = ("bfloat16", "float16")
    floats = [array for array in (one, other) if is_float(array.dtype)]
    rounded = (dtype for dtype in types for array in floats if survives(array, dtype))
    limit = max([_INPUT_ROUNDOFFS * roundoff("float32"), *map(roundoff, rounded)]) if floats else 0
    orders = common_orders(one.ndim) if one.ndim == other.ndim else [tuple(range(one.ndim))]
    moved = (one.transpose(order).reshape(other.shape) for order in orders)
    return any(measure(array, other).spike <= limit for array in moved)
