"""One run of a model, in a form that belongs to no framework."""

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from paritylab.core.arrays import Array, Shape, Tensor, sample
from paritylab.core.sources import Source as Source
from paritylab.ops import Op as Op
from paritylab.ops.roles import is_learned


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
    # `source` is in the user's own files, and may be where the layer was made. `line` ran this very
    # op, and may be in a library of models. `callers` led to it within its module, innermost first.
    line: Source | None = None
    callers: tuple[Source, ...] = ()
    origins: Mapping[str, str] = field(default_factory=dict)  # by weight, its key in `prepared`

    @property
    def is_mark(self) -> bool:
        """Whether the user named this value with `mark`."""
        is_bare = self.guessed and self.op.kind == "opaque" and not self.op.settings
        return is_bare or self.op.kind == "mark"


@dataclass(frozen=True)
class Scope:
    """One call of a module: a leaf such as a convolution, or a block."""

    name: str
    type: str
    parent: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    source: Source | None = None
    lines: tuple[
        Source, ...
    ] = ()  # of model code that called it, as `Call.line` and `Call.callers`


@dataclass(frozen=True)
class Trace:
    """Calls in execution order. The model's inputs and outputs are calls of those kinds."""

    framework: str
    calls: tuple[Call, ...]
    values: Mapping[str, Value]
    scopes: Mapping[str, Scope] = field(default_factory=dict)
    wired: bool = True  # False for a dump, which has names and tensors but no edges
    versions: Mapping[str, str] = field(default_factory=dict)
    prepared: "Trace | None" = None  # the calls on constants alone; only small values have data
    unread: Mapping[str, str] = field(
        default_factory=dict
    )  # outputs without numbers, and their types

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
    reals = (w.real + w.imag if w.dtype.kind == "c" else w for w in weights if w.size == size)
    return size + sum(map(_sum_of_bits, reals))


def _sum_of_bits(weight: Array) -> int:
    """Of its elements as float32, modulo 2**32. bfloat16 is the upper half of that already."""
    if weight.dtype.type.__name__ == "bfloat16":
        return int(weight.view(np.uint16).sum(dtype=np.uint16)) << 16
    return int(weight.astype(np.float32, copy=False).view(np.uint32).sum(dtype=np.uint32))


def weight_size(call: Call) -> int:
    sizes = (math.prod(w.shape) for role, w in call.op.weights.items() if is_learned(role))
    return max(sizes, default=0)
