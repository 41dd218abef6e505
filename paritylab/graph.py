"""One run of a model, in a form that belongs to no framework."""

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from paritylab.arrays import Array, Shape, Tensor, sample

# Kinds that hold a layer's learned weights, and kinds that only move elements.
LEARNED = frozenset({"conv", "conv_transpose", "dense", "embedding", "norm", "rnn"})
MOVES = frozenset({"identity", "reshape", "transpose", "slice", "split", "pixel_shuffle", "output"})


class Source(NamedTuple):
    file: str
    line: int


@dataclass(frozen=True)
class Op:
    """What a call computes. `paritylab.ops` defines each kind's settings and weights.

    Kind "opaque" is a computation that the adapter cannot describe.
    """

    kind: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    weights: Mapping[str, Tensor] = field(default_factory=dict)

    def with_settings(self, **settings: Any) -> "Op":
        return replace(self, settings={**self.settings, **settings})

    def with_weights(self, **weights: Tensor | None) -> "Op":
        """A copy with these weights set; None removes one."""
        merged = {**self.weights, **weights}
        return replace(self, weights={k: w for k, w in merged.items() if w is not None})

    @property
    def only_moves(self) -> bool:
        return self.kind in MOVES or (self.kind == "dropout" and not self.is_random)

    @property
    def scales_or_shifts(self) -> bool:
        function = self.settings.get("function")
        return self.kind == "arithmetic" and function in ("add", "sub", "mul", "div")

    @property
    def is_random(self) -> bool:
        return self.kind == "dropout" and bool(self.settings["active"])

    @property
    def window(self) -> Shape:
        """Of a convolution or a pool."""
        return tuple(self.settings.get("window") or self.weights["weight"].shape[2:])


@dataclass(frozen=True)
class Value:
    """One tensor of a run. A side that will be run again keeps only a `sample` of most."""

    shape: Shape
    dtype: str
    data: Tensor | None = None
    sample: Tensor | None = None
    layout: str | None = None  # one letter an axis, such as "NHWC"; W is also time

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def sampled(self) -> Array:
        return sample(np.asarray(self.data)) if self.sample is None else np.asarray(self.sample)


@dataclass(frozen=True)
class Call:
    """One operation. Inputs and outputs are keys of `Trace.values`."""

    name: str  # unique in its trace
    layer: str  # what the user calls it; the calls inside one leaf module share it
    op: Op
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    parent: str = ""  # the name of the enclosing Scope
    source: Source | None = None
    guessed: bool = False  # it stands for unhooked code, so its inputs are a guess
    fingerprint: int = 0  # of the weights, whatever their layout; 0 if there are none


@dataclass(frozen=True)
class Scope:
    """One call of a module: a leaf such as a convolution, or a block."""

    name: str
    type: str
    parent: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    source: Source | None = None


@dataclass(frozen=True)
class Trace:
    """Calls in execution order. The model's inputs and outputs are calls of those kinds."""

    framework: str
    calls: tuple[Call, ...]
    values: Mapping[str, Value]
    scopes: Mapping[str, Scope] = field(default_factory=dict)
    wired: bool = True  # False for a dump, which has names and tensors but no edges
    versions: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def producer(self) -> dict[str, Call]:
        return {key: call for call in self.calls for key in call.outputs}

    @cached_property
    def consumers(self) -> dict[str, list[Call]]:
        found: dict[str, list[Call]] = defaultdict(list)
        for call in self.calls:
            for key in dict.fromkeys(call.inputs):
                found[key].append(call)
        return found

    @cached_property
    def position(self) -> dict[str, int]:
        return {call.name: index for index, call in enumerate(self.calls)}

    def of_kind(self, kind: str) -> list[Call]:
        return [call for call in self.calls if call.op.kind == kind]

    def load(self, key: str) -> Array:
        return np.asarray(self.values[key].data)

    def ancestry(self, call: Call) -> list[str]:
        """The names of the scopes around a call, innermost first."""
        names, name = [], call.parent
        while name in self.scopes:
            names.append(name)
            name = self.scopes[name].parent
        return names

    def segment(self, key: str, known: Container[str], most: int | None = None) -> list[Call]:
        """The calls that compute `key` from the `known` values, in order."""
        found: dict[str, Call] = {}
        pending = [key]
        while pending and len(found) != most:
            call = self.producer[pending.pop()]
            if call.name not in found:
                found[call.name] = call
                pending.extend(k for k in call.inputs if k not in known)
        return self.ordered(found.values())

    def ordered(self, calls: Iterable[Call]) -> list[Call]:
        return sorted(calls, key=lambda call: self.position[call.name])


def fingerprint(weights: Iterable[Array]) -> int:
    """A checksum of a layer's largest weights that ignores the order of their elements."""
    weights = list(weights)
    size = max((weight.size for weight in weights), default=0)
    largest = (weight.astype(np.float32, copy=False) for weight in weights if weight.size == size)
    return size + sum(int(weight.view(np.uint32).sum(dtype=np.uint32)) for weight in largest)
