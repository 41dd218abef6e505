"""Turn hooked functions and modules into calls on a tape."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np

from paritylab.core.arrays import is_float, leaves, map_leaves
from paritylab.core.sources import Source
from paritylab.graph import Op
from paritylab.tape import Tape
from paritylab_adapters.eager.describe import Described, Describer, constants_as_weights


class Capture:
    """A tensor is a constant (made without the model's inputs) or else a recorded value."""

    def __init__(self, tape: Tape) -> None:
        self.tape, self.tensors = tape, tape.tensors
        self._thread, self._busy = threading.get_ident(), False

    @property
    def watching(self) -> bool:
        return not self._busy and threading.get_ident() == self._thread

    def from_numpy(self, array: Any) -> Any:
        """A new tensor of the framework."""
        return np.array(array)

    def is_constant(self, thing: Any) -> bool:
        return not self.tape.key(thing)

    def are_constant(self, tensors: Iterable[Any]) -> None:
        """For a framework with operations that go unseen, where that has to be remembered."""

    def tensors_in(self, tree: Any) -> list[Any]:
        return [leaf for leaf in leaves(tree).values() if self.tensors.holds(leaf)]

    def recognised(self, tree: Any) -> Any:
        """For a framework that may hand a known tensor back as another object."""
        return tree

    def known(self, tree: Any) -> Any:
        """The tree, once the tape knows every value in it."""
        tree = self.recognised(tree)
        return map_leaves(lambda _, x: x if self.is_constant(x) else self.tape.adopt(x), tree)

    @contextmanager
    def quiet(self) -> Iterator[None]:
        """What runs inside is part of a larger step, or is not the model's."""
        before, self._busy = self._busy, True
        try:
            yield
        finally:
            self._busy = before

    def step(
        self, name: str, describer: Describer | None, run: Any, /, *args: Any, **kwargs: Any
    ) -> Any:
        """Run a function and record it as one call."""
        if not self.watching:
            return run(*args, **kwargs)
        with self.quiet():
            args, kwargs = self.known((args, kwargs))
            result = run(*args, **kwargs)
            made, given = self.tensors_in(result), self.tensors_in((args, kwargs))
            if any(tensor is other for tensor in made for other in given):
                return result  # it did nothing, like a cast to the same type
            if not made or all(map(self.is_constant, given)):
                self.are_constant(made)
                return result
            return self.record(name, describer, result, args, kwargs)

    def layer(self, describer: Describer, run: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Like `step`, for a layer. It counts even on constants, such as position ids."""
        with self.quiet():
            args, kwargs = self.known((args, kwargs))
            result = run(*args, **kwargs)
            if args and result is args[0]:  # other layers still read the input
                result = self.from_numpy(self.tensors.read(result))
            return self.record("op", describer, result, args, kwargs)

    def module(
        self, path: str, kind: str, source: Source | None, inputs: Any, run: Callable[[], Any]
    ) -> Any:
        if not path or path == self.tape.path:  # the model itself, `super()`, or a helper method
            return run()
        with self.quiet():
            self.tape.enter(path, kind, self.recognised(inputs), source)
        result = run()
        with self.quiet():
            result = self.recognised(result)
            # The tape would take a constant that a module returns for the result of hidden code.
            values = map_leaves(lambda _, leaf: None if self.is_constant(leaf) else leaf, result)
            left = leaves(self.tape.leave(values))
            return map_leaves(lambda at, leaf: leaf if left.get(at) is None else left[at], result)

    def record(
        self, name: str, describer: Describer | None, result: Any, args: Any, kwargs: Any
    ) -> Any:
        given = self.tensors_in((args, kwargs))
        values = [tensor for tensor in given if not self.is_constant(tensor)]
        described: Described = None
        with suppress(TypeError, AttributeError, IndexError):  # an unusual overload
            described = describer(result, *args, **kwargs) if describer else None
        if described and all(any(value is x for x in described[1]) for value in values):
            op, inputs = constants_as_weights(*described, self.is_constant, self._read)
        else:
            op, inputs = self._opaque(name, given), values
        weights = {role: self._read(weight) for role, weight in op.weights.items()}
        keys = [self._key(tensor) for tensor in inputs]
        return self.tape.call(name, partial(op.with_weights, **weights), keys, result)

    def _read(self, thing: Any) -> Any:
        return self.tensors.read(thing) if self.tensors.holds(thing) else np.asarray(thing)

    def _key(self, tensor: Any) -> str | None:
        if self.is_constant(tensor):
            copy = self.from_numpy(self._read(tensor))
            return self.tape.key(self.tape.call("constant", partial(Op, "opaque"), [], copy))
        return self.tape.key(tensor)

    def _opaque(self, name: str, given: Sequence[Any]) -> Op:
        """Masks, indices and fill values are not weights, and would make it look learned."""
        arrays = (self._read(tensor) for tensor in given if self.is_constant(tensor))
        learned = (x for x in arrays if is_float(x.dtype) and x.size and (x != x.flat[0]).any())
        return Op("opaque", {"type": name}, {str(i): x for i, x in enumerate(learned)})
