"""llama.cpp's graph, as the worker sends it."""

import struct
from dataclasses import dataclass
from typing import Any

import numpy as np

from paritylab.core.arrays import Array, Shape

DTYPES = {"f32": np.float32, "f16": np.float16, "i32": np.int32, "i64": np.int64}
VIEWS = ("VIEW", "RESHAPE", "PERMUTE", "TRANSPOSE")


@dataclass(eq=False, repr=False)
class Node:
    """A ggml tensor. Its four axes are in NumPy's order, the reverse of ggml's."""

    name: str
    op: str  # "NONE" for a weight, an input or a cache
    type: str
    shape: Shape
    strides: Shape  # in bytes
    offset: int  # in bytes, into the tensor that it views
    parameters: bytes
    sources: tuple["Node", ...]
    index: int | None = None  # its place in the order of evaluation
    given: Array | None = None  # the values of an input

    @property
    def base(self) -> "Node":
        """The tensor that this one views, or else itself."""
        return self.sources[0].base if self.op in VIEWS else self

    @property
    def is_cache(self) -> bool:
        return self.base.op == "NONE" and self.base.name.startswith("cache_")

    @property
    def is_weight(self) -> bool:
        return self.base.op == "NONE" and self.base.given is None and not self.is_cache

    @property
    def sizes(self) -> Shape:
        """The shape without its leading ones, but with at least two axes."""
        return self.shape[next((axis for axis in (0, 1) if self.shape[axis] > 1), 2) :]

    def broadcasts_to(self, other: "Node") -> bool:
        """As in NumPy. ggml also repeats an operand whose sizes divide the other's."""
        return all(size in (1, whole) for size, whole in zip(self.shape, other.shape))

    def unpack(self, layout: str) -> tuple[Any, ...]:
        """The op's first parameters, in the notation of `struct`."""
        return struct.unpack_from(layout, self.parameters)

    def addresses(self) -> Array:
        """Where each element lies in the tensor that it views."""
        places = np.indices(self.shape, sparse=True)
        return np.asarray(self.offset + sum(at * step for at, step in zip(places, self.strides)))
