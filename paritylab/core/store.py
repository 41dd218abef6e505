"""Temporary files that hold activations, so that memory is set by the largest layer."""

import math
import mmap
import threading
import uuid
import weakref
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from paritylab.core.arrays import Array, Shape
from paritylab.core.errors import ParityError

_ALIGNMENT = 64
_MOST_WRITING = 4
_MAP_FROM_BYTES = 1 << 18  # below this, reading is cheaper than mapping
_MOST_MAPS = 64  # each keeps a file open, and macOS allows a process 256
_maps: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()


@dataclass(frozen=True)
class Stored:
    """Where an array lies in a file. It is small, so processes can pass it around."""

    path: str
    offset: int
    shape: Shape
    dtype: np.dtype[Any]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        count = math.prod(self.shape)
        length = count * self.dtype.itemsize
        with Path(self.path).open("rb", buffering=0) as file:
            if length < _MAP_FROM_BYTES or len(_maps) >= _MOST_MAPS:
                file.seek(self.offset)
                array = np.frombuffer(file.read(length), self.dtype)
            else:
                skip = self.offset % mmap.ALLOCATIONGRANULARITY
                mapped = mmap.mmap(
                    file.fileno(), skip + length, offset=self.offset - skip, access=mmap.ACCESS_READ
                )
                _maps.add(mapped)
                array = np.frombuffer(mapped, self.dtype, count, skip)
        return np.array(array.reshape(self.shape), dtype, copy=copy)


@dataclass(frozen=True)
class Reordered:
    """An array stored with its axes in another order, or in a narrower type."""

    stored: Stored
    order: Shape
    dtype: np.dtype[Any]

    @property
    def shape(self) -> Shape:
        return tuple(self.stored.shape[axis] for axis in self.order)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        turned = np.asarray(self.stored).transpose(self.order)
        return np.asarray(turned, dtype or self.dtype, order="C")


class Store:
    """An append-only file of arrays in `folder`. They can be read once it is closed."""

    def __init__(self, folder: Path) -> None:
        self._path = str(folder / f"{uuid.uuid4().hex}.arrays")
        self._file = Path(self._path).open("wb", buffering=0)  # noqa: SIM115
        self._end = 0
        self._lock, self._writer = threading.Lock(), ThreadPoolExecutor(1)
        self._writing: deque[Future[None]] = deque()

    def put(self, array: Array, settled: bool = False) -> Stored:
        """A `settled` array will never change, so it is written while the caller goes on."""
        array = np.asarray(array, order="C")
        stored = Stored(self._path, self._end, array.shape, array.dtype)
        self._end += -(-array.nbytes // _ALIGNMENT) * _ALIGNMENT
        if settled and array.nbytes >= _MAP_FROM_BYTES:
            self._writing.append(self._writer.submit(self._write, array, stored.offset))
            if len(self._writing) > _MOST_WRITING:
                self._writing.popleft().result()
        else:
            self._write(array, stored.offset)
        return stored

    def _write(self, array: Array, offset: int) -> None:
        remaining = array.reshape(-1).view(np.uint8)
        try:
            with self._lock:
                self._file.seek(offset)
                while remaining.size:
                    remaining = remaining[self._file.write(remaining.data) :]
        except OSError as error:
            raise ParityError(
                f"Cannot store activations in {Path(self._path).parent}: {error.strerror}. "
                "Free some space, set TMPDIR to a larger disk, or use a smaller input."
            ) from None

    def put_as_laid_out(self, array: Array, settled: bool = False) -> Stored | Reordered:
        """For what is seldom read: a transposed view is put in order only if it ever is."""
        if array.flags.c_contiguous:
            return self.put(array, settled)
        in_memory = np.argsort([-abs(stride) for stride in array.strides], kind="stable")
        stored = self.put(array.transpose(in_memory), settled)
        return Reordered(stored, tuple(np.argsort(in_memory).tolist()), stored.dtype)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._writer.shutdown()
        self._file.close()
        for write in self._writing:
            write.result()
