"""Turn hooked functions and modules into calls on a tape."""

import inspect
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import numpy as np

from paritylab.core.arrays import Array, leaves, map_leaves
from paritylab.core.sources import Source
from paritylab.graph import Op
from paritylab.ops.roles import place_of, role_at
from paritylab.tape import Tape
from paritylab.tape.prepared import LARGEST_KEPT
from paritylab_adapters.eager.constants import (
    Transposed,
    among,
    constants_as_weights,
    looks_learned,
    values_as_inputs,
)
from paritylab_adapters.eager.describe import Describer, plain_settings

_PLAIN = frozenset({bool, int, float, str, slice, type(None)})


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
        """This runs several times for every op, so the usual arguments take a short way."""
        if type(tree) in (tuple, list, dict):
            members = tree.values() if type(tree) is dict else tree
            return [
                x for each in members if type(each) not in _PLAIN for x in self.tensors_in(each)
            ]
        if self.tensors.holds(tree):
            return [tree]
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
            if any(among(tensor, given) for tensor in made):
                return result  # it did nothing, like a cast to the same type
            if made and not describer:
                args, kwargs = _by_name(run, args, kwargs)
            if not made or all(map(self.is_constant, given)):
                self.prepare(name, describer, result, args, kwargs)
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
        self,
        path: str,
        kind: str,
        source: Source | None,
        inputs: Any,
        run: Callable[[], Any],
        weights: Callable[[], dict[str, Array]] = dict,
    ) -> Any:
        """Run a module. `weights` gives its own, for when its computation turns out opaque."""
        if not path or path == self.tape.path:  # the model itself, `super()`, or a helper method
            return run()
        with self.quiet():
            self.tape.enter(path, kind, self.recognised(inputs), source, weights)
        return self.leave(run())

    def leave(self, result: Any) -> Any:
        """Close the open module. The caller must go on with what this returns."""
        with self.quiet():
            result = self.recognised(result)
            # The tape would take a constant that a module returns for the result of hidden code.
            values = {at: x for at, x in leaves(result).items() if not self.is_constant(x)}
            left = self.tape.leave(values)
            return map_leaves(lambda at, leaf: left.get(at, leaf), result)

    def record(
        self, name: str, describer: Describer | None, result: Any, args: Any, kwargs: Any
    ) -> Any:
        """Record a call that has run. The caller must go on with what this returns."""
        op, inputs = self.describe(name, describer, result, args, kwargs)
        return self.emit(name, op, list(map(self._key, inputs)), result, (args, kwargs))

    def prepare(
        self, name: str, describer: Describer | None, result: Any, args: Any, kwargs: Any
    ) -> None:
        """Note a call on constants alone, whose results are constants too."""
        made, prepared = self.tensors_in(result), self.tape.prepared
        self.are_constant(made)
        if not (made and prepared) or prepared.is_full:
            return
        # Without its call, a constant that cannot be read counts as made before the run.
        with suppress(Exception):
            op, inputs = self.describe(name, describer, result, args, kwargs, on_constants=True)
            if any(math.prod(np.shape(w)) > LARGEST_KEPT for w in op.weights.values()):
                op, inputs = self.describe(name, None, result, args, kwargs, on_constants=True)
            tensors = [
                x if self.tensors.holds(x) else self.from_numpy(np.asarray(x)) for x in inputs
            ]
            path = f"{self.tape.path}.{name}".lstrip(".")
            prepared.call(path, self.tape.scope, self._with_arrays(op), tensors, made)

    def describe(
        self,
        name: str,
        describer: Describer | None,
        result: Any,
        args: Any,
        kwargs: Any,
        on_constants: bool = False,
    ) -> tuple[Op, Sequence[Any]]:
        """A call's op, whose weights are still the framework's tensors, and its inputs."""

        def is_fixed(thing: Any) -> bool:
            return not self.tensors.holds(thing) if on_constants else self.is_constant(thing)

        given = self.tensors_in((args, kwargs))
        values = [x for x in given if on_constants or (self.tape.key(x) and not is_fixed(x))]
        with suppress(Exception):  # an unusual overload, which stays opaque
            if describer and (described := describer(result, *args, **kwargs)):
                op, inputs = constants_as_weights(*values_as_inputs(*described, values), is_fixed)
                if self.reads_only_shapes(op) or all(among(x, inputs) for x in values):
                    return op, inputs
        named = {f"arg{place}": each for place, each in enumerate(args)} | dict(kwargs)
        held = {str(place): x for place, x in enumerate(filter(is_fixed, given))}
        op = Op("opaque", {**plain_settings(named), "type": name}, held)
        return op, [x for x in given if not is_fixed(x)]

    def reads_only_shapes(self, op: Op) -> bool:
        """Whether a value that the op's describer left out only lent it a shape or a type."""
        return False

    def is_learned(self, weight: Any) -> bool:
        return looks_learned(self._read(weight))

    def emit(self, name: str, op: Op, keys: Sequence[str | None], result: Any, given: Any) -> Any:
        """`given` holds the call's arguments, where the origins of its weights are sought."""
        if not self.tape.describes:
            return self.tape.call(name, partial(Op, "opaque"), keys, result)
        tensors = self.tensors_in(given)
        op = self._with_roles(op, is_layer=op.kind == "opaque" and name == "op")
        origins = self._origins(op.weights, tensors)
        return self.tape.call(name, partial(self._with_arrays, op), keys, result, origins)

    def _with_roles(self, op: Op, is_layer: bool) -> Op:
        """Masks, indices and fill values would make an op look learned. An opaque one drops them."""
        weights = {}
        for role, weight in op.weights.items():
            place = place_of(role)
            if place is None or is_layer or self.is_learned(weight):
                weights[role] = weight
            elif op.kind != "opaque":
                weights[role_at(place, learned=False)] = weight
        return Op(op.kind, op.settings, weights)

    def _with_arrays(self, op: Op) -> Op:
        return op.with_weights(**{role: self._read(weight) for role, weight in op.weights.items()})

    def _origins(self, weights: Mapping[str, Any], given: Sequence[Any]) -> dict[str, str]:
        """A describer may have laid out a weight anew. It is then the argument of its size."""
        assert self.tape.prepared
        held = {role: w.tensor if isinstance(w, Transposed) else w for role, w in weights.items()}
        spare = [x for x in given if self.is_constant(x) and not among(x, held.values())]
        found = {}
        for role, weight in held.items():
            size = math.prod(np.shape(weight))
            alike = [] if among(weight, given) else [x for x in spare if math.prod(x.shape) == size]
            tensor = alike[0] if len(alike) == 1 else weight
            if self.tensors.holds(tensor):
                found[role] = self.tape.prepared.origin(tensor)
        return found

    def _read(self, thing: Any) -> Any:
        if isinstance(thing, Transposed):
            return self._read(thing.tensor).T
        return self.tensors.read(thing) if self.tensors.holds(thing) else np.asarray(thing)

    def _key(self, tensor: Any) -> str | None:
        if self.is_constant(tensor):  # such as the position ids that an embedding looks up
            origins = self._origins({"value": tensor}, [tensor]) if self.tape.describes else None
            tensor = self.tape.call(
                "constant", partial(Op, "opaque"), [], self.copy(tensor), origins
            )
        return self.tape.key(tensor)

    def copy(self, constant: Any) -> Any:
        return self.from_numpy(self._read(constant))


def _by_name(function: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
    """The arguments as keywords, if the function's signature names them all."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # compiled code
        return args, kwargs
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return ((), dict(zip(names, args)) | kwargs) if len(args) <= len(names) else (args, kwargs)
