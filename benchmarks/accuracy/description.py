"""One description of a model, from which each framework builds its own.

Images are channels first and sequences are [batch, time, features]. Weights are in torch's layouts.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

Array = np.ndarray
Rng = np.random.Generator
INPUT = -1


@dataclass(frozen=True, eq=False)
class Layer:
    """An `identity` layer builds to nothing. It marks a place where a fault may add a layer."""

    key: int
    kind: str
    inputs: tuple[int, ...]
    shape: tuple[int, ...]  # of its first input, in the correct model
    reads_image: bool
    gives_image: bool
    settings: Mapping[str, Any] = field(default_factory=dict)
    weights: Mapping[str, Array] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Any:
        return self.settings.get(name)

    @property
    def rank(self) -> int:
        return len(self.shape) - 2

    def set(self, **settings: Any) -> "Layer":
        return replace(self, settings={**self.settings, **settings})

    def load(self, **weights: Array | None) -> "Layer":
        """With these weights changed. None removes one."""
        merged = {**self.weights, **weights}
        kept = {role: np.array(w, np.float32) for role, w in merged.items() if w is not None}
        return replace(self, weights=kept)

    def becomes(self, kind: str, **settings: Any) -> "Layer":
        return replace(self, kind=kind, settings=settings, weights={})


@dataclass(frozen=True)
class Model:
    layers: Mapping[int, Layer]  # in running order; the last gives the output
    input: Array
    takes_image: bool

    def changed(self, *layers: Layer) -> "Model":
        return replace(self, layers={**self.layers, **{layer.key: layer for layer in layers}})

    def readers(self, key: int) -> list[Layer]:
        return [layer for layer in self.layers.values() if key in layer.inputs]

    def sole_reader(self, key: int) -> Layer | None:
        readers = self.readers(key)
        return readers[0] if len(readers) == 1 else None


class Inexpressible(Exception):
    """The framework has no way to write this layer."""


def pick(rng: Rng, *options: Any) -> Any:
    return options[rng.integers(len(options))]


def log_uniform(rng: Rng, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))
