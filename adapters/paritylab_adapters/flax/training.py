"""A linen or NNX model in training mode, with optax's optimizers."""

import inspect
import math
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen, nnx

from paritylab.core.arrays import Array
from paritylab.core.errors import ParityError
from paritylab.graph import Call, Trace, fingerprint
from paritylab.sides.base import Feed, Profile
from paritylab.sides.parts.training import TrainingSide, Weight
from paritylab.tape import Tape
from paritylab_adapters.eager.patching import hooked_body
from paritylab_adapters.eager.side import arguments
from paritylab_adapters.flax.modules import nnx_modules, untouched
from paritylab_adapters.flax.side import training_options
from paritylab_adapters.flax.training_graph import JaxGraph, differentiate, distinct_results

# Flax has no mode. By custom, a model is told through one of these arguments.
_SWITCHES = {"train": True, "training": True, "is_training": True}
_SWITCHES |= {"deterministic": False, "use_running_average": False}


def _named(tree: Any) -> dict[str, Any]:
    def name(path: Any) -> str:
        keys = [key for key in path if not isinstance(key, jax.tree_util.GetAttrKey)]
        return str(jax.tree_util.keystr(tuple(keys), simple=True, separator="."))

    return {name(path): leaf for path, leaf in jax.tree.leaves_with_path(tree)}


def _unless_traced(draw: Any, original: Any, key: Any, *args: Any, **kwargs: Any) -> Any:
    """Linen traces each weight's initializer to check its shape, which is no draw of the model's."""
    return (original if isinstance(key, jax.core.Tracer) else draw)(key, *args, **kwargs)


