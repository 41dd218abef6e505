"""The usual losses in NumPy, and which of them reproduces a measured value and gradient."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from paritylab.core.arrays import Array
from paritylab.core.gaps import measure
from paritylab.ops.activations import softmax

Terms = Callable[[Array, Array, int], tuple[Array, Array]]
"""From outputs, targets and the class axis: the terms that are added up, and their gradient."""


def _from_logits(x: Array, t: Array, axis: int) -> tuple[Array, Array]:
    logs = softmax(x, axes=[axis], log=True)
    return -t * logs, np.exp(logs) * t.sum(axis, keepdims=True) - t


def _renormalised(x: Array, t: Array, axis: int) -> tuple[Array, Array]:
    terms, gradient = _from_logits(np.log(x), t, axis)
    return terms, gradient / x


_FORMS: tuple[tuple[str, str, Terms], ...] = (
    ("cross-entropy", "logits", _from_logits),
    ("cross-entropy", "probabilities", _renormalised),
    ("cross-entropy", "probabilities", lambda x, t, _: (-t * np.log(x), -t / x)),
    ("cross-entropy", "log-probabilities", lambda x, t, _: (-t * x, -t)),
    (
        "binary cross-entropy",
        "logits",
        lambda x, t, _: (np.logaddexp(0, x) - t * x, 1 / (1 + np.exp(-x)) - t),
    ),
    (
        "binary cross-entropy",
        "probabilities",
        lambda x, t, _: (-t * np.log(x) - (1 - t) * np.log1p(-x), (x - t) / (x * (1 - x))),
    ),
    ("squared error", "values", lambda x, t, _: ((x - t) ** 2, 2 * (x - t))),
    ("absolute error", "values", lambda x, t, _: (np.abs(x - t), np.sign(x - t))),
)


@dataclass(frozen=True)
class LossForm:
    kind: str
    takes: str
    smoothing: float
    divisor: float  # of the sum of all terms
    usual: dict[str, int]  # the divisors of the usual reductions
    error: float

    def traits(self) -> list[tuple[Any, str]]:
        """Each thing that can differ: its value, and a clause that follows "the loss"."""
        named = (
            name for name, n in self.usual.items() if math.isclose(n, self.divisor, rel_tol=1e-3)
        )
        reduction = next(named, f"sum / {self.divisor:.4g}")
        return [
            (self.kind, f"is the {self.kind}"),
            (self.takes, f"takes {self.takes}"),
            (self.smoothing, f"smooths the labels by {self.smoothing:g}"),
            (reduction, f"reduces by the {reduction}"),
        ]


def joined(value: Any, gradient: Array) -> Array:
    """A loss's value followed by its gradient."""
    return np.append(np.float64(value), gradient)


def loss_difference(a: Array, b: Array) -> float:
    return max(measure(a[:1], b[:1]).error, measure(a[1:], b[1:]).error)


@np.errstate(all="ignore")
def identify(found: Array, x: Array, targets: Array, axis: int, budget: float) -> LossForm | None:
    if not x.ndim or not np.isfinite(found).all():
        return None
    x, targets, classes = x.astype(np.float64), targets.astype(np.float64), x.shape[axis]
    for kind, takes, terms in _FORMS:
        by_class = kind == "cross-entropy"
        flat = np.full_like(targets, 1 / classes if by_class else 0.5)
        plain, smooth = (
            joined(y.sum(), g) for y, g in (terms(x, t, axis) for t in (targets, flat))
        )
        if not np.isfinite(smooth).all():
            continue
        # A loss is linear in its targets, and so in the smoothing.
        basis = np.stack([plain, smooth - plain][: 2 if "entropy" in kind else 1], 1)
        scale, *rest = np.linalg.lstsq(basis[1:], found[1:], rcond=None)[0]
        error = loss_difference(basis @ [scale, *rest], found)
        if scale and error <= 4 * budget:
            usual = {"sum": 1, "mean": x.size // classes if by_class else x.size}
            usual |= {"sum over the batch size": len(x), "mean of all elements": x.size}
            smoothing = abs(round(float(sum(rest) / scale), 4))
            return LossForm(kind, takes, smoothing, float(1 / scale), usual, error)
    return None
