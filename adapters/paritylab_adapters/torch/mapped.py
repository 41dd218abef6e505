"""Leave a checkpoint's large weights in its files, and widen each only while an op uses it.

transformers is handed a placeholder for each such weight, which takes no memory. Whatever name it
gives that parameter, the placeholder is found again, and replaced with a map of the file.
"""

import json
import math
import mmap
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers.utils import cached_file

from paritylab.core.arrays import is_float, map_leaves
from paritylab.core.containers import read_safetensors
from paritylab.core.store import Stored
from paritylab_adapters.torch.functions import name_of
from paritylab_adapters.torch.reading import to_torch

Loaded = tuple[Any, dict[str, Any]]  # a model, and what transformers says of its keys
_LARGE = 1 << 16  # elements
_AT_ONCE = 1 << 24  # elements of one weight that are widened together
_ABOUT_THE_TENSOR = {
    *("data_ptr", "device", "dim", "grad", "grad_fn", "hash", "is_cuda", "is_floating_point"),
    *("is_inference", "is_leaf", "is_meta", "is_nested", "is_quantized", "is_view", "layout"),
    *("len", "ndim", "numel", "requires_grad", "shape", "size", "stride", "version"),
}


class Narrow(torch.nn.Parameter):
    """A half-precision weight that acts as its float32 copy."""

    @classmethod
    def __torch_function__(cls, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = name_of(func), kwargs or {}
        with torch._C.DisableTorchFunctionSubclass():
            if name == "dtype":
                return torch.float32
            if name in _ABOUT_THE_TENSOR:
                return func(*args, **kwargs)
            if name in ("T", "t"):
                return func(*args).as_subclass(cls)
            if name == "embedding":
                return func(*args, **kwargs).float()
            if name == "linear" and not kwargs and args[1].numel() > _AT_ONCE:
                return _linear_in_parts(*args)
            args, kwargs = map_leaves(_widened, (args, kwargs))
            return func(*args, **kwargs)


def _widened(_: str, thing: Any) -> Any:
    return thing.float() if isinstance(thing, Narrow) else thing


def _linear_in_parts(x: Any, weight: Any, bias: Any = None) -> Any:
    parts = weight.split(max(_AT_ONCE // weight.shape[1], 1))
    y = torch.cat([torch.nn.functional.linear(x, part.float()) for part in parts], -1)
    return y if bias is None else y + bias


def stored_weights(repository: str, revision: str | None) -> dict[str, Stored]:
    """Where each tensor of a safetensors checkpoint lies. Empty for any other kind."""

    def fetch(name: str) -> str | None:
        found: str | None = cached_file(
            repository, name, revision=revision, _raise_exceptions_for_missing_entries=False
        )
        return found

    files = [fetch("model.safetensors")]
    if not files[0] and (index := fetch("model.safetensors.index.json")):
        shards = json.loads(Path(index).read_bytes())["weight_map"].values()
        files = [fetch(name) for name in sorted(set(shards))]
    tensors = (read_safetensors(Path(file))[0] for file in filter(None, files))
    return {name: stored for each in tensors for name, stored in each.items()}


def load_mapped(
    load: Callable[[dict[str, Any]], Loaded], stored: Mapping[str, Stored], dtype: str
) -> tuple[Loaded, dict[int, Stored]] | None:
    """The model that `load` makes of a state dict, and by address where its mapped weights lie.

    None if transformers computed a weight from a placeholder, as when it stacks experts.
    """
    mapping = cache(_mapping)

    def view(each: Stored) -> Any:
        flat = np.frombuffer(mapping(each.path), each.dtype, math.prod(each.shape), each.offset)
        return to_torch(flat.reshape(each.shape))

    def stays(each: Stored) -> bool:
        is_half = is_float(each.dtype) and each.dtype.itemsize == 2
        fits = each.dtype.name == dtype or (is_half and dtype == "float32")
        aligned = not each.offset % each.dtype.itemsize
        return fits and aligned and len(each.shape) > 1 and math.prod(each.shape) >= _LARGE

    state = {
        name: torch.full((1,), math.nan, dtype=getattr(torch, dtype)).expand(each.shape)
        if stays(each)
        else view(each)
        for name, each in stored.items()
    }
    waiting = {state[name].data_ptr(): each for name, each in stored.items() if stays(each)}
    model, found = load(dict(state))
    places: dict[int, Stored] = {}
    made: dict[Stored, Any] = {}  # tied layers share one parameter
    for module in model.modules():
        for name, weight in [*module._parameters.items(), *module._buffers.items()]:
            each = waiting.get(weight.data_ptr()) if weight is not None else None
            if each and name in module._parameters and tuple(weight.shape) == each.shape:
                kind = torch.nn.Parameter if each.dtype.name == dtype else Narrow
                tensor = view(each)
                module._parameters[name] = made.setdefault(
                    each, torch.Tensor._make_subclass(kind, tensor, True)
                )
                places[tensor.data_ptr()] = each
            elif weight is not None and weight.isnan().any():
                return None
    return (model, found), places


def widen_for_good(model: Any) -> None:
    """Make every weight an ordinary one in memory, so that it can be written, trained or moved."""
    wide: dict[int, Any] = {}
    for module in model.modules():
        for name, weight in module._parameters.items():
            if isinstance(weight, Narrow):
                if id(weight) not in wide:
                    wide[id(weight)] = weight, torch.nn.Parameter(weight.float().detach())
                module._parameters[name] = wide[id(weight)][1]


def _mapping(path: str) -> mmap.mmap:
    with Path(path).open("rb") as file:
        return mmap.mmap(
            file.fileno(), 0, access=mmap.ACCESS_COPY
        )  # a write never reaches the file
