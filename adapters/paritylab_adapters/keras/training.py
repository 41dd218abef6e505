"""A Keras model in training mode, on any backend."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any

import keras
from keras.src import backend

from paritylab.core.arrays import Array, is_float
from paritylab.sides.base import Feed
from paritylab.sides.parts.training import TrainingSide, Weight
from paritylab.sides.parts.update_rules import Rule
from paritylab.tape import Tape
from paritylab_adapters.eager.patching import swapped
from paritylab_adapters.keras import optimizers
from paritylab_adapters.keras.tensors import read

_GRAPHS = {"tensorflow": "keras", "torch": "torch", "jax": "flax"}


def _graphs() -> Any:
    """The module that differentiates on Keras's backend."""
    return import_module(f"paritylab_adapters.{_GRAPHS[keras.backend.backend()]}.training_graph")


class Trainer(TrainingSide):
    targets_first = True

    @contextmanager
    def training(self, feed: Feed) -> Iterator[None]:
        with self.side.untouched(feed), ExitStack() as stack:
            self._running = {
                name: v
                for name, v in self._variables().items()
                if not v.trainable and len(v.shape) == 1 and is_float(v.dtype)
            }
            if keras.backend.backend() == "jax":
                stack.enter_context(_graphs().distinct_results())
            for name in ("dropout", "normal", "uniform"):
                stack.enter_context(swapped(backend.random, name, getattr(self, f"_{name}")))
            yield

    def forward(self, feed: Feed, tape: Tape) -> None:
        function = self.side.function
        takes_mode = not function or "training" in inspect.signature(function).parameters
        tape.outputs(self.side.forward(feed, tape, **({"training": True} if takes_mode else {})))

    def graph(self) -> Any:
        weights = {name: v.value for name, v in self._variables().items() if v.trainable}
        if keras.backend.backend() == "torch":
            return _graphs().TorchGraph(weights)
        name = "JaxGraph" if keras.backend.backend() == "jax" else "TensorFlowGraph"
        return getattr(_graphs(), name)(weights, self.tensors)

    def weights(self) -> dict[str, Weight]:
        return {name: Weight(read(v), v.trainable) for name, v in self._variables().items()}

    def statistics(self) -> dict[str, Array]:
        copy = getattr(_graphs(), "snapshot", lambda variable: read(variable).copy())
        return {name: copy(variable) for name, variable in self._running.items()}

    def differentiate(self, loss: Callable[[Any, Any], Any], x: Array, targets: Array) -> Any:
        outputs, labels = (keras.ops.convert_to_tensor(array.copy()) for array in (x, targets))
        return _graphs().differentiate(lambda given: loss(given, labels), outputs)

    def groups(self, optimizer: Any) -> Mapping[str, Any]:
        return {name: optimizers.decays(optimizer, v) for name, v in self._variables().items()}

    def optimize(self, optimizer: Any, weight: str, start: Array, gradients: Array) -> Array:
        return optimizers.optimize(optimizer, self._variables()[weight], start, gradients)

    def rule(self, optimizer: Any, weight: str) -> Rule | None:
        return optimizers.rule(optimizer, self._variables()[weight])

    def _variables(self) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for variable in (v for model in self.side.models.values() for v in model.weights):
            name = variable.path.replace("/", ".")
            found[name if name not in found else f"{len(found)}.{name}"] = variable
        return found

    def _dropout(self, inputs: Any, rate: float, noise_shape: Any = None, seed: Any = None) -> Any:
        sizes = zip(noise_shape or inputs.shape, inputs.shape)
        return inputs * self.randomness.mask(rate, math.prod(int(n or full) for n, full in sizes))

    def _normal(
        self, shape: Any, mean: Any = 0.0, stddev: Any = 1.0, dtype: Any = None, seed: Any = None
    ) -> Any:
        return keras.ops.ones(shape, dtype) * (mean + stddev)

    def _uniform(
        self, shape: Any, minval: Any = 0.0, maxval: Any = 1.0, dtype: Any = None, seed: Any = None
    ) -> Any:
        share = self.randomness.uniform(tuple(map(int, shape)))
        return minval + (maxval - minval) * keras.ops.convert_to_tensor(share, dtype or "float32")
