"""Find the numbers in whatever a model returns."""

import dataclasses
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from paritylab.core.arrays import Array
from paritylab.tape.tensors import Tensors

_DEEPEST = 4  # objects within objects
_MOST_PARTS = 256  # an object that holds more is hardly a result


class Part(NamedTuple):
    name: str
    content: Any  # a tensor or a NumPy array, if it is `readable`
    converted: bool = False  # the model did not return it as a tensor of its framework
    readable: bool = True


def parts_of(thing: Any, tensors: Tensors, name: str = "", depth: int = 0) -> Iterator[Part]:
    """Each tensor, array, number and list of numbers in a result, and whatever else it holds."""
    if tensors.holds(thing):
        yield Part(name, thing, converted=depth > 0)
    elif (array := _numbers(thing)) is not None:
        yield Part(name, array, converted=True)
    elif (items := _items(thing)) is not None and name.count(".") <= 64:
        yield from _within(items, tensors, name, depth)
    elif thing is not None:
        # Ports lay out a cache of keys and values as they please.
        opens = depth < _DEEPEST and not type(thing).__name__.endswith("Cache")
        inside = _within(tensors.members(thing) if opens else {}, tensors, name, depth + 1)
        found = list(islice(inside, _MOST_PARTS))
        if len(found) < _MOST_PARTS and any(part.readable for part in found):
            yield from found
        else:
            yield Part(name, thing, readable=False)


def _within(items: Mapping[Any, Any], tensors: Tensors, name: str, depth: int) -> Iterator[Part]:
    for key, member in items.items():
        yield from parts_of(member, tensors, f"{name}.{key}" if name else str(key), depth)


def _items(thing: Any) -> Mapping[Any, Any] | None:
    if isinstance(thing, Mapping):
        return thing
    if isinstance(thing, tuple | list):
        return dict(zip(getattr(thing, "_fields", range(len(thing))), thing))
    if dataclasses.is_dataclass(thing) and not isinstance(thing, type):
        return {f.name: getattr(thing, f.name) for f in dataclasses.fields(thing) if f.init}
    return None


def _numbers(thing: Any) -> Array | None:
    """A number, an array, or lists of numbers that make up a regular array."""
    if isinstance(thing, list) and thing:
        rows = [None if isinstance(row, np.ndarray) else _numbers(row) for row in thing]
        shapes = {None if row is None else row.shape for row in rows}
        return np.array(rows) if len(shapes) == 1 and None not in shapes else None
    if not isinstance(thing, int | float | complex | np.generic | np.ndarray):
        return None
    array = np.asarray(thing)
    return array if array.dtype.kind in "biufc" else None
