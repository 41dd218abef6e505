"""Statistics, running totals, and the ops that put elements in order."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from paritylab.core.arrays import Array

_RUNNING: dict[str, np.ufunc] = {
    "sum": np.add,
    "prod": np.multiply,
    "max": np.maximum,
    "min": np.minimum,
    "logsumexp": np.logaddexp,
}


def statistic(
    x: Array,
    *,
    function: str,
    axes: Sequence[int],
    keepdims: bool = False,
    correction: float = 0,
    power: float = 2,
) -> Any:
    """`function` is "var" or "std" (over n - `correction`), "norm" (of this `power`), "prod" or
    "logsumexp"."""
    over = tuple(axes)
    if function in ("var", "std"):
        return getattr(np, function)(x, over, ddof=correction, keepdims=keepdims)
    if function == "norm":
        return np.linalg.vector_norm(x, axis=over, keepdims=keepdims, ord=power)
    return _RUNNING[function].reduce(x, over, keepdims=keepdims)


def count(x: Array, *, function: str, axes: Sequence[int], keepdims: bool = False) -> Any:
    """`function` is "any", "all" or "count_nonzero"."""
    return getattr(np, function)(x, tuple(axes), keepdims=keepdims)


def normalize(x: Array, *, axes: Sequence[int], eps: float, power: float = 2) -> Any:
    """x over its norm, or over `eps` where that is larger."""
    return x / np.maximum(statistic(x, function="norm", axes=axes, keepdims=True, power=power), eps)


def cumulative(
    x: Array,
    *,
    function: str,
    axis: int,
    reverse: bool = False,
    exclusive: bool = False,
    in_integers: bool = False,
) -> Array:
    """A running "sum", "prod", "max", "min" or "logsumexp". `exclusive` omits the element itself."""
    merge, order = _RUNNING[function], slice(None, None, -1 if reverse else 1)
    totals = merge.accumulate(np.moveaxis(x.astype(np.int64) if in_integers else x, axis, 0)[order])
    if exclusive:
        totals = np.concatenate([np.full_like(totals[:1], merge.identity), totals[:-1]])
    return np.moveaxis(totals[order], 0, axis)


def sort(
    x: Array,
    *,
    axis: int | None,
    returns: Sequence[str],
    descending: bool = False,
    k: int | None = None,
    keepdims: bool = True,
    pivot: int | None = None,
) -> tuple[Array, ...]:
    """The first `k` in order, as "values" and "indices": a sort, a top-k or an argmax.

    With no `axis`, x is flattened first. Without `keepdims`, k is 1 and its axis is dropped. With a
    `pivot`, the framework promises no order among that many first results, nor among the rest.
    """
    x, axis = (x.ravel(), 0) if axis is None else (x, axis)
    if descending:  # flipped twice, so that the first of equal elements stays first
        order = x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, "stable"), axis)
    else:
        order = np.argsort(x, axis, "stable")
    order = order.take(np.arange(x.shape[axis])[:k], axis)
    found = {"indices": order, "values": np.take_along_axis(x, order, axis)}
    return tuple(found[name] if keepdims else found[name].squeeze(axis) for name in returns)


def is_sorted_rightly(x: Array, results: Sequence[Array], **settings: Any) -> bool:
    """Whether `sort` could give these results, since ties and a `pivot` leave it a choice."""
    (wanted,) = sort(x, **{**settings, "returns": ["values"], "keepdims": True})
    x, axis = (x.ravel(), 0) if settings["axis"] is None else (x, settings["axis"])

    def settled(values: Array) -> Array:
        if settings.get("pivot") is None:
            return values
        parts = np.split(values, [settings["pivot"]], axis)
        return np.concatenate([np.sort(part, axis) for part in parts], axis)

    for name, result in zip(settings["returns"], results, strict=True):
        if result.size != wanted.size:
            return False
        found = result.reshape(wanted.shape)
        if name == "indices":
            found = np.take_along_axis(x, found.astype(np.intp), axis)
        if not np.array_equal(settled(found), settled(wanted), equal_nan=True):
            return False
    return True


def bucket(edges: Array, x: Array, *, right: bool = False) -> Any:
    """`numpy.searchsorted`."""
    return np.searchsorted(edges, x, "right" if right else "left")


def histogram(x: Array, *, bins: int, low: float, high: float) -> Array:
    """Counts in equal bins. The last one includes `high`."""
    return np.histogram(x, bins, (low, high))[0]
