"""Array types and the few helpers that every stage uses."""

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from paritylab.core.errors import ParityError

Array = NDArray[Any]
Shape = tuple[int, ...]

Rounding = Literal["even", "away", "down"]
SAMPLE_SIZE = 4096
_DEEPEST = 64


class Tensor(Protocol):
    """An array that may still be on disk. `np.asarray` loads it."""

    @property
    def shape(self) -> Shape: ...

    def __array__(self) -> Array: ...


class Resident(ABC):
    """A tensor that stays on its device. It answers what comparing needs; `np.asarray` fetches it."""

    @property
    @abstractmethod
    def shape(self) -> Shape: ...

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @abstractmethod
    def every(self, step: int) -> Array:
        """The elements at this stride, in C order."""

    @abstractmethod
    def kept(self) -> Any:
        """A copy that outlives the visit, or None if the device has no room for it."""

    @abstractmethod
    def moments(self, other: Any) -> list[float]:
        """The sums of squares of it, `other` and their difference; the largest difference; and
        its own lowest and highest elements."""


def dtype_named(name: str) -> np.dtype[Any]:
    """ml_dtypes takes most of a second to import, so it loads only for the types that it adds."""
    if hasattr(np, name):
        return np.dtype(name)
    import ml_dtypes

    return np.dtype(getattr(ml_dtypes, name, name))


def is_float(dtype: str | np.dtype[Any]) -> bool:
    return "float" in (dtype if isinstance(dtype, str) else dtype.type.__name__)


def float_info(dtype: str) -> Any:
    if hasattr(np, dtype):
        return np.finfo(dtype)
    import ml_dtypes

    describe: Any = ml_dtypes.finfo
    return describe(dtype_named(dtype))


@cache
def roundoff(dtype: str) -> float:
    """The unit roundoff: the largest relative error of rounding to this type."""
    return float(float_info(dtype).eps) / 2 if is_float(dtype) or "complex" in dtype else 0.0


def widened(array: Array) -> Array:
    """In float64, or in complex128 if it is complex."""
    return array.astype(np.complex128 if np.iscomplexobj(array) else np.float64, copy=False)


def compact(dtype: str, shape: Sequence[int | None]) -> str:
    """`f32[1,3,224,224]`."""
    short = dtype.replace("float", "f").replace("int", "i").replace("ui", "u")
    return f"{short}[{','.join('?' if n is None else str(n) for n in shape)}]"


def sample(array: Array) -> Array:
    """Evenly spread elements, at the same positions for any array of this shape."""
    step = max(array.size // SAMPLE_SIZE, 1)
    while step > 1 and math.gcd(step, array.size) > 1:  # a shared factor would skip whole channels
        step += 1
    if isinstance(array, Resident):
        return array.every(step)
    return array.reshape(-1)[::step].copy() if array.flags.c_contiguous else array.flat[::step]


def rows(array: Array, axes: Sequence[int]) -> Array:
    """[elements along `axes`, everything else], in float64."""
    moved = np.moveaxis(array, axes, range(len(axes)))
    return moved.reshape(math.prod(moved.shape[: len(axes)]), -1).astype(np.float64)


def finite_peak(*arrays: Array) -> float:
    """The largest magnitude that is not NaN or infinite."""
    wide = (np.abs(array.astype(np.float64)) for array in arrays)
    return max(float(each[np.isfinite(each)].max(initial=0)) for each in wide)


def shrunk(array: Array, most: int, mean: bool = False) -> Array:
    """At most so many bins an axis. Each holds its maximum, so that one element still shows."""
    for axis, length in enumerate(array.shape):
        if length > most:
            edges = np.arange(most + 1) * length // most
            array = (np.add if mean else np.maximum).reduceat(array, edges[:-1], axis)
            if mean:
                array = np.moveaxis(np.moveaxis(array, axis, -1) / np.diff(edges), -1, axis)
    return array.astype(np.float32)


def map_leaves(change: Callable[[str, Any], Any], tree: Any, path: str = "") -> Any:
    """Rebuild nested tuples, lists, dicts and dataclasses with `change(path, leaf)` at each leaf.

    A container in which nothing changed is returned itself, so unusual types are left alone.
    """
    if not _is_container(tree.__class__):
        return change(path, tree)
    items = _items(tree, path)
    new = {
        key: map_leaves(change, old, f"{path}.{key}" if path else str(key)) for key, old in items
    }
    if all(new[key] is old for key, old in items):
        return tree
    build: Any = type(tree)
    if dataclasses.is_dataclass(tree) or hasattr(tree, "_fields"):
        return build(**new)
    return build(new) if isinstance(tree, Mapping) else build(list(new.values()))


def leaves(tree: Any) -> dict[str, Any]:
    """The leaves of a nested structure by their dotted paths, in order."""
    found: dict[str, Any] = {}

    def walk(path: str, each: Any) -> None:
        if not _is_container(each.__class__):
            found.setdefault(path, each)
            return
        for key, inner in _items(each, path):
            walk(f"{path}.{key}" if path else str(key), inner)

    walk("", tree)
    return found


@lru_cache(maxsize=1024)  # every argument of every op is asked
def _is_container(cls: Any) -> bool:
    return issubclass(cls, Mapping | tuple | list) or dataclasses.is_dataclass(cls)


def _items(tree: Any, path: str) -> list[tuple[Any, Any]]:
    if path.count(".") >= _DEEPEST:
        raise ParityError(
            f"Inputs and outputs may be nested {_DEEPEST} deep at most. Flatten them."
        )
    if isinstance(tree, tuple | list):
        return list(zip(getattr(tree, "_fields", range(len(tree))), tree))
    if isinstance(tree, Mapping):
        return list(tree.items())
    return [(f.name, getattr(tree, f.name)) for f in dataclasses.fields(tree) if f.init]


def without_low_bits(array: Array, count: int, rounding: Rounding = "even") -> Array:
    """As float32 with so many bits of the mantissa gone: 13 for TF32, and 16 for bfloat16."""
    bits = np.asarray(array, np.float32, order="C").view(np.uint32)
    half = np.uint32(1 << count - 1)
    if rounding != "down":
        bits = bits + (half if rounding == "away" else half - 1 + (bits >> count & 1))
    return (bits >> count << count).view(np.float32)


def rounded_to(array: Array, dtype: str) -> Array:
    """The nearest values that a narrower type holds. Shifting bits spares importing ml_dtypes."""
    with np.errstate(all="ignore"):
        if dtype == "bfloat16":
            return without_low_bits(array, 16)
        return array.astype(dtype).astype(np.float32)


def survives(array: Array, dtype: str) -> bool:
    """Whether a round trip through this type leaves every value as it is."""
    return np.array_equal(rounded_to(array, dtype).astype(array.dtype), array, equal_nan=True)
