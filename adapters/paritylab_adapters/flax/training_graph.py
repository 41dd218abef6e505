"""Run a step backwards in JAX, for Flax and for Keras's JAX backend.

Layers can be watched only while JAX computes with real numbers, and then it keeps no derivatives.
So its operations are written down as they run, and a step's are replayed under `jax.vjp`.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from paritylab.core.arrays import Array
from paritylab.sides.parts.training import Gradients, Graph
from paritylab.tape import Tensors
from paritylab_adapters.eager.patching import Hook, hooked_attribute
from paritylab_adapters.flax.capture import hooked_primitives

Origin = tuple[str | int, str | int]
"""("cut", key), ("weight", name), or an operation's number and which of its results."""


@contextmanager
def _hooked(primitive: Hook, custom: Hook) -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(jax.disable_jit())
        stack.enter_context(hooked_primitives(primitive))
        for kind in (jax.custom_jvp, jax.custom_vjp):
            stack.enter_context(hooked_attribute(kind, "__call__", custom))
        yield


def distinct_results() -> Any:
    """`stop_gradient` and its like return their very argument, which would hide them."""

    def primitive(process: Any, trace: Any, primitive: Any, args: Any, params: Any) -> Any:
        result = process(trace, primitive, args, params)
        return jnp.copy(result) if primitive.name == "stop_gradient" else result

    def custom(call: Any, *args: Any, **kwargs: Any) -> Any:
        given = {id(leaf) for leaf in jax.tree.leaves((args, kwargs)) if _is_concrete(leaf)}
        return jax.tree.map(lambda x: jnp.copy(x) if id(x) in given else x, call(*args, **kwargs))

    return _hooked(primitive, custom)


def _is_concrete(thing: Any) -> bool:
    real = isinstance(thing, jax.Array) and not isinstance(thing, jax.core.Tracer)
    return real and bool(jnp.issubdtype(thing.dtype, jnp.inexact))


@dataclass(frozen=True)
class _Operation:
    run: Callable[[list[Any]], Any]
    arguments: list[Any]
    origins: list[Origin | None]


class JaxGraph(Graph):
    def __init__(self, weights: Mapping[str, Any], tensors: Tensors) -> None:
        self.tensors = tensors
        self.operations: list[_Operation] = []
        # Holding each array keeps its id its own.
        self.known: dict[int, tuple[Origin, Any]] = {
            id(weight): (("weight", name), weight) for name, weight in weights.items()
        }
        self.values = dict(self.known.values())
        self.ends: dict[str, Origin | None] = {}
        self.hidden: set[str] = set()  # cuts inside a function that has its own derivative
        self.depth = 0

    def record(self, forward: Callable[[], None]) -> None:
        with _hooked(self._primitive, self._custom):
            forward()

    def cut(self, key: str, tensor: Any, value: Array) -> Any:
        new = self.values["cut", key] = self.tensors.replace(tensor, value)
        self.ends[key], self.known[id(new)] = self._origin(tensor), (("cut", key), new)
        if self.depth:
            self.hidden.add(key)
        return new

    def takes_gradient(self, key: str) -> bool:
        return key not in self.hidden

    def _origin(self, thing: Any) -> Origin | None:
        return self.known[id(thing)][0] if id(thing) in self.known else None

    def _primitive(self, process: Any, trace: Any, primitive: Any, args: Any, params: Any) -> Any:
        run = partial(process, trace, primitive, args, params)
        stopped = primitive.name == "stop_gradient"  # its result has no origin, like a constant
        return self._note(run, lambda given: primitive.bind(*given, **params), list(args), stopped)

    def _custom(self, call: Any, function: Any, *args: Any, **kwargs: Any) -> Any:
        flat, structure = jax.tree.flatten((args, kwargs))

        def again(given: list[Any]) -> Any:
            args, kwargs = jax.tree.unflatten(structure, given)
            return call(function, *args, **kwargs)

        traced = any(isinstance(leaf, jax.core.Tracer) for leaf in flat)
        return again(flat) if traced else self._note(partial(again, flat), again, flat)

    def _note(
        self,
        run: Callable[[], Any],
        again: Callable[..., Any],
        given: list[Any],
        stopped: bool = False,
    ) -> Any:
        origins = list(map(self._origin, given))
        if self.depth or not any(origins):
            return run()
        self.depth += 1
        try:
            result = run()
        finally:
            self.depth -= 1
        for index, leaf in enumerate([] if stopped else jax.tree.leaves(result)):
            origin, earlier = (len(self.operations), index), self._origin(leaf)
            if earlier and earlier[1] in self.hidden:
                self.hidden.remove(str(earlier[1]))
                self.ends[str(earlier[1])] = origin
            elif not earlier and _is_concrete(leaf):
                self.known[id(leaf)] = origin, leaf
        self.operations.append(_Operation(again, given, origins))
        return result

    def pullback(self, key: str, gradient: Array) -> Gradients:
        if (end := self.ends[key]) is None or key in self.hidden:
            return {}, {}
        needed = [end]
        for place, _ in needed:
            origins = self.operations[place].origins if isinstance(place, int) else []
            needed += [each for each in dict.fromkeys(origins) if each and each not in needed]
        sources = [origin for origin in needed if origin in self.values]

        def replay(*given: Any) -> Any:
            found = dict(zip(sources, given))
            for place in sorted({place for place, _ in needed if isinstance(place, int)}):
                step = self.operations[place]
                inputs = [found[o] if o else x for o, x in zip(step.origins, step.arguments)]
                found |= {(place, i): y for i, y in enumerate(jax.tree.leaves(step.run(inputs)))}
            return found[end]

        result, backward = jax.vjp(replay, *(self.values[origin] for origin in sources))
        parts = list(zip(sources, map(np.asarray, backward(jnp.asarray(gradient, result.dtype)))))
        inputs, weights = (
            {str(name): x for (kind, name), x in parts if kind == wanted}
            for wanted in ("cut", "weight")
        )
        return inputs, weights


def differentiate(function: Callable[[Any], Any], x: Any) -> tuple[Array, Array]:
    total, gradient = jax.value_and_grad(lambda given: jnp.sum(function(given)))(x)
    return np.asarray(total), np.asarray(gradient)
