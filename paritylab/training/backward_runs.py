"""Run one side backwards, a step at a time. Both sides do this on the same values and gradients."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from paritylab.align.views import View
from paritylab.core.arrays import Array, Tensor
from paritylab.core.store import Store
from paritylab.replay.rerun import rerun
from paritylab.sides.base import Feed, Side
from paritylab.sides.parts.training import TrainingSide, Weight
from paritylab.tape import Tape, Tensors

_POOL = 262_147  # a prime, so that no axis of a tensor sees the numbers repeat
_RESCALE = 0.7


@dataclass(frozen=True)
class Cut:
    """Where a step ends. The model goes on from here with the recorded value."""

    value: Tensor
    view: View | None  # from the recorded layout to this side's
    seed: str | None  # names the gradient that enters the step; None if it is not judged
    hidden: Array | None = None  # positions that take no gradient
    keeps_statistics: bool = False
    shake: float = 0.0  # if set, every rounding is to come out differently

    def laid_out(self, array: Array) -> Array:
        return self.view(array) if self.view else array

    def gradient(self) -> Array:
        start = zlib.crc32(str(self.seed).encode()) % _POOL
        gradient = np.resize(np.roll(_normals(), start), self.value.shape)
        return self.laid_out(gradient if self.hidden is None else gradient * ~self.hidden)

    def substitute(self) -> Array:
        value = np.asarray(self.value)
        if self.shake:  # by a function of the value, so that ties stay ties
            value = value * (1 + self.shake * np.sin(1e4 * value.astype(np.float64)))
        return self.laid_out(value)


@cache
def _normals() -> Array:
    return np.random.default_rng(0).standard_normal(_POOL, np.float32)


@dataclass(frozen=True)
class StepGradients:
    inputs: Mapping[str, Tensor]
    weights: Mapping[str, Tensor]


@dataclass
class BackwardRun:
    steps: dict[str, StepGradients] = field(default_factory=dict)
    weights: dict[str, Weight] = field(default_factory=dict)
    constant: set[str] = field(default_factory=set)  # cuts at which no gradient can be read
    # For each step, the running statistics that it changed, before and after.
    updates: dict[str, dict[str, tuple[Array, Array]]] = field(default_factory=dict)


class _Cutting(Side, Tensors):
    """A run that reads no value, and hands the tensor at each cut to the graph."""

    def __init__(self, side: TrainingSide, cuts: Mapping[str, Cut], store: Store) -> None:
        self.side, self.cuts, self.store = side, cuts, store
        self.tensors = self
        self.found, self.key = BackwardRun(), ""
        self.statistics: dict[str, Array] = {}

    def profile(self) -> Any:
        return self.side.profile()

    def holds(self, thing: object) -> bool:
        return self.side.tensors.holds(thing)

    def version(self, tensor: Any) -> int:
        return self.side.tensors.version(tensor)

    def spare(self, tensor: Any) -> Any:
        return self.side.tensors.spare(tensor)

    def read(self, tensor: Any) -> Any:
        return tensor

    def visit(self, key: str, _: Array) -> Array | None:
        if key not in self.cuts:
            return None
        self.key = key
        if self.cuts[key].keeps_statistics:
            before, self.statistics = self.statistics, self.side.statistics()
            self.found.updates[key] = {
                name: (before[name], now)
                for name, now in self.statistics.items()
                if name in before and now.tobytes() != before[name].tobytes()
            }
        return self.cuts[key].substitute()

    def replace(self, tensor: Any, array: Array) -> Any:
        return self.graph.cut(self.key, tensor, array)

    def run(self, feed: Feed, tape: Tape) -> None:
        with self.side.training(feed):
            self.statistics, self.graph = self.side.statistics(), self.side.graph()
            self.graph.record(partial(self.side.forward, feed, tape))
            for key, cut in self.cuts.items():
                if not self.graph.takes_gradient(key):
                    self.found.constant.add(key)
                if cut.seed is not None:
                    self.found.steps[key] = self._gradients(key, cut)

    def _gradients(self, key: str, cut: Cut) -> StepGradients:
        gradient = cut.gradient()
        parts = self.graph.pullback(key, gradient * _RESCALE if cut.shake else gradient)
        inputs, weights = (
            {name: self.store.put(x / _RESCALE if cut.shake else x) for name, x in part.items()}
            for part in parts
        )
        return StepGradients(inputs, weights)


def run_backwards(
    side: TrainingSide, feed: Feed, cuts: Mapping[str, Cut], folder: Path, with_weights: bool
) -> BackwardRun:
    with Store(folder) as store:
        run = _Cutting(side, cuts, store)
        rerun(run, feed, run.visit)
        for name, weight in side.weights().items() if with_weights else ():
            run.found.weights[name] = Weight(store.put(weight.value), weight.trainable)
    return run.found
