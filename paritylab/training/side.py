"""A side in training mode, and what its adapter must add to run it backwards."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from paritylab.core.errors import ParityError
from paritylab.registry import adapters
from paritylab.sides.base import Side
from paritylab.sides.code import load_object
from paritylab.sides.hosts import Host
from paritylab.sides.parts import parts
from paritylab.sides.parts.training import TrainingSide

T = TypeVar("T")
"""At the cuts where a step begins, by key; and of its weights, by name."""


def in_training(side: Side) -> Side:
    profile = side.profile()
    adapter = adapters().get(profile.framework)
    if not (profile.live and adapter and adapter.has("training")):
        able = ", ".join(name for name, each in adapters().items() if each.has("training"))
        raise ParityError(
            f"It cannot be run in training. Give a live model of one of these: {able}."
        )
    side.make_writable()
    trainer: TrainingSide = parts(adapter)["training"].Trainer(side)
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
