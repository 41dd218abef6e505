"""The one mechanism behind recording and isolation.

An adapter tells a `Tape` about each module that it enters and each operation that it runs. The
tape names them, recovers the edges, and shows every new tensor to `visit`, which may replace it.
"""

import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from paritylab.core.arrays import Array, Tensor, leaves, map_leaves
from paritylab.core.sources import Source, calling_line
from paritylab.core.stand_ins import StandIns
from paritylab.graph import Call, Op, Scope, fingerprint
from paritylab.ops.kinds import LEARNED
from paritylab.ops.roles import is_learned

OUTPUT = "<output>"
T = TypeVar("T")
Visit = Callable[[str, Array], Array | None]
"""Gets a value's key and a borrowed array, valid only during the visit."""

current_tape: ContextVar["Tape | None"] = ContextVar("current_tape", default=None)


class Tensors:
    """How a framework's tensors become NumPy arrays and back. This base serves NumPy itself."""

    immutable = False  # an array that `read` gave never changes afterwards

    def holds(self, thing: object) -> bool:
        return isinstance(thing, np.ndarray)

    def read(self, tensor: Any) -> Array:
        return np.asarray(tensor)

    def borrow(self, tensor: Any) -> Any:
        """As `read`, but a tensor on a device may stay there as a `Resident`."""
        return self.read(tensor)

    def replace(self, tensor: Any, array: Array) -> Any:
        """A tensor to use in place of `tensor`, of its type and device, with these values."""
        return np.array(array, tensor.dtype, order="C")

    def spare(self, tensor: Any) -> Any:
        """A copy that `replace` may write over. None is needed if it never writes in place."""
        return tensor

    def contiguous(self, array: Array) -> Array:
        """The array in C order. A framework may transpose faster than NumPy does."""
        return np.asarray(array, order="C")

    def version(self, tensor: Any) -> int:
        """A number that changes when the tensor is written in place."""
        return 0


@dataclass
class _Frame:
    path: str
    scope: Scope
    weights: Callable[[], dict[str, Array]] = dict
    unused: dict[str, None] = field(default_factory=dict)  # an ordered set of keys
    latest: tuple[str, ...] = ()
    calls: list[int] = field(default_factory=list)
    has_children: bool = False


