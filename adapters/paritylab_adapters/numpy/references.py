"""Put watched stand-ins in place of the arrays and the `numpy` that a function refers to.

A plain array tells no one when it is indexed or transposed, and `np.arange` when it makes one.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import CellType
from typing import Any

import numpy as np

from paritylab.core.arrays import Array
from paritylab.core.reachable import Reference, reachable
from paritylab.registry import adapter_of
from paritylab.tape import Tape
from paritylab_adapters.numpy.arrays import (
    Watched,
    WatchedFunction,
    WatchedNumpy,
    constant,
    is_numpys_function,
)

_one_at_a_time = threading.RLock()  # two sides may refer to the same variables


def _references(function: Any) -> list[Reference]:
    found = reachable(function, lambda x: not np.isscalar(x) and adapter_of(x) is None)
    return [each for each in found if isinstance(each.holder, dict | list | CellType)]


def _stand_in(thing: Any) -> Any:
    if type(thing) is np.ndarray and thing.dtype.kind not in "OSUMm":
        view = constant(thing)
        view.stands_for = thing
        return view
    if thing is np:
        return WatchedNumpy(np.__name__)
    return WatchedFunction(thing) if is_numpys_function(thing) else None


def _exchange(reference: Reference, old: Any, new: Any) -> None:
    """Unless the function has put something else there."""
    holder, key = reference.holder, reference.key
    if isinstance(holder, CellType):
        if holder.cell_contents is old:
            holder.cell_contents = new
    elif (key in holder if isinstance(holder, dict) else key < len(holder)) and holder[key] is old:
        holder[key] = new


class State:
    """The function's own arrays that it writes to, such as a cache. Each run finds them as they were."""

    def __init__(self) -> None:
        self._before: dict[int, tuple[Array, Array]] = {}

    def about_to_write(self, array: Array) -> None:
        if id(array) not in self._before and array.flags.writeable:
            self._before[id(array)] = array, array.copy()

    @contextmanager
    def kept(self) -> Iterator[None]:
        self._before = {key: (array, array.copy()) for key, (array, _) in self._before.items()}
        try:
            yield
        finally:
            for array, content in reversed(self._before.values()):
                np.copyto(array, content)


@contextmanager
def watched_references(function: Any, tape: Tape) -> Iterator[None]:
    with _one_at_a_time:
        stand_ins: dict[int, Any] = {}  # tied weights stay one array
        references = _references(function)
        for each in references:
            if (
                stand_in := stand_ins.setdefault(id(each.thing), _stand_in(each.thing))
            ) is not None:
                _exchange(each, each.thing, stand_in)
                if tape.prepared:
                    tape.prepared.name(stand_in, each.name)
        try:
            yield
        finally:
            for each in references:
                if (stand_in := stand_ins[id(each.thing)]) is not None:
                    _exchange(each, stand_in, each.thing)
            for each in _references(function):  # what the function has kept, such as a cache
                if isinstance(each.thing, Watched):
                    _exchange(each, each.thing, np.asarray(each.thing))
