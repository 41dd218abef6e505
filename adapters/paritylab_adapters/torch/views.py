"""Follow writes in place to the other tensors that share the written memory."""

from collections import deque
from typing import Any, NamedTuple

import torch
from torch.utils.weak import WeakIdKeyDictionary

from paritylab.graph import Op
from paritylab.tape import Tape

_REMEMBERED = 4096  # writes to one tensor's memory


class _Write(NamedTuple):
    version: int  # that it left the memory at
    key: str  # of the view that was written
    place: tuple[int, ...]
    dtype: Any


def _place(tensor: Any) -> tuple[int, ...]:
    return tensor.storage_offset(), *tensor.stride()


def _owner(tensor: Any) -> Any:
    return tensor if tensor._base is None else tensor._base


class Writes:
    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        self._by_owner = WeakIdKeyDictionary()

    def __bool__(self) -> bool:
        return bool(self._by_owner)

    def add(self, tensor: Any) -> None:
        """Note a write that the tape has just recorded."""
        is_plain = type(tensor) is torch.Tensor and tensor.layout == torch.strided
        if is_plain and not tensor.is_nested and (key := self._tape.key(tensor)):
            write = _Write(self._tape.keys.version(tensor), key, _place(tensor), tensor.dtype)
            self._by_owner.setdefault(_owner(tensor), deque(maxlen=_REMEMBERED)).append(write)

    def since(self, tensor: Any) -> tuple[Op, list[str]] | None:
        """For a value that recorded writes have changed: the op that does the same, and its inputs."""
        tape = self._tape
        if not (key := tape.key(tensor)) or tape.is_current(tensor):
            return None
        writes, known = self._by_owner.get(_owner(tensor), ()), tape.keys.version(tensor)
        later = [write for write in writes if write.version > known]
        is_whole = 0 < len(later) < _REMEMBERED and later[-1].version == tape.tensors.version(
            tensor
        )
        if not is_whole or any(write.dtype != tensor.dtype for write in later):
            return None
        places = (_place(tensor), *(write.place for write in later))
        return Op("overwrite", {"places": places}), [key, *(write.key for write in later)]
