"""Capture for a framework whose tensors are written in place, and share memory as views."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

from paritylab.graph import Op
from paritylab.tape import Tape
from paritylab.tape.tensors import Known
from paritylab_adapters.eager.capture import Capture

_REMEMBERED = 4096  # writes to one tensor's memory


class _Write(NamedTuple):
    version: int  # that it left the memory at
    key: str  # of the view that was written
    place: Sequence[int]
    dtype: Any


class WritingCapture(Capture, ABC):
    """Its `Tensors.version` is shared by all views of one memory."""

    def __init__(self, tape: Tape) -> None:
        super().__init__(tape)
        self._writes: Known[deque[_Write]] | None = None

    @abstractmethod
    def owner(self, tensor: Any) -> Any:
        """The tensor that this one is a view of, or else itself."""

    @abstractmethod
    def place(self, tensor: Any) -> Sequence[int] | None:
        """Its offset in its owner's memory, and then its strides, in elements."""

    @abstractmethod
    def becomes_value(self, constant: Any) -> None:
        """Stop taking it for a constant."""

    @contextmanager
    def in_place(self, in_place: bool = True) -> Iterator[None]:
        """A context in which a substituted value is written into the tensor that it replaces."""
        self.tensors.in_place = in_place
        try:
            yield
        finally:
            self.tensors.in_place = False

    def before_writing(self, target: Any, arguments: Any) -> None:
        """A constant, such as a cache, becomes a value once a value is written to a view of it."""
        owner = self.owner(target)
        is_fed = not all(map(self.is_constant, self.tensors_in(arguments)))
        if is_fed and owner is not target and self.is_constant(owner):
            origins = self._origins({"value": owner}, [owner]) if self.tape.describes else None
            self.becomes_value(owner)
            with self.in_place():
                self.tape.call("constant", partial(Op, "opaque"), [], owner, origins)

    def as_it_was(self, constant: Any, copy: Any) -> Any:
        """An op must hold the weights that it was given, and not what it wrote over them."""
        self.are_constant([copy])
        if self.tape.prepared:
            self.tape.prepared.alias(copy, constant)
        return copy

    def wrote(self, tensor: Any) -> None:
        """Note a write that the tape has just recorded."""
        key, place, owner = self.tape.key(tensor), self.place(tensor), self.owner(tensor)
        if key and place:
            self._writes = self._writes or Known(self.tensors)
            writes = self._writes.get(owner) or deque(maxlen=_REMEMBERED)
            writes.append(_Write(self.tape.keys.version(tensor), key, place, tensor.dtype))
            self._writes.set(owner, writes)

    def recognised(self, tree: Any) -> Any:
        """A value that was written through another view of its memory becomes a new value."""
        for tensor in self.tensors_in(tree) if self._writes else ():
            if later := self._missed(tensor):
                places = (self.place(tensor), *(write.place for write in later))
                keys = [self.tape.key(tensor), *(write.key for write in later)]
                with self.in_place():
                    self.emit("overwrite", Op("overwrite", {"places": places}), keys, tensor, ())
        return tree

    def _missed(self, tensor: Any) -> list[_Write]:
        """The writes since a value was recorded, if all of them were."""
        if not (self._writes and self.tape.key(tensor)) or self.tape.is_current(tensor):
            return []
        known = self.tape.keys.version(tensor)
        later = [w for w in self._writes.get(self.owner(tensor)) or () if w.version > known]
        is_all = 0 < len(later) < _REMEMBERED and later[-1].version == self.tensors.version(tensor)
        return later if is_all and all(write.dtype == tensor.dtype for write in later) else []
