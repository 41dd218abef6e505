"""What the adapters that run a saved graph share."""

from collections.abc import Iterable

import numpy as np

from paritylab.core.arrays import Array, leaves
from paritylab.core.errors import listing
from paritylab.sides.base import Feed, InputSpec


def as_written(number: float) -> float:
    """Files keep settings in float32, which turns 1e-5 into 9.99999974738e-06."""
    return float(str(np.float32(number)))


def named_arrays(feed: Feed, specs: Iterable[InputSpec]) -> dict[str, Array]:
    """The feed's array for each of a graph's inputs, once it is seen to have that input's shape."""
    shapes = {spec.name: spec.shape for spec in specs}
    positional = list(leaves(feed.args).values())
    given = dict(zip(shapes, positional)) | dict(feed.kwargs)
    if given.keys() != shapes.keys() or len(positional) > len(shapes):
        raise ValueError(f"The model takes these inputs: {listing(shapes)}.")
    arrays = {name: np.asarray(given[name]) for name in shapes}
    for name, array in arrays.items():
        wanted = shapes[name] or array.shape
        if len(wanted) != array.ndim or any(
            n not in (None, m) for n, m in zip(wanted, array.shape)
        ):
            raise ValueError(f"The input '{name}' must have the shape {list(wanted)}.")
    return arrays
