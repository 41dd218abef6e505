"""Dense layers, embeddings and norms."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from paritylab.core.arrays import Array


def dense(
    x: Array,
    *,
    weight: Array,
    bias: Array | None = None,
    in_axes: int = 1,
    out_shape: Sequence[int] | None = None,
) -> Any:
    """`weight` is [out, in]. It spans the last `in_axes` axes, which become `out_shape`."""
    y = x.reshape(math.prod(x.shape[:-in_axes]), math.prod(x.shape[-in_axes:])) @ weight.T
    if bias is not None:
        y += bias
    return y.reshape(*x.shape[:-in_axes], *(out_shape or weight.shape[:1]))


def embedding(ids: Array, *, weight: Array) -> Any:
    """`weight` is [vocabulary, features]."""
    return weight[ids.astype(np.intp)]


def norm(
    x: Array,
    *,
    form: str,
    axes: Sequence[int],
    eps: float,
    groups: int = 1,
    running: bool = False,
    momentum: float | None = None,
    weight: Array | None = None,
    bias: Array | None = None,
    mean: Array | None = None,
    var: Array | None = None,
    eps_outside: bool = False,
    unbiased: bool = False,
    weight_offset: float = 0.0,
    cancellation: float = 0.0,
) -> Any:
    """`form` is "batch", "layer", "rms", "group" or "instance"; weights are flat, along `axes`.

    Layer and RMS norms take their statistics over `axes`. For the others, `axes` is the channel
    axis alone. With `running`, `mean` and `var` stand in for the statistics. `momentum` is the
    new batch's share of a running statistic. Where a framework takes the variance as
    E[x^2] - E[x]^2, `cancellation` is the largest mean^2 / variance, which multiplies its rounding.
    """
    along = [n if axis in [a % x.ndim for a in axes] else 1 for axis, n in enumerate(x.shape)]
    if running and mean is not None and var is not None:
        centred, variance = x - mean.reshape(along), var.reshape(along)
    else:
        centred, variance = moments(x, form, axes, groups, unbiased)
    scale = 1 / (np.sqrt(variance) + eps if eps_outside else np.sqrt(variance + eps))
    centred *= scale if weight is None else scale * (weight.reshape(along) + weight_offset)
    if bias is not None:
        centred += bias.reshape(along)
    return centred


def moments(
    x: Array, form: str, axes: Sequence[int], groups: int = 1, unbiased: bool = False
) -> tuple[Array, Array]:
    """A norm's centred input, and the variance that divides it (which broadcasts to x)."""
    over, shape = tuple(axis % x.ndim for axis in axes), x.shape
    channel = over[0]
    if form == "group":
        x = x.reshape(*shape[:channel], groups, -1, *shape[channel + 1 :])
    if form in ("batch", "group", "instance"):
        over = tuple(a for a in range(x.ndim) if a != channel and (a or form == "batch"))
    centred = x.copy() if form == "rms" else x - x.mean(over, keepdims=True)
    count = math.prod(x.shape[axis] for axis in over)
    variance = np.square(centred).sum(over, keepdims=True) / (count - unbiased)
    if form == "group":
        variance = np.repeat(variance.squeeze(channel + 1), shape[channel] // groups, channel)
    return centred.reshape(shape), variance
