"""The table that the other modules fill, by the name of a torch function."""

from collections.abc import Callable
from typing import Any

from paritylab_adapters.eager.describe import Describer

DESCRIBERS: dict[str, Describer] = {}


def describes(*names: str) -> Callable[[Describer], Describer]:
    def register(describer: Describer) -> Describer:
        DESCRIBERS.update(dict.fromkeys(names, describer))
        return describer

    return register


def weights(**tensors: Any) -> dict[str, Any]:
    return {role: tensor for role, tensor in tensors.items() if tensor is not None}
