"""The table that the other modules fill, by the name of a torch function."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from paritylab_adapters.eager.describe import Described, Describer
from paritylab_adapters.torch.functions import name_of

DESCRIBERS: dict[str, Describer] = {}
# Each shares its name with a function that takes other arguments.
_NAMESAKES = {torch.Tensor.where: "where_method", torch.nn.functional.unfold: "unfold_function"}
_SPELLINGS = {"axis": "dim", "keepdims": "keepdim"}
# These say how a result is stored, which the result itself shows.
_STORAGE = {"device", "dtype", "layout", "memory_format", "out", "pin_memory", "requires_grad"}


def describes(*names: str) -> Callable[[Describer], Describer]:
    """The describer gets torch's own keywords, and not NumPy's, which torch takes as well."""

    def register(describer: Describer) -> Describer:
        def describe(result: Any, /, *args: Any, **kwargs: Any) -> Described:
            named = {_SPELLINGS.get(k, k): each for k, each in kwargs.items() if k not in _STORAGE}
            return describer(result, *args, **named)

        DESCRIBERS.update(dict.fromkeys(names, describe))
        return describer

    return register


def describe_all(describers: Mapping[str, Describer]) -> None:
    """A key may hold several names, with spaces between them."""
    for names, describer in describers.items():
        describes(*names.split())(describer)


def describer_of(function: Any) -> Describer | None:
    return DESCRIBERS.get(_NAMESAKES.get(function) or name_of(function))


def weights(**tensors: Any) -> dict[str, Any]:
    return {role: tensor for role, tensor in tensors.items() if tensor is not None}