class Tape:
    def __init__(
        self,
        tensors: Tensors,
        visit: Visit,
        keep: Callable[[Array], Tensor] | None = None,
        resident: bool = False,
    ) -> None:
        """`keep` stores a weight. Without it the tape only visits, and describes nothing.

        With `resident`, `visit` also takes tensors that are still on their device.
        """
        self._read = tensors.borrow if resident else tensors.read
        self.tensors = tensors
        self.calls: list[Call] = []
        self.scopes: dict[str, Scope] = {}
        self.stand_ins = StandIns()
        self._visit, self._keep = visit, keep
        self._counts: Counter[str] = Counter()
        self._keys: dict[int, tuple[weakref.ref[Any], int, str]] = {}
        self._frames = [_Frame("", Scope("", "", "", (), ()))]

    @property
    def describes(self) -> bool:
        """False on a run that only visits, where ops and source lines would go unused."""
        return self._keep is not None

    @property
    def path(self) -> str:
        """The path of the module that is running."""
        return self._frames[-1].path

    def key(self, tensor: object) -> str | None:
        """The value that this tensor is or, if it was overwritten unseen, was."""
        reference, _, key = self._keys.get(id(tensor), (lambda: None, 0, None))
        return key if reference() is tensor else None

    def is_current(self, tensor: object) -> bool:
        """Whether the tensor is a known value that nothing has overwritten."""
        return bool(self.key(tensor)) and self._keys[id(tensor)][1] == self.tensors.version(tensor)

    def input(self, name: str, tensor: T) -> T:
        """Declare one of the model's inputs. `name` is its parameter's name, if known."""
        return self.call("input", lambda: Op("input", {"name": name}), [], tensor)

    def outputs(self, result: Any, optional: Sequence[str] = ()) -> None:
        """Declare what the model returned. A port need not have the `optional` outputs."""
        for name, tensor in leaves(self.adopt(result)).items():
            if self.tensors.holds(tensor):
                describe = partial(Op, "output", {"name": name, "optional": name in optional})
                self._emit(self._count(OUTPUT), describe, (self.key(tensor) or "",), tensor)

    def enter(
        self,
        path: str,
        type_name: str,
        inputs: Any,
        source: Source | None = None,
        weights: Callable[[], dict[str, Array]] = dict,
    ) -> None:
        """Open a module. `weights` gives its own, for when its computation turns out opaque."""
        keys = tuple(key for leaf in leaves(inputs).values() if (key := self.key(leaf)))
        if self._keep:
            source = source or calling_line()
        name = self._count(path)
        scope = Scope(name, type_name, self._frames[-1].scope.name, keys, (), source)
        self._consume(keys)
        self._frames.append(_Frame(path, scope, weights, dict.fromkeys(keys), keys))

    def leave(self, outputs: T) -> T:
        """Close the open module. The caller must go on with the returned outputs."""
        outputs = self.adopt(outputs)
        frame = self._frames.pop()
        keys = tuple(key for leaf in leaves(outputs).values() if (key := self.key(leaf)))
        self.scopes[frame.scope.name] = replace(frame.scope, outputs=keys)
        self._frames[-1].has_children |= frame.has_children or bool(frame.calls)
        self._produce(keys)
        learned = [i for i in frame.calls if self.calls[i].op.kind in LEARNED]
        own = learned if frame.has_children else frame.calls
        for index in own if len(own) == 1 or not frame.has_children else ():
            call = self.calls[index]
            source = frame.scope.source or call.source
            self.calls[index] = replace(call, layer=frame.scope.name, source=source)
        return outputs

    def call(self, name: str, describe: Callable[[], Op], inputs: Sequence[Any], outputs: T) -> T:
        """Record an operation of the open module. The caller must go on with the result.

        `inputs` are tensors that the tape knows (see `adopt`), or their keys.
        """
        keys = [tensor if isinstance(tensor, str) else self.key(tensor) for tensor in inputs]
        return self._emit(self._name(name), describe, tuple(filter(None, keys)), outputs)

    def adopt(self, tree: T, skip: Callable[[str], bool] = lambda _: False) -> T:
        """Explanation for tensors that unhooked code made. The caller must go on with the result."""

        def adopt_one(path: str, leaf: Any) -> Any:
            leaf = self.stand_ins.of(leaf)
            if not self.tensors.holds(leaf) or skip(path) or self.is_current(leaf):
                return leaf
            key = self.key(leaf)
            frame = self._frames[-1]
            inputs = tuple(dict.fromkeys([*filter(None, [key]), *(frame.unused or frame.latest)]))
            unclaimed = dict if frame.calls else frame.weights

            def describe() -> Op:
                return Op("opaque", {"type": frame.scope.type}, unclaimed())

            shown = self._emit(self._name("code"), describe, inputs, leaf, guessed=True)
            self.stand_ins.add(leaf, shown)
            return shown

        adopted: T = map_leaves(adopt_one, tree)
        return adopted

    def mark(self, name: str, activation: T) -> T:
        """Record the result of whatever ran since the last call as a layer of this name."""
        frame, key = self._frames[-1], self.key(activation)
        inputs = (key,) if key else frame.latest
        return self._emit(self._count(name), lambda: Op("opaque"), inputs, activation, guessed=True)

    def _name(self, name: str) -> str:
        return self._count(f"{self.path}.{name}" if self.path else name)

    def _count(self, path: str) -> str:
        self._counts[path] += 1
        return path if self._counts[path] == 1 else f"{path}#{self._counts[path]}"

    def _consume(self, keys: Sequence[str]) -> None:
        for key in keys:
            self._frames[-1].unused.pop(key, None)

    def _produce(self, keys: tuple[str, ...]) -> None:
        frame = self._frames[-1]
        frame.unused.update(dict.fromkeys(keys))
        frame.latest = keys or frame.latest

    def _emit(
        self,
        name: str,
        describe: Callable[[], Op],
        inputs: tuple[str, ...],
        outputs: T,
        guessed: bool = False,
    ) -> T:
        keys: list[str] = []
        op, checksum = self._stored(describe()) if self._keep else (Op("opaque"), 0)

        def show(_: str, tensor: Any) -> Any:
            if not self.tensors.holds(tensor):
                return tensor
            keys.append(f"{name}:{len(keys)}" if keys else name)
            replacement = self._visit(keys[-1], self._read(tensor))
            if replacement is not None:
                if guessed and not self.is_current(tensor):  # it may be the user's own table
                    tensor = self.tensors.spare(tensor)
                tensor = self.tensors.replace(tensor, replacement)
            if not name.startswith(OUTPUT):
                self._keys[id(tensor)] = (
                    weakref.ref(tensor),
                    self.tensors.version(tensor),
                    keys[-1],
                )
            return tensor

        shown: T = map_leaves(show, outputs)
        frame = self._frames[-1]
        source = calling_line() if self._keep else None
        frame.calls.append(len(self.calls))
        self.calls.append(
            Call(
                name,
                name,
                op,
                inputs,
                tuple(keys),
                frame.scope.name,
                source,
                guessed,
                checksum,
                source,
            )
        )
        self._consume(inputs)
        self._produce(tuple(keys))
        return shown

    def _stored(self, op: Op) -> tuple[Op, int]:
        assert self._keep
        arrays = {role: np.asarray(weight) for role, weight in op.weights.items()}
        checksum = fingerprint(array for role, array in arrays.items() if is_learned(role))
        return replace(op, weights={r: self._keep(w) for r, w in arrays.items()}), checksum


def mark(name: str, activation: T) -> T:
    """Name an activation in plain code: `x = paritylab.mark("conv1", x)`.

    Outside a diff this does nothing. Go on with the result, since isolation may replace it.
    """
    tape = current_tape.get()
    return activation if tape is None else tape.mark(name, activation)
