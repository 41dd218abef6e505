"""The error of adding in a plain loop.

Rounding errors mostly cancel. But a term that repeats, as in a blank part of an image, rounds the
same way each time, so the error grows with the length of the sum and not with its root.
"""

import numpy as np

from paritylab.arrays import Array, rows
from paritylab.graph import Op


def loop_error(op: Op, x: Array) -> float:
    """The typical relative error of the op's means or sums, were they a loop in float32."""
    sums = _sums(op, x)
    if sums is None or not sums.size:
        return 0.0
    with np.errstate(all="ignore"):
        lost = sums.astype(np.float32).cumsum(1)[:, -1] - sums.sum(1, np.float64)
        errors = np.nan_to_num(lost / np.abs(sums).sum(1, np.float64), posinf=0, neginf=0)
    return float(np.sqrt(np.mean(np.square(errors))))


def _sums(op: Op, x: Array) -> Array | None:
    """One row of terms for each sum over a whole map or axis."""
    settings = op.settings
    form, adds = settings.get("form"), settings.get("function") in ("mean", "sum")
    if (op.kind == "reduce" and adds) or form in ("layer", "rms"):
        return rows(x, settings["axes"]).T
    if op.kind == "adaptive_pool" and adds and set(settings["size"]) == {1}:
        return rows(x, [0, -1 if settings.get("channels_last") else 1])
    if op.kind != "norm" or settings.get("running"):
        return None
    if form == "batch":
        return rows(x, settings["axes"])
    by_channel = rows(x, [0, *settings["axes"]])
    return by_channel.reshape(len(x) * settings["groups"], -1) if form == "group" else by_channel
