"""Ops that read or write chosen elements, copy elements, or make a tensor from nothing."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from paritylab.core.arrays import Array

Entries = Sequence[int | str | Sequence[int | None] | None]
_MERGES = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def _subscript(entries: Entries, arrays: Sequence[Array]) -> tuple[Any, ...]:
    remaining = iter(arrays)

    def one(entry: Any) -> Any:
        if isinstance(entry, str):
            return ... if entry == "..." else next(remaining)
        return slice(*entry) if isinstance(entry, Sequence) else entry

    return tuple(map(one, entries))


def _numbers_applied(x: Array, subscript: tuple[Any, ...]) -> tuple[Array, tuple[Any, ...]]:
    """The view of x that the subscript's single numbers choose, and the rest of the subscript."""
    numbers: list[Any] = []
    rest = []
    for entry in subscript:
        is_array = isinstance(entry, np.ndarray)
        if isinstance(entry, int) or (is_array and not entry.ndim and entry.dtype != bool):
            numbers.append(int(entry))
            continue
        rest.append(entry)
        axes = entry.ndim if is_array and entry.dtype == bool else entry is not None
        numbers += [...] if entry is ... else [slice(None)] * axes
    return x[tuple(numbers if ... in numbers else [*numbers, ...])], tuple(rest)


def _along(x: Array, indices: Array, axis: int, broadcasts: bool) -> tuple[Any, ...]:
    subscript: list[Array] = list(np.indices(x.shape if broadcasts else indices.shape, sparse=True))
    subscript[axis] = indices
    return tuple(subscript)


def _written(
    x: Array, subscript: Any, values: Array, function: str, numbers_first: bool = False
) -> Array:
    y = x.copy()
    view, subscript = _numbers_applied(y, subscript) if numbers_first else (y, subscript)
    if function == "set":
        view[subscript] = values
    else:
        _MERGES[function].at(view, subscript, values)
    return y


def index(x: Array, *arrays: Array, index: Entries, numbers_first: bool = False) -> Any:
    """NumPy's `x[...]`. An entry is one of `slice`'s, "...", or takes the next of `arrays`.

    That entry is "positions" for an array of integers, and "mask" for one of booleans. With
    `numbers_first`, as in torch, a single number drops its axis before the arrays apply.
    """
    subscript = _subscript(index, arrays)
    x, subscript = _numbers_applied(x, subscript) if numbers_first else (x, subscript)
    return x[subscript]


def put(
    x: Array,
    values: Array,
    *arrays: Array,
    index: Entries,
    function: str = "set",
    numbers_first: bool = False,
) -> Array:
    """A copy after `x[index] = values`. `function` may also be "add", "mul", "max" or "min"."""
    return _written(x, _subscript(index, arrays), values, function, numbers_first)


def overwrite(x: Array, *parts: Array, places: Sequence[Sequence[int]]) -> Any:
    """x after each of `parts` was written, in turn, to memory that it shares with x.

    `places` has the offset and then the strides, in elements, of x and of each part.
    """
    addresses = [
        np.broadcast_to(
            sum(map(np.multiply, np.indices(t.shape, sparse=True), strides), offset), t.shape
        )
        for t, (offset, *strides) in zip((x, *parts), places, strict=True)
    ]
    memory = np.zeros(max(where.max(initial=0) for where in addresses) + 1, x.dtype)
    for tensor, where in zip((x, *parts), addresses):
        memory[where] = tensor
    return memory[addresses[0]]


def gather(x: Array, indices: Array, *, axis: int, broadcasts: bool = True) -> Any:
    """`numpy.take_along_axis`. Without `broadcasts`, the result has the shape of `indices`."""
    return x[_along(x, indices, axis, broadcasts)]


def scatter(
    x: Array,
    indices: Array,
    values: Array,
    *,
    axis: int,
    function: str = "set",
    broadcasts: bool = True,
) -> Array:
    """Writes where `gather` reads. `function` is as for `put`."""
    if values.ndim and not broadcasts:
        values = values[tuple(map(slice, indices.shape))]
    return _written(x, _along(x, indices, axis, broadcasts), values, function)


def masked_scatter(x: Array, mask: Array, values: Array) -> Array:
    """The first of `values`, in order, go where the mask is true."""
    chosen = np.broadcast_to(mask, x.shape)
    return _written(x, chosen, values.ravel()[: chosen.sum()], "set")


def nonzero(x: Array, *, stacked: bool = False) -> Any:
    """One array of positions an axis or, `stacked`, one row for each element."""
    return np.argwhere(x) if stacked else np.nonzero(x)


def stack(*inputs: Array, axis: int) -> Array:
    return np.stack(inputs, axis)


def unstack(x: Array, *, axis: int) -> tuple[Array, ...]:
    return tuple(np.moveaxis(x, axis, 0))


def broadcast(x: Array, *, shape: Sequence[int], axes: Sequence[int] | None = None) -> Array:
    """`axes` gives the place in the result of each axis of x. By default they are the last."""
    added = [] if axes is None else [axis for axis in range(len(shape)) if axis not in axes]
    return np.broadcast_to(np.expand_dims(x, added), shape)


def meshgrid(*inputs: Array, indexing: str) -> tuple[Array, ...]:
    """`indexing` is "ij", or "xy" to exchange the first two axes."""
    return tuple(np.meshgrid(*inputs, indexing="xy" if indexing == "xy" else "ij"))


def tile(x: Array, *, repeats: Sequence[int]) -> Array:
    return np.tile(x, repeats)


def repeat(x: Array, counts: Array, *, axis: int | None) -> Array:
    """Each element so many times in a row. With no `axis`, x is flattened first."""
    return np.repeat(x, counts, axis)


def triangle(x: Array, *, upper: bool, diagonal: int = 0) -> Array:
    return np.triu(x, diagonal) if upper else np.tril(x, diagonal)


def diagonal(x: Array, *, axes: Sequence[int], offset: int = 0) -> Array:
    return np.diagonal(x, offset, *axes)


def frames(x: Array, *, axes: Sequence[int], sizes: Sequence[int], step: int = 1) -> Array:
    """Sliding windows, whose elements lie along new last axes."""
    sliding = [axis % x.ndim for axis in axes]
    every = tuple(slice(None, None, step if axis in sliding else 1) for axis in range(x.ndim))
    return sliding_window_view(x, tuple(sizes), tuple(axes))[every]


def one_hot(ids: Array, *, classes: int, axis: int = -1) -> Any:
    return np.moveaxis(ids[..., None] == np.arange(classes), -1, axis).astype(np.int64)


def arange(*, start: float, step: float, count: int) -> Any:
    return start + step * np.arange(count)


def full(*_: Array, shape: Sequence[int], value: float) -> Array:
    """An input lends only its shape or its type, as in `zeros_like`."""
    return np.full(shape, value)


def table(values: Array, *_: Array) -> Array:
    """Numbers that are simply given. Any further input lends only its type."""
    return values
