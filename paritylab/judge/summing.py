"""The error of adding in a plain loop, and of taking a variance in the same pass as the mean.

Rounding errors mostly cancel. But a term that repeats, as in a blank part of an image, rounds the
same way each time, so the error grows with the length of the sum and not with its root.
"""

import numpy as np

from paritylab.budgets.budget import Budget
from paritylab.core.arrays import Array, rows
from paritylab.core.gaps import measure
from paritylab.graph import Op

_LOPSIDED = 4  # times more error of one sign than of the other is no accident


def loop_error(op: Op, x: Array) -> float:
    """The typical relative error of the op's means or sums, were they a loop in float32."""
    sums = _sums(op, x)
    if sums is None or not sums.size:
        return 0.0
    with np.errstate(all="ignore"):
        lost = sums.astype(np.float32).cumsum(1)[:, -1] - sums.sum(1, np.float64)
        errors = np.nan_to_num(lost / np.abs(sums).sum(1, np.float64), posinf=0, neginf=0)
    return float(np.sqrt(np.mean(np.square(errors))))


def is_one_pass_variance(op: Op, x: Array, scaled: Array, error: Array, budget: Budget) -> bool:
    """Whether a norm's error is that of E[x²] - E[x]². `scaled` is its result less its bias.

    That scales each row a little, by more where the mean is large. A wrong eps or formula would
    move every row the same way.
    """
    terms, rights, errors = (_sums(op, each) for each in (x, scaled, error))
    if terms is None or rights is None or errors is None or op.settings["form"] == "rms":
        return False
    gains = (errors * rights).sum(1) / np.maximum(np.square(rights).sum(1), np.finfo(float).tiny)
    ratios = np.square(terms.mean(1)) / (terms.var(1) + max(op.settings["eps"], 1e-30))
    up, down = gains[gains > 0].sum(), -gains[gains < 0].sum()
    return bool(
        (np.abs(gains) <= budget.error * (1 + 2 * ratios)).all()
        and max(up, down) < _LOPSIDED * min(up, down)
        and budget.allows(measure(rights * (1 + gains[:, None]), rights + errors))
    )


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
