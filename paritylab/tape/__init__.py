"""The one mechanism behind recording and isolation.

An adapter tells a `Tape` about each module that it enters and each operation that it runs. The
tape names them, recovers the edges, and shows every new tensor to `visit`, which may replace it.
"""

from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from paritylab.core.arrays import Array, Tensor, leaves, map_leaves
from paritylab.core.sources import Source, running_lines
from paritylab.core.stand_ins import StandIns
from paritylab.graph import Call, Op, Scope, Trace, Value, fingerprint
from paritylab.ops.kinds import LEARNED
from paritylab.ops.roles import is_learned
from paritylab.tape.prepared import Preparation
from paritylab.tape.results import parts_of
from paritylab.tape.tensors import Known
from paritylab.tape.tensors import Tensors as Tensors

_NONE: Mapping[str, str] = {}
_NUMPY = Tensors()
OUTPUT = "<output>"
T = TypeVar("T")
Visit = Callable[[str, Array], Array | None]
"""Gets a value's key and a borrowed array, valid only during the visit."""

current_tape: ContextVar["Tape | None"] = ContextVar("current_tape", default=None)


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
        self.keys: Known[str] = Known(tensors)
        self.prepared = Preparation(tensors, keep) if keep else None
        self._handed_out: deque[str] = deque(maxlen=8)
        self._kept: dict[Hashable, Tensor] = {}
        self._unread: dict[str, str] = {}
        self.visit, self._keep = visit, keep
        self._counts: Counter[str] = Counter()
        self._frames = [_Frame("", Scope("", "", "", (), ()))]

    @property
    def describes(self) -> bool:
        """False on a run that only visits, where ops and source lines would go unused."""
        return self._keep is not None

    @property
    def path(self) -> str:
        """The path of the module that is running."""
        return self._frames[-1].path

    @property
    def scope(self) -> str:
        """The name of its `Scope`."""
        return self._frames[-1].scope.name

    def key(self, tensor: object) -> str | None:
        """The value that this tensor is or, if it was overwritten unseen, was."""
        return self.keys.get(tensor)

    def is_current(self, tensor: object) -> bool:
        """Whether the tensor is a known value that nothing has overwritten."""
        return self.keys.is_current(tensor)

    def trace(
        self, framework: str, values: Mapping[str, Value], versions: Mapping[str, str]
    ) -> Trace:
        """The finished run. `values` are what `visit` made of its tensors."""
        trace = Trace(framework, tuple(self.calls), values, self.scopes, versions=versions)
        prepared = self.prepared.trace(framework) if self.prepared else None
        return replace(trace, prepared=prepared, unread=self._unread)

    def input(self, name: str, tensor: T) -> T:
        """Declare one of the model's inputs. `name` is its parameter's name, if known."""
        return self.call("input", lambda: Op("input", {"name": name}), [], tensor)

    def outputs(self, result: Any, optional: Sequence[str] = ()) -> None:
        """Declare what the model returned. A port need not have the `optional` outputs."""
        parts = list(parts_of(result, self.tensors))
        self._unread |= {p.name: type(p.content).__name__ for p in parts if not p.readable}
        parts = [part for part in parts if part.readable]
        for part, (key, content) in zip(parts, [self._result(part.content) for part in parts]):
            settings = {"name": part.name, "optional": part.converted or part.name in optional}
            settings |= {"converted": True} if part.converted else {}
            describe = partial(Op, "output", settings)
            self._emit(
                self._count(OUTPUT),
                describe,
                (key,),
                content,
                plain=not self.tensors.holds(content),
            )

    def _result(self, content: Any) -> tuple[str, Any]:
        """The key and the tensor of an output. A NumPy array came from code that no hook saw."""
        if self.tensors.holds(content):
            content = self.adopt(content)
            return self.key(content) or "", content
        frame, name = self._frames[-1], self._name("code")
        describe = partial(Op, "opaque", {"type": frame.scope.type})
        inputs = tuple(dict.fromkeys([*frame.unused, *self._handed_out])) or frame.latest
        content = self._emit(name, describe, inputs, content, guessed=True, plain=True)
        return name, content

    def hand_out(self, tensor: Any) -> None:
        """Note that a value became plain numbers, which the model may go on to return."""
        if key := self.key(tensor):
            self._handed_out.append(key)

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
        calling, line, callers = running_lines() if self._keep else (None, None, ())
        lines = (line, *callers) if line else ()
        scope = Scope(self._count(path), type_name, self.scope, keys, (), source or calling, lines)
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

    def call(
        self,
        name: str,
        describe: Callable[[], Op],
        inputs: Sequence[Any],
        outputs: T,
        origins: Mapping[str, str] | None = None,
    ) -> T:
        """Record an operation of the open module. The caller must go on with the result.

        `inputs` are tensors that the tape knows (see `adopt`), or their keys. `origins` gives, by
        role, the key in `prepared` of each of the op's weights.
        """
        keys = [tensor if isinstance(tensor, str) else self.key(tensor) for tensor in inputs]
        return self._emit(
            self._name(name), describe, tuple(filter(None, keys)), outputs, origins or {}
        )

    def adopt(self, tree: T, skip: Callable[[str], bool] = lambda _: False) -> T:
        """Give a call to each of the tensors that unhooked code made. Go on with the result."""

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
        if key and self.is_current(activation):
            return self._emit(self._count(name), partial(Op, "mark"), (key,), activation)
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
        origins: Mapping[str, str] = _NONE,
        guessed: bool = False,
        plain: bool = False,
    ) -> T:
        """With `plain`, the output is a NumPy array, whatever the framework."""
        tensors, read = (_NUMPY, _NUMPY.read) if plain else (self.tensors, self._read)
        keys: list[str] = []
        op, checksum = self._stored(describe(), origins) if self._keep else (Op("opaque"), 0)

        def show(_: str, tensor: Any) -> Any:
            if not tensors.holds(tensor):
                return tensor
            keys.append(f"{name}:{len(keys)}" if keys else name)
            replacement = self.visit(keys[-1], read(tensor))
            if replacement is not None:
                if guessed and not self.is_current(tensor):  # it may be the user's own table
                    tensor = tensors.spare(tensor)
                tensor = tensors.replace(tensor, replacement)
            if not (plain or name.startswith(OUTPUT)):
                self.keys.set(tensor, keys[-1])
            return tensor

        shown: T = map_leaves(show, outputs)
        source, line, callers = running_lines() if self._keep else (None, None, ())
        self._frames[-1].calls.append(len(self.calls))
        place = self.scope, source, guessed, checksum, line, callers, dict(origins)
        self.calls.append(Call(name, name, op, inputs, tuple(keys), *place))
        self._consume(inputs)
        self._produce(tuple(keys))
        return shown

    def _stored(self, op: Op, origins: Mapping[str, str]) -> tuple[Op, int]:
        """A weight that many calls read, as in a loop over time or over experts, is stored once."""
        assert self._keep
        arrays = {role: np.asarray(weight) for role, weight in op.weights.items()}
        checksum = fingerprint(array for role, array in arrays.items() if is_learned(role))
        largest = max((array.size for array in arrays.values()), default=0)
        weights = {}
        for role, array in arrays.items():
            is_summed = role in origins and is_learned(role) and array.size == largest
            same = (origins[role], array.shape, array.strides, checksum) if is_summed else None
            weights[role] = self._kept[same] if same in self._kept else self._keep(array)
            if same:
                self._kept[same] = weights[role]
        return replace(op, weights=weights), checksum


@contextmanager
def unmarked() -> Iterator[None]:
    """A context in which `mark` does nothing, for a run that is not observed."""
    token = current_tape.set(None)
    try:
        yield
    finally:
        current_tape.reset(token)


def mark(name: str, activation: T) -> T:
    """Name an activation in plain code: `x = paritylab.mark("conv1", x)`.

    Outside a diff this does nothing. Go on with the result, since isolation may replace it.
    """
    tape = current_tape.get()
    return activation if tape is None else tape.mark(name, activation)
