"""Decode with a keras-hub `CausalLM`, through the `call_with_cache` that its `generate` uses."""

import inspect
from dataclasses import replace
from typing import Any, Self

import keras
import numpy as np

from paritylab.core.errors import ParityError
from paritylab.sides.base import Side
from paritylab.sides.parts.decoding import Convention
from paritylab_adapters.keras.hooks import hooked_method
from paritylab_adapters.keras.side import KerasSide
from paritylab_adapters.keras.tensors import read


class _Cache:
    """Keys and values for `length` positions. A step makes a new one, so no copy is needed."""

    def __init__(self, tensors: Any, length: int) -> None:
        self.tensors, self.length = tensors, length

    def __deepcopy__(self, _: Any) -> Self:
        return self


class _Allocated(BaseException):
    """Carries an empty cache out of the method that would go on to fill it."""


def convention(side: Side, cached: bool) -> Convention | None:
    if not (cached and isinstance(side, KerasSide) and _has_cache(side)):
        return None
    model = side.model

    def step(token_ids: Any, padding_mask: Any = None, cache: Any = None) -> Any:
        if padding_mask is not None and not read(padding_mask).all():
            raise ParityError("keras-hub's caches take no padding. Give prompts of one length.")
        batch, done = token_ids.shape[0], cache.length if cache else 0
        length = done + token_ids.shape[1]
        tensors = _empty_cache(model, batch, length)
        if cache:
            tensors = keras.tree.map_structure(_grown, cache.tensors, tensors)
        logits, _, tensors = model.call_with_cache(
            keras.ops.cast(token_ids, "int32"), tensors, done
        )
        return logits, _Cache(tensors, length)

    return Convention(side=replace(side, function=step))


def _has_cache(side: KerasSide) -> bool:
    if side.function or not hasattr(side.model, "call_with_cache"):
        return False
    names = list(inspect.signature(side.model.call_with_cache).parameters)
    return names[:3] == ["token_ids", "cache", "cache_update_index"]


def _empty_cache(model: Any, batch: int, length: int) -> Any:
    """Only the model's `_build_cache` knows its shape. Images and the like are left out."""

    def stop(_: Any, model: Any, token_ids: Any, cache: Any, *rest: Any, **named: Any) -> Any:
        raise _Allocated(cache)

    given = dict.fromkeys(inspect.signature(model._build_cache).parameters)
    try:
        with hooked_method(type(model), "call_with_cache", stop):
            model._build_cache(**given | {"token_ids": np.zeros((batch, length), "int32")})
    except _Allocated as allocated:
        return allocated.args[0]
    raise ParityError(f"This {type(model).__name__} fills its cache in an unknown way.")


def _grown(old: Any, empty: Any) -> Any:
    """With room for exactly the new positions, so that the scores have the reference's shape."""
    widths = [(0, wanted - held) for held, wanted in zip(old.shape, empty.shape)]
    return keras.ops.convert_to_tensor(np.pad(read(old), widths))
