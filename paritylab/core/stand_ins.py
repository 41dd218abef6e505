"""What takes the place of a tensor that must not be overwritten, wherever it is read again."""

import weakref
from typing import Any, TypeVar

from paritylab.core.arrays import map_leaves

T = TypeVar("T")


class StandIns:
    """Each lives as long as the tensor that it stands for."""

    def __init__(self) -> None:
        self._by_id: dict[int, tuple[weakref.ref[Any], Any]] = {}

    def add(self, tensor: Any, stand_in: Any) -> None:
        if stand_in is not tensor:
            key = id(tensor)
            self._by_id[key] = weakref.ref(tensor, lambda _: self._by_id.pop(key, None)), stand_in

    def of(self, tensor: T) -> T:
        stand_in: T = self._by_id.get(id(tensor), (None, tensor))[1]
        return stand_in

    def within(self, tree: T) -> T:
        exchanged: T = map_leaves(lambda _, leaf: self.of(leaf), tree) if self._by_id else tree
        return exchanged
