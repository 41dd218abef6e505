"""What the adapters' `fixes` modules share."""

from collections.abc import Callable, Sequence
from typing import Any

from paritylab.diagnose.fitting import number
from paritylab.graph import Op

Writer = Callable[[Op, Op], str | None]
"""Gives B's code for the op that A computes, given that and the op that B computes."""
SLIDING = ("padding", "pad-value", "pool-count", "ceil-mode", "stride", "dilation")


def short(values: Sequence[Any]) -> Any:
    """One value, if it serves every axis."""
    return values[0] if len(set(values)) == 1 else tuple(values)


def eps_of(op: Op) -> str:
    return number(float(f"{op.settings['eps']:.7g}"))  # it may have been stored in float32


def is_plain_norm(op: Op) -> bool:
    return not any(map(op.settings.get, ("eps_outside", "unbiased", "weight_offset")))


def is_training(op: Op) -> bool:
    return bool(op.settings.get("active")) or not op.settings.get("running", True)


def flatten_axes(wanted: Op, found: Op) -> tuple[int, ...] | None:
    """How to reorder the axes after the batch, so that B flattens as A does."""
    if wanted.kind != "reshape" or not wanted.settings["flattens"]:
        return None
    return tuple(found.settings["order"].index(axis) + 1 for axis in wanted.settings["order"])
