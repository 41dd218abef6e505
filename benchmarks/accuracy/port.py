"""What the torch and Keras builders share: a layer is a short chain of named parts."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from benchmarks.accuracy.description import INPUT, Array, Layer, Model

_RECIPES = ("loss", "optimizer")
_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]


class Part(NamedTuple):
    role: str  # "main" computes; others are "pad", "activation", "scale", "flip" and "glue"
    call: Callable[..., Any]
    name: str = ""  # none for code written inline


class Port(ABC):
    """One framework's version of the models of one seed."""

    framework: str

    def __init__(self, seed: int, precision: str = "float32", trains: bool = False) -> None:
        self.seed, self.precision, self.trains = seed, precision, trains
        self._built: dict[Layer, list[Part]] = {}

    @abstractmethod
    def build(self, layer: Layer) -> Iterator[Part]: ...

    @abstractmethod
    def assemble(self, model: Model) -> Any:
        """The framework's own model, as its user would pass it to paritylab."""

    @abstractmethod
    def tensor(self, array: Array, image: bool) -> Any: ...

    @abstractmethod
    def array(self, tensor: Any, image: bool) -> Array: ...

    def laid_out(self, array: Array, image: bool) -> Array:
        return array

    def _rng(self, *topic: object) -> np.random.Generator:
        return np.random.default_rng([self.seed, *f"{self.framework}{topic}".encode()])

    def prefers(self, habit: str, layer: Layer | None = None) -> bool:
        """A choice between two correct ways to write something. A fault does not change it."""
        return bool(self._rng(habit, layer and layer.key).integers(2))

    def name(self, layer: Layer, role: str) -> str:
        return "".join(self._rng("name", layer.key, role).choice(_SYLLABLES, 4))

    def names(self, model: Model, key: int) -> dict[str, str]:
        """The name of each of a layer's parts, by role."""
        if (kind := model.layers[key].kind) in _RECIPES:
            return {"main": kind}
        return {part.role: part.name for part in self.parts(model.layers[key]) if part.name}

    def parts(self, layer: Layer) -> list[Part]:
        if layer.kind in _RECIPES:
            return []
        # Running a layer in training mode changes it, so it is built anew for each use.
        if layer not in self._built or layer["training"]:
            self._built[layer] = list(self.build(layer))
        return self._built[layer]

    def apply(self, parts: Sequence[Part], tensors: Sequence[Any]) -> Any:
        for part in parts:
            tensors = [part.call(*tensors)]
        return tensors[0]

    def flow(self, model: Model, parts: Mapping[int, Sequence[Part]], x: Any) -> dict[int, Any]:
        values = {INPUT: x}
        for key, layer in model.layers.items():
            values[key] = self.apply(parts[key], [values[source] for source in layer.inputs])
        return values

    def all_parts(self, model: Model) -> dict[int, list[Part]]:
        return {key: self.parts(layer) for key, layer in model.layers.items()}

    def alone(self, layer: Layer, values: Mapping[int, Array]) -> Array:
        tensors = [self.tensor(values[key], layer.reads_image) for key in layer.inputs]
        return self.array(self.apply(self.parts(layer), tensors), layer.gives_image)

    def run(self, model: Model) -> dict[int, Array]:
        """Every layer's output, in the description's layout."""
        values = self.flow(
            model, self.all_parts(model), self.tensor(model.input, model.takes_image)
        )
        arrays = {k: self.array(values[k], layer.gives_image) for k, layer in model.layers.items()}
        return {INPUT: model.input, **arrays}
