"""Positions that a padding mask hides, whose values mean nothing."""

from collections.abc import Mapping

import numpy as np

from paritylab.arrays import Array, Shape


def padding_masks(inputs: Mapping[str, Array]) -> list[Array]:
    """[batch, positions] arrays, true where hidden, from the inputs that are named as masks."""
    found = []
    for name, array in inputs.items():
        if "mask" not in name.lower() or array.ndim != 2 or not np.isin(array, (0, 1)).all():
            continue
        ones = array.astype(bool)
        if "attention_mask" in name or ones.all(1).any():
            hidden = ~ones
        elif "key_padding" in name or (~ones).all(1).any():
            hidden = ones
        else:
            hidden = ones != ones[0, 0]
        padded_at_one_end = (np.diff(hidden, axis=1).sum(1) <= 1).all()
        if hidden.any() and padded_at_one_end and not hidden.all(1).any():
            found.append(hidden)
    return found


def hidden_in(shape: Shape, masks: list[Array]) -> Array | None:
    """Which elements of a tensor of this shape lie at hidden positions."""
    for mask in masks:
        count, length = mask.shape
        if len(shape) > 2 and shape[:2] == (count, length) and shape[2:] != (length, length):
            spread = mask.reshape(count, length, *[1] * (len(shape) - 2))
        elif len(shape) == 4 and (shape[0], shape[2]) == (count, length):
            spread = mask[:, None, :, None]
        elif len(shape) == 3 and shape[:2] == (length, count):
            spread = mask.T[..., None]
        elif len(shape) == 2 and shape[0] == count * length:
            spread = mask.reshape(-1, 1)
        else:
            continue
        return np.broadcast_to(spread, shape)
    return None
