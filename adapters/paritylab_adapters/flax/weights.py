"""List, set and save a Flax model's variables. `paritylab.transfer` describes the interface."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from flax import linen, nnx, serialization
from flax.traverse_util import flatten_dict, unflatten_dict

from paritylab.core.arrays import Array, is_float
from paritylab_adapters.flax.modules import nnx_modules
from paritylab_adapters.flax.side import FlaxSide
from paritylab_adapters.flax.tensors import to_jax

SUFFIX = ".msgpack"


class _Slot(NamedTuple):
    path: tuple[str, ...]
    value: Any
    learned: bool
    set: Callable[[Any], None]


def _linen_slots(tree: Any, path: tuple[str, ...] = ()) -> Iterator[_Slot]:
    """The user's own dicts are written, frozen or not, since nothing else would reach them."""
    tree = getattr(tree, "_dict", tree)

    def assign(key: str, value: Any) -> None:
        tree[key] = linen.meta.replace_boxed(tree[key], value)

    for key, held in tree.items():
        if isinstance(held, Mapping):
            yield from _linen_slots(held, (*path, key))
        else:
            value = linen.meta.unbox(held)
            yield _Slot((*path, key), value, path[:1] == ("params",), partial(assign, key))


def _nnx_slots(modules: Mapping[str, Any]) -> Iterator[_Slot]:
    root = modules.get("", {path: module for path, module in modules.items() if "." not in path})
    for path, node in nnx.iter_graph(root):
        if isinstance(node, nnx.Variable):
            learned = isinstance(node, nnx.Param)
            yield _Slot(tuple(map(str, path)), node.get_value(), learned, node.set_value)


def _slots(side: FlaxSide) -> dict[str, _Slot]:
    nnxs = side.variables is None
    found = _nnx_slots(nnx_modules(side.model)) if nnxs else _linen_slots(side.variables)
    floats = (slot for slot in found if is_float(str(getattr(slot.value, "dtype", ""))))
    return {".".join(slot.path): slot for slot in floats}


def read(side: FlaxSide) -> dict[str, Array]:
    return {name: np.asarray(slot.value) for name, slot in _slots(side).items()}


def learned(side: FlaxSide) -> set[str]:
    return {name for name, slot in _slots(side).items() if slot.learned}


def write(side: FlaxSide, arrays: Mapping[str, Array]) -> None:
    slots = _slots(side)
    for name, array in arrays.items():
        slots[name].set(to_jax(array))


def save(side: FlaxSide, path: Path, momenta: Mapping[str, float]) -> None:
    """The file has no place for `momenta`: the code that builds the model sets them."""
    tree = unflatten_dict({slot.path: np.asarray(slot.value) for slot in _slots(side).values()})
    path.write_bytes(serialization.msgpack_serialize(tree))


def load(side: FlaxSide, path: Path) -> FlaxSide:
    write(side, flatten_dict(serialization.msgpack_restore(path.read_bytes()), sep="."))
    return side
