"""A side in training mode, and what its adapter must add to run it backwards."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from paritylab.arrays import Array
from paritylab.errors import ParityError
from paritylab.graph import Call, Op, Trace
from paritylab.registry import adapters
from paritylab.sides.base import Feed, Profile, Side
from paritylab.sides.code import load_object
from paritylab.sides.hosts import Host
from paritylab.tape import Tape
from paritylab.training.dice import Dice, kept_scale, record_keeping_all
from paritylab.training.update_rules import Rule

T = TypeVar("T")
Gradients = tuple[dict[str, Array], dict[str, Array]]
"""At the cuts where a step begins, by key; and of its weights, by name."""


class Graph(ABC):
    """One run's record of derivatives, cut into steps that can each be run backwards alone."""

    @abstractmethod
    def record(self, forward: Callable[[], None]) -> None:
        """Call `forward`, which calls `cut` at the end of each step."""

    @abstractmethod
    def cut(self, key: str, tensor: Any, value: Array) -> Any:
        """What the model goes on with in place of `tensor`."""

    @abstractmethod
    def pull(self, key: str, gradient: Array) -> Gradients:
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
        self.side, self.tensors, self.dice = side, side.tensors, Dice()

    @abstractmethod
    def training(self, feed: Feed) -> AbstractContextManager[None]:
        """Training mode, with `dice` for random numbers. All is as it was afterwards."""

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
        self.dice.draws, self.dice.rolled_uniform = [], False
        with self.training(feed):
            self.forward(feed, tape)

    def record(self, feed: Feed, folder: Path, whole: bool | Container[str] = True) -> Trace:
        record = partial(super().record, feed, folder)
        trace = record(whole)
        if self.dice.rolled_uniform:
            trace = record_keeping_all(self.dice, record, partial(self.rerun, feed))
        return replace(trace, calls=tuple(map(_as_scaling, trace.calls)))


def _as_scaling(call: Call) -> Call:
    """What dropout comes to when its mask keeps everything."""
    if not call.op.is_random:
        return call
    scale = np.asarray(kept_scale(call.op.settings["rate"]))
    return replace(call, op=Op("arithmetic", {"function": "mul"}, {"operand": scale}))


def in_training(side: Side) -> Side:
    profile = side.profile()
    adapter = adapters().get(profile.framework)
    if not (profile.live and adapter and adapter.has("training")):
        able = ", ".join(name for name, each in adapters().items() if each.has("training"))
        raise ParityError(
            f"It cannot be run in training. Give a live model of one of these: {able}."
        )
    trainer: TrainingSide = adapter.part("training").Trainer(side)
    return trainer


def ask(host: Host, job: Callable[..., T], *args: Any) -> Future[T]:
    """Start a job that takes a `TrainingSide`, on a host that has been given one."""
    return host.submit(job, *args)


def loaded(thing: Any) -> Any:
    """A loss or an optimizer, which the command line names as FILE.py:NAME."""
    if not isinstance(thing, str):
        return thing
    module, _, name = thing.rpartition(":")
    if not module:
        raise ParityError(f"'{thing}' names no loss or optimizer. Write it as FILE.py:NAME.")
    return load_object(module, name)
