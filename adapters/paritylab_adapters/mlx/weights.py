"""List, set and save an MLX model's parameters. `paritylab.transfer` describes the interface."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import mlx.core as mx
from mlx.utils import tree_flatten

from paritylab.core.arrays import Array
from paritylab_adapters.mlx.side import TENSORS, MlxSide

SUFFIX = ".safetensors"


def _state(side: MlxSide) -> dict[str, Any]:
    """Under the keys that `load_weights` takes."""
    modules = side.modules()
    roots = (
        {"": modules[""]} if "" in modules else {p: m for p, m in modules.items() if "." not in p}
    )
    return {
        f"{path}.{name}".lstrip("."): tensor
        for path, root in roots.items()
        for name, tensor in tree_flatten(root.parameters())
    }


def _tensors(side: MlxSide) -> dict[str, Any]:
    """Tied weights appear once."""
    floats = (item for item in _state(side).items() if mx.issubdtype(item[1].dtype, mx.floating))
    return dict({id(tensor): (name, tensor) for name, tensor in floats}.values())


def read(side: MlxSide) -> dict[str, Array]:
    return {name: TENSORS.read(tensor) for name, tensor in _tensors(side).items()}


def learned(side: MlxSide) -> set[str]:
    return {name for name in _tensors(side) if not name.endswith(("running_mean", "running_var"))}


def write(side: MlxSide, arrays: Mapping[str, Array]) -> None:
    tensors = _tensors(side)
    for name, array in arrays.items():
        TENSORS.replace(tensors[name], array)


def save(side: MlxSide, path: Path, momenta: Mapping[str, float]) -> None:
    """The file has no place for `momenta`: the code that builds the model sets them."""
    with path.open("wb") as file:
        mx.save_safetensors(file, _state(side))


def load(side: MlxSide, path: Path) -> MlxSide:
    saved = mx.load(str(path), "safetensors")
    write(side, {name: TENSORS.read(saved[name]) for name in _tensors(side)})
    return side
