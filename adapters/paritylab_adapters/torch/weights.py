"""List, set and save a torch model's parameters. `paritylab.transfer` describes the interface."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from paritylab.core.arrays import Array
from paritylab_adapters.torch.reading import to_torch
from paritylab_adapters.torch.side import TENSORS, TorchSide

SUFFIX = ".safetensors"


def _tensors(side: TorchSide) -> dict[str, Any]:
    """Tied weights appear once, under their first name."""
    found: dict[Any, tuple[str, Any]] = {}
    for name, tensor in _state(side).items():
        if tensor.is_floating_point():
            found.setdefault((tensor.data_ptr(), tensor.shape, tensor.stride()), (name, tensor))
    return dict(found.values())


def _state(side: TorchSide) -> dict[str, Any]:
    state = side.model.state_dict(keep_vars=True)
    return {k.replace("_orig_mod.", ""): t for k, t in state.items() if isinstance(t, torch.Tensor)}


def read(side: TorchSide) -> dict[str, Array]:
    return {name: TENSORS.read(tensor) for name, tensor in _tensors(side).items()}


def learned(side: TorchSide) -> set[str]:
    return {name for name, t in _tensors(side).items() if isinstance(t, torch.nn.Parameter)}


def write(side: TorchSide, arrays: Mapping[str, Array]) -> None:
    tensors = _tensors(side)
    for name, array in arrays.items():
        with torch.inference_mode(tensors[name].is_inference()):
            tensors[name].data.copy_(to_torch(array))


def save(side: TorchSide, path: Path, momenta: Mapping[str, float]) -> None:
    """A checkpoint has no place for `momenta`: the code that builds the model sets them."""
    dense = torch.contiguous_format
    state = {name: t.detach().cpu().clone(memory_format=dense) for name, t in _state(side).items()}
    path.write_bytes(safetensors.torch.save(state, {"format": "pt"}))


def load(side: TorchSide, path: Path) -> TorchSide:
    saved = safetensors.torch.load_file(path)
    write(side, {name: TENSORS.read(saved[name]) for name in _tensors(side)})
    return side
