"""What an adapter adds so that its models can be compared in training."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from paritylab.core.arrays import Array
from paritylab.graph import Call, Op, Trace
from paritylab.sides.base import Feed, Profile, Side
from paritylab.sides.parts.randomness import FixedRandomness, kept_scale, record_keeping_all
from paritylab.sides.parts.update_rules import Rule
from paritylab.tape import Tape

Gradients = tuple[dict[str, Array], dict[str, Array]]


class Graph(ABC):
    """One run's record of derivatives, cut into steps that can each be run backwards alone."""

    @abstractmethod
    def record(self, forward: Callable[[], None]) -> None:
        """Call `forward`, which calls `cut` at the end of each step."""

    @abstractmethod
    def cut(self, key: str, tensor: Any, value: Array) -> Any:
        """What the model goes on with in place of `tensor`."""

    @abstractmethod
    def pullback(self, key: str, gradient: Array) -> Gradients:
        """Run the step that ends at `key` backwards. What no gradient reaches is left out."""

    def takes_gradient(self, key: str) -> bool:
        """False where the framework keeps no derivative, since nothing before needs one."""
        return True


class Weight(NamedTuple):
    value: Any
    trainable: bool


class TrainingSide(Side):
    """Wraps an adapter's side, so that the ordinary pipeline sees it in training mode."""

    targets_first = False  # its framework's losses take the targets, and then the outputs

    def __init__(self, side: Any) -> None:
        self.side, self.tensors, self.randomness = side, side.tensors, FixedRandomness()

    @abstractmethod
    def training(self, feed: Feed) -> AbstractContextManager[None]:
        """Training mode, with `randomness` for random numbers. All is as it was afterwards."""

    @abstractmethod
    def forward(self, feed: Feed, tape: Tape) -> None:
        """Within `training`: call the model, and declare its outputs."""

    @abstractmethod
    def graph(self) -> Graph: ...

    @abstractmethod
    def weights(self) -> dict[str, Weight]:
        """Every weight as an array, in the framework's own layout."""

    @abstractmethod
    def statistics(self) -> dict[str, Array]:
        """Copies of the vectors that a forward pass may update, as they are now."""

    @abstractmethod
    def differentiate(self, loss: Callable[[Any, Any], Any], x: Array, targets: Array) -> Any:
        """The sum of `loss(x, targets)`, and its gradient at `x`, as arrays."""

    @abstractmethod
    def groups(self, optimizer: Any) -> Mapping[str, Any]:
        """For each weight that `optimizer` updates, a label shared by those it treats alike."""

    @abstractmethod
    def optimize(self, optimizer: Any, weight: str, start: Array, gradients: Array) -> Array:
        """`start` after each step of a fresh copy of `optimizer`, as it would treat `weight`."""

    def rule(self, optimizer: Any, weight: str) -> Rule | None:
        """The optimizer's declared settings, if they can be read."""
        return None

    def profile(self) -> Profile:
        profile: Profile = self.side.profile()
        return profile

    def prepare(self, text: Sequence[str], image: Path | None) -> Feed | None:
        feed: Feed | None = self.side.prepare(text, image)
        return feed

    def versions(self) -> dict[str, str]:
        return dict(self.side.versions())

    def run(self, feed: Feed, tape: Tape) -> None:
        self.randomness.draws, self.randomness.rolled_uniform = [], False
        with self.training(feed):
            self.forward(feed, tape)

    def record(self, feed: Feed, folder: Path, whole: bool | Container[str] = True) -> Trace:
        record = partial(super().record, feed, folder)
        trace = record(whole)
        if self.randomness.rolled_uniform:
            trace = record_keeping_all(self.randomness, record, partial(self.rerun, feed))
        return replace(trace, calls=tuple(map(_as_scaling, trace.calls)))


def _as_scaling(call: Call) -> Call:
    """What dropout comes to when its mask keeps everything."""
    if not call.op.is_random:
        return call
    scale = np.asarray(kept_scale(call.op.settings["rate"]))
    return replace(call, op=Op("arithmetic", {"function": "mul"}, {"operand": scale}))
