"""One side of a span that differs: its calls, the values that they gave, and a way to replay them."""

from collections.abc import Callable, Collection, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from paritylab.core.arrays import Array, is_float
from paritylab.graph import Call, Trace, weight_size
from paritylab.judge.case import Effort
from paritylab.ops import computable, evaluate
from paritylab.replay.steps import NOTHING, Step, downstream

Live = Callable[[Call, Sequence[Array]], Sequence[Array] | None]
"""Runs a call that the reference ops cannot, on other inputs. None if that fails."""
_COPIES = ("broadcast", "cast", "unstack")


@dataclass(frozen=True)
class Program:
    """Besides the trace's own, there may be calls that `opened` and `with_ports` made up."""

    trace: Trace
    calls: Step
    end: str
    load: Callable[[str], Array]
    live: Live | None = None
    values: dict[str, Array] = field(default_factory=dict, repr=False)
    whole: Mapping[str, Call] = field(default_factory=dict)  # `producer`, before `with_ports`

    def value(self, key: str) -> Array:
        if key not in self.values:
            self.values[key] = np.asarray(self.load(key))
        return self.values[key]

    @cached_property
    def producer(self) -> dict[str, Call]:
        return {key: call for call in self.calls for key in call.outputs}

    @cached_property
    def keys(self) -> list[str]:
        """All that it reads or makes, in order."""
        read_or_made = (key for call in self.calls for key in (*call.inputs, *call.outputs))
        return list(dict.fromkeys([*read_or_made, self.end]))

    @cached_property
    def activations(self) -> set[str]:
        """The values that carry the input's content. The rest are tables: positions, masks."""
        calls = self.trace.calls
        inputs = {key for call in self.trace.of_kind("input") for key in call.outputs}
        fed = downstream(calls, inputs)
        sources = {key for key in inputs if is_float(self.trace.values[key].dtype)}
        for call in calls:
            if call.guessed or (weight_size(call) > 1 and fed.intersection(call.inputs)):
                sources.update(call.outputs)
        return downstream([*self.whole.values(), *self.calls], downstream(calls, sources))

    def maker(self, key: str) -> Call:
        """Of any value of its side, or of the one that a port copies."""
        key = unported(key)
        return self.producer.get(key) or self.whole.get(key) or self.trace.producer[key]

    def behind(self, ends: Iterable[str], known: Container[str] = ()) -> Step:
        """The calls that compute `ends` from the `known` values and the span's inputs."""
        needed, found = set(ends), []
        for call in reversed(self.calls):
            if needed.intersection(call.outputs):
                found.append(call)
                needed.update(key for key in call.inputs if key not in known)
        return tuple(reversed(found))

    def with_ports(self, agreeing: Collection[str]) -> "Program":
        """Only what follows the `agreeing` values, each use of which goes through a copy: a port.

        A splice at a port changes what one call reads, and leaves the value's other readers alone.
        """
        calls: list[Call] = []
        for call in self.behind([self.end], agreeing):
            inputs = list(call.inputs)
            for place, key in enumerate(call.inputs):
                if key in agreeing or key not in self.producer:
                    inputs[place] = port = f"{key} > {call.name} {place}"
                    calls.append(Call(port, call.layer, NOTHING, (key,), (port,), call.parent))
                    self.values[port] = self.value(key)
            calls.append(replace(call, inputs=tuple(inputs)))
        return replace(self, calls=tuple(calls), whole=self.producer)

    def replay(self, spliced: Mapping[str, Array], end: str, effort: Effort) -> Array | None:
        """The value of `end` with these values put in. None if a call cannot run on them."""
        changed = dict(spliced)
        for call in () if end in spliced else self.behind([end], spliced):
            if changed.keys().isdisjoint(call.inputs):
                continue
            inputs = [changed[key] if key in changed else self.value(key) for key in call.inputs]
            if (outputs := self.run(call, inputs, effort)) is None:
                return None
            changed = dict(zip(call.outputs, outputs)) | changed
        return changed[end] if end in changed else self.value(end)

    def run(self, call: Call, inputs: Sequence[Array], effort: Effort) -> Sequence[Array] | None:
        if not computable(call.op):
            return self.live(call, inputs) if self.live else None
        wide = self.value(call.outputs[0]).dtype in (np.float64, np.complex128)
        try:
            outputs = evaluate(call.op, inputs, np.float64 if wide else np.float32)
        except (ValueError, IndexError, TypeError):  # the values do not fit this op
            return None
        effort.add(call.op, outputs[0])
        return outputs


def unported(key: str) -> str:
    """The value that a port copies, or the key itself."""
    return key.partition(" > ")[0]


def is_port(call: Call) -> bool:
    return call.name != unported(call.name)


def rearranges(call: Call) -> bool:
    """Whether its result holds its input's values, in another layout or type."""
    return call.op.only_moves or call.op.kind in _COPIES


def is_given(call: Call) -> bool:
    """Whether it only stands for numbers that were made elsewhere."""
    return call.op.kind in ("stored", "table") or (
        call.op.kind == "opaque" and not call.inputs and not call.op.settings
    )
