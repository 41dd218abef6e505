"""The table that the other modules fill, by the name of a Keras class, and how they read a layer."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from paritylab.core.arrays import Array, Shape
from paritylab.graph import Op
from paritylab_adapters.keras.tensors import read

Keywords = Mapping[str, Any]
Describer = Callable[[Any, Shape, Keywords], Op | None]


DESCRIBERS: dict[str, Describer] = {}


def describer_for(layer: Any) -> Describer | None:
    """None unless the layer runs Keras's own `call`."""
    classes = type(layer).__mro__
    if not next(cls for cls in classes if "call" in vars(cls)).__module__.startswith("keras."):
        return None
    names = (cls.__name__ for cls in classes if cls.__module__.startswith("keras."))
    return next((DESCRIBERS[name] for name in names if name in DESCRIBERS), None)


def describes(*names: str) -> Callable[[Describer], Describer]:
    def register(describer: Describer) -> Describer:
        DESCRIBERS.update(dict.fromkeys(names, describer))
        return describer

    return register


def vectors(**variables: Any) -> dict[str, Array]:
    return {role: read(v).reshape(-1) for role, v in variables.items() if v is not None}


def axes_of(axis: Any, shape: Shape) -> tuple[int, ...]:
    return tuple(sorted(a % len(shape) for a in (axis if isinstance(axis, Sequence) else [axis])))
