"""Record what a run computes from constants alone: masks, slopes, rotary angles, folded weights.

The main graph holds only the results, as weights of its ops. This record says where each came from.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from paritylab.core.arrays import Array, Tensor
from paritylab.core.sources import Source, running_lines
from paritylab.graph import Call, Op, Trace, Value, fingerprint
from paritylab.tape.tensors import Known, Tensors, dtype_name

LARGEST_KEPT = 1 << 18  # elements of one value
_KEPT_IN_ALL = 1 << 24
_MOST_CALLS = 20_000


class Preparation:
    def __init__(self, tensors: Tensors, keep: Callable[[Array], Tensor]) -> None:
        self._tensors, self._keep = tensors, keep
        self._calls: dict[str, Call] = {}
        self._values: dict[str, Value] = {}
        self._counts: Counter[str] = Counter()
        self._keys: Known[str] = Known(tensors)
        self._names: Known[tuple[str, Source | None]] = Known(tensors)
        self._room = _KEPT_IN_ALL

    @property
    def is_full(self) -> bool:
        return len(self._calls) >= _MOST_CALLS

    def trace(self, framework: str) -> Trace:
        return Trace(framework, tuple(self._calls.values()), self._values)

    def name(self, tensor: Any, name: str, made_at: Source | None = None) -> None:
        """Say what the model calls a parameter, a buffer or a table. Its first name stands."""
        if self._tensors.holds(tensor) and not self._names.get(tensor):
            self._names.set(tensor, (name, made_at))

    def alias(self, copy: Any, tensor: Any) -> None:
        """Say that `copy` holds what `tensor` does now."""
        self._keys.set(copy, self.origin(tensor))

    def origin(self, tensor: Any) -> str:
        """A constant's key. One that no recorded call made gets a call of the kind "stored"."""
        if self._keys.is_current(tensor):
            return str(self._keys.get(tensor))
        name, line = self._names.get(tensor) or ("", None)
        key = self._unique(name or "stored")
        op = Op("stored", {"name": name})
        self._calls[key] = Call(key, key, op, (), (key,), source=line, line=line)
        self._values[key] = Value(tuple(tensor.shape), dtype_name(tensor))
        self._keys.set(tensor, key)
        return key

    def call(
        self, name: str, parent: str, op: Op, inputs: Sequence[Any], outputs: Sequence[Any]
    ) -> None:
        """`op` holds its weights as arrays, and they are small."""
        keys = tuple(map(self._operand, inputs))
        name = self._unique(name)
        made = tuple(f"{name}:{number}" if number else name for number in range(len(outputs)))
        values = [self._value(tensor) for tensor in outputs]
        kept: Mapping[str, Tensor] = {r: self._keep(np.asarray(w)) for r, w in op.weights.items()}
        source, line, callers = running_lines()
        call = Call(name, name, replace(op, weights=kept), keys, made, parent, source)
        self._calls[name] = replace(call, line=line, callers=callers)
        for key, tensor, value in zip(made, outputs, values):
            self._values[key] = value
            self._keys.set(tensor, key)

    def _operand(self, tensor: Any) -> str:
        """A stored tensor that a call reads is nowhere else in the trace, so it is read now."""
        key = self.origin(tensor)
        call = self._calls.get(key)
        if call and call.op.kind == "stored" and not call.fingerprint:
            self._calls[key] = replace(call, fingerprint=fingerprint([self._tensors.read(tensor)]))
            self._values[key] = self._value(tensor)
        return key

    def _value(self, tensor: Any) -> Value:
        shape, data = tuple(tensor.shape), None
        if math.prod(shape) <= min(LARGEST_KEPT, self._room):
            self._room -= math.prod(shape)
            data = self._keep(self._tensors.read(tensor))
        return Value(shape, dtype_name(tensor), data)

    def _unique(self, name: str) -> str:
        self._counts[name] += 1
        return name if self._counts[name] == 1 else f"{name}#{self._counts[name]}"
