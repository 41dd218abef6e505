"""Positions that a padding mask hides, whose values mean nothing."""

from collections.abc import Iterator, Mapping

import numpy as np

from paritylab.core.arrays import Array, Shape, is_float

_BLOCKED = -1e4  # an additive mask holds this or less where it hides


def padding_masks(inputs: Mapping[str, Array]) -> list[Array]:
    """[batch, positions] arrays, true where hidden, from the inputs that are named as masks."""
    found: list[Array] = []
    for name, array in inputs.items():
        hidden = _hidden(name.lower(), array) if "mask" in name.lower() else None
        if hidden is None or any(np.array_equal(hidden, each) for each in found):
            continue
        padded_at_one_end = (np.diff(hidden, axis=1).sum(1) <= 1).all()
        if hidden.any() and padded_at_one_end and not hidden.all(1).any():
            found.append(hidden)
    return found


def _hidden(name: str, array: Array) -> Array | None:
    if array.ndim < 2 or not array.size or set(array.shape[1:-1]) - {1}:
        return None
    array = array.reshape(len(array), -1)
    marked: Array = array != 0
    named_for_padding = "padding" in name or "attention_mask" in name
    causal = np.tri(*array.shape, dtype=bool)
    if not named_for_padding and ((marked == causal).all() or (marked != causal).all()):
        return None
    if is_float(array.dtype) and (array[marked] <= _BLOCKED).all():
        return marked
    if not (array[marked] == 1).all():
        return None
    if "attention_mask" in name or marked.all(1).any():
        return ~marked
    if "key_padding" in name or (~marked).all(1).any():
        return marked
    return np.asarray(marked != marked[0, 0])


def hidden_in(
    shape: Shape, masks: list[Array], pair: tuple[Array, Array] | None = None
) -> Array | None:
    """Which elements of a tensor of this shape lie at hidden positions.

    A shape may fit in several ways, as when the batch and the positions share one axis. Then the
    two sides' tensors, if given as `pair`, choose the way that hides most of their difference.
    """
    ways = [np.broadcast_to(way, shape) for mask in masks for way in _spread(mask, shape)]
    if len(ways) < 2 or not pair or pair[0].shape != pair[1].shape:
        return ways[0] if ways else None
    with np.errstate(all="ignore"):
        apart = np.nan_to_num(np.abs(pair[0].astype(np.float64) - pair[1]), nan=1e30, posinf=1e30)
    return min(ways, key=lambda way: apart.sum(where=~way))


def _spread(mask: Array, shape: Shape) -> Iterator[Array]:
    count, length = mask.shape
    if len(shape) > 2 and shape[:2] == (count, length):
        yield mask.reshape(count, length, *[1] * (len(shape) - 2))
    if len(shape) == 4 and (shape[0], shape[2]) == (count, length):
        yield mask[:, None, :, None]
    if len(shape) > 2 and shape[:2] == (length, count):
        yield mask.T.reshape(length, count, *[1] * (len(shape) - 2))
    if len(shape) == 3 and shape[1] == length and shape[0] > count and not shape[0] % count:
        yield mask.repeat(shape[0] // count, 0)[..., None]  # the heads share the batch's axis
    if len(shape) == 2 and shape[0] == count * length:
        yield mask.reshape(-1, 1)
        yield mask.T.reshape(-1, 1)
