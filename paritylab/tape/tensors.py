"""How a tape reads and replaces a framework's tensors, and tells them apart."""

import weakref
from collections.abc import Mapping
from typing import Any, Generic, TypeVar

import numpy as np

from paritylab.core.arrays import Array

T = TypeVar("T")


def dtype_name(x: Any) -> str:
    """NumPy's name for the type of any framework's tensor."""
    return str(getattr(x.dtype, "name", x.dtype)).rpartition(".")[2].rstrip("_")


class Tensors:
    """How a framework's tensors become NumPy arrays and back. This base serves NumPy itself."""

    immutable = False  # an array that `read` gave never changes afterwards
    in_place = False  # the operation that is being recorded wrote its result over an input

    def holds(self, thing: object) -> bool:
        return isinstance(thing, np.ndarray)

    def read(self, tensor: Any) -> Array:
        return np.asarray(tensor)

    def borrow(self, tensor: Any) -> Any:
        """As `read`, but a tensor on a device may stay there as a `Resident`."""
        return self.read(tensor)

    def replace(self, tensor: Any, array: Array) -> Any:
        """A tensor to use in place of `tensor`, of its type and device, with these values."""
        return np.array(array, tensor.dtype, order="C")

    def spare(self, tensor: Any) -> Any:
        """A copy that `replace` may write over. None is needed if it never writes in place."""
        return tensor

    def contiguous(self, array: Array) -> Array:
        """The array in C order. A framework may transpose faster than NumPy does."""
        return np.asarray(array, order="C")

    def version(self, tensor: Any) -> int:
        """A number that changes when the tensor is written in place."""
        return 0

    def members(self, thing: Any) -> Mapping[str, Any]:
        """What to compare of an object that a model returns, such as a distribution."""
        attributes = {} if callable(thing) else getattr(thing, "__dict__", {})
        return {name: member for name, member in attributes.items() if not name.startswith("_")}


class Known(Generic[T]):
    """A fact about each of some tensors, which does not keep them alive."""

    def __init__(self, tensors: Tensors) -> None:
        self._version = tensors.version
        self._by_id: dict[int, tuple[weakref.ref[Any], int, T]] = {}

    def set(self, tensor: Any, fact: T) -> None:
        self._by_id[id(tensor)] = weakref.ref(tensor), self._version(tensor), fact

    def get(self, tensor: object) -> T | None:
        entry = self._by_id.get(id(tensor))
        return entry[2] if entry and entry[0]() is tensor and tensor is not None else None

    def version(self, tensor: object) -> int:
        """The version that a known tensor had when its fact was set."""
        return self._by_id[id(tensor)][1]

    def is_current(self, tensor: object) -> bool:
        """Whether the tensor is known, and has not been written since."""
        return self.get(tensor) is not None and self.version(tensor) == self._version(tensor)
