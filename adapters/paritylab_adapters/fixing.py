"""What the adapters' `fixes` modules share."""

from collections.abc import Callable, Sequence
from typing import Any

from paritylab.core.errors import number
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
    return op.is_random or (op.kind == "norm" and not op.settings.get("running"))


def flatten_axes(wanted: Op, found: Op) -> tuple[int, ...] | None:
    """How to reorder the axes after the batch, so that B flattens as A does."""
    if wanted.kind != "reshape" or not wanted.settings["flattens"]:
        return None
    return tuple(found.settings["order"].index(axis) + 1 for axis in wanted.settings["order"])


def norm_with_eps(op: Op, template: str) -> str:
    """`template` has a place for the form, as in "Batch" or "RMS", and then one for eps."""
    form = op.settings["form"]
    return template.format("RMS" if form == "rms" else form.title(), eps_of(op))


def layer_fix(wanted: Op, name: Callable[[Op], str], softmax: Writer) -> str | None:
    """For `missing-layer`. `name` gives an op's class, and `softmax` its code."""
    if wanted.kind == "identity":
        return "Remove this layer from B."
    if wanted.kind == "softmax":
        return (code := softmax(wanted, wanted)) and f"Add {code}"
    known = wanted.kind in ("norm", "conv", "dense", "pool")
    return f"Add {name(wanted)}(...), with A's settings and weights" if known else None