class Trainer(TrainingSide):
    def __init__(self, side: Any) -> None:
        # Weights are followed by identity, so each must be a JAX array of its own.
        side = replace(side, variables=jax.tree.map(jnp.array, side.variables))
        super().__init__(side)
        self.modules = nnx_modules(side.model)
        if side.variables is None and not self.modules:
            raise ParityError(
                "The weights of a JAX function cannot be found, so it cannot be trained. "
                "Give a linen module as (module, variables), or an NNX module."
            )
        self.root = self.modules.get("", self.modules)
        self.scope: Any = None  # linen's, while it runs
        taken = inspect.signature(side._signed()).parameters
        self.switches = {name: value for name, value in _SWITCHES.items() if name in taken}
        self._earlier: dict[bytes, Array] = {}  # each running statistic, by its updated bytes
        self._paths: tuple[Any, dict[str, Array]] = None, {}

    def profile(self) -> Profile:
        profile = super().profile()
        return replace(profile, inputs=tuple(s for s in profile.inputs if s.name not in _SWITCHES))

    @contextmanager
    def training(self, feed: Feed) -> Iterator[None]:
        self.scope = None
        with untouched(self.modules), distinct_results(), ExitStack() as stack:
            for name in ("bernoulli", "normal", "uniform"):
                function = inspect.unwrap(getattr(jax.random, name))
                hook = partial(_unless_traced, getattr(self, f"_{name}"))
                stack.enter_context(hooked_body(function, hook))
            for module in [self.root] if "" in self.modules else self.modules.values():
                module.train()
            if self.modules:
                held = nnx.state(self.root, nnx.Any(nnx.Param, nnx.BatchStat))
                nnx.update(self.root, jax.tree.map(jnp.array, held))
            yield

    def forward(self, feed: Feed, tape: Tape) -> None:
        def note_scope(method: Any, args: Any, kwargs: Any, context: Any) -> Any:
            self.scope = self.scope or context.module.scope
            return method(*args, **kwargs)

        args, kwargs = arguments(self.side._signed(), feed, tape, jnp.array)
        given = inspect.signature(self.side._signed()).bind_partial(*args, **kwargs).arguments
        switches = {name: value for name, value in self.switches.items() if name not in given}
        before = self.statistics()
        with linen.intercept_methods(note_scope), self.side.watched(tape):
            result = self.side.call(training_options(), args, {**kwargs, **switches})
        tape.outputs(result)
        after = self.statistics()
        self._earlier = {after[name].tobytes(): before[name] for name in before if name in after}

    def record(self, feed: Feed, folder: Path, whole: bool | Container[str] = True) -> Trace:
        trace = super().record(feed, folder, whole)
        return replace(trace, calls=tuple(map(self._before_update, trace.calls)))

    def _before_update(self, call: Call) -> Call:
        """A norm is described once it has run, but is known by the statistics it began with."""
        if call.op.kind != "norm" or "mean" not in call.op.weights:
            return call
        arrays = {role: np.asarray(weight) for role, weight in call.op.weights.items()}
        earlier = {r: self._earlier.get(arrays[r].tobytes(), arrays[r]) for r in ("mean", "var")}
        op = call.op.with_weights(**earlier)
        return replace(call, op=op, fingerprint=fingerprint((arrays | earlier).values()))

    def graph(self) -> JaxGraph:
        return JaxGraph(_named(self._parameters()), self.tensors)

    def weights(self) -> dict[str, Weight]:
        trees = ((self._others(), False), (self._parameters(), True))
        return {
            name: Weight(np.asarray(leaf), trainable)
            for tree, trainable in trees
            for name, leaf in _named(tree).items()
            if self.tensors.holds(leaf)
        }

    def statistics(self) -> dict[str, Array]:
        held = _named(self._others()).items()
        return {
            name: np.array(leaf)
            for name, leaf in held
            if self.tensors.holds(leaf) and leaf.ndim == 1 and leaf.dtype.kind == "f"
        }

    def differentiate(self, loss: Callable[[Any, Any], Any], x: Array, targets: Array) -> Any:
        return differentiate(lambda given: loss(given, jnp.asarray(targets)), jnp.asarray(x))

    def groups(self, optimizer: Any) -> Mapping[str, Any]:
        """An optax transformation can treat each weight in its own way, and does not say so."""
        if not hasattr(getattr(optimizer, "tx", optimizer), "init"):
            raise ParityError(
                f"A {type(optimizer).__name__} is not an optax optimizer. "
                "Give one, or a function that makes one."
            )
        return {name: name for name in _named(self._parameters())}

    def optimize(self, optimizer: Any, weight: str, start: Array, gradients: Array) -> Array:
        if self._paths[0] is not optimizer:
            self._paths = (
                optimizer,
                self._steps(getattr(optimizer, "tx", optimizer), start, gradients),
            )
        return self._paths[1][weight]

    def _steps(self, optimizer: Any, start: Array, gradients: Array) -> dict[str, Array]:
        def everywhere(array: Array) -> Any:
            """In the place of each weight and with its rank, which is what masks go by."""
            return jax.tree.map(
                lambda w: jnp.asarray(array.reshape(*[1] * (w.ndim - 1), -1)), self._parameters()
            )

        weights, path = everywhere(start), []
        state = optimizer.init(weights)
        for gradient in gradients:
            updates, state = optimizer.update(everywhere(gradient), state, weights)
            weights = jax.tree.map(jnp.add, weights, updates)
            path.append(_named(weights))
        return {
            name: np.reshape([each[name] for each in path], gradients.shape) for name in path[0]
        }

    def _parameters(self) -> Any:
        if self.side.variables is None:
            return nnx.state(self.root, nnx.Param)
        return self.side.variables.get("params", {})

    def _others(self) -> Any:
        if self.side.variables is None:
            return nnx.state(self.root, nnx.Not(nnx.Param))
        held = self.scope.root._variables if self.scope else self.side.variables
        return {name: collection for name, collection in held.items() if name != "params"}

    def _bernoulli(self, key: Any, p: Any = 0.5, shape: Any = None, **__: Any) -> Any:
        shape = np.shape(p) if shape is None else shape
        self.randomness.mask(1 - float(np.mean(p)), math.prod(shape))
        return jnp.ones(shape, bool)

    def _normal(self, key: Any, shape: Any = (), dtype: Any = None, **_: Any) -> Any:
        return jnp.ones(shape, dtype)

    def _uniform(
        self,
        key: Any,
        shape: Any = (),
        dtype: Any = None,
        minval: Any = 0.0,
        maxval: Any = 1.0,
        **_: Any,
    ) -> Any:
        return jnp.asarray(minval + (maxval - minval) * self.randomness.uniform(shape), dtype)
