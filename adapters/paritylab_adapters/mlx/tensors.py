"""Move values between MLX and NumPy."""

from typing import Any

import mlx.core as mx
import numpy as np

from paritylab.core.arrays import Array, dtype_named
from paritylab.tape import Tensors

# Taken before any hook is set, since `paritylab.mark` reads and replaces in the middle of a run.
_cast, _assign = mx.array.astype, mx.array.__setitem__


def to_mlx(array: Array) -> Any:
    if array.dtype.name == "bfloat16":
        return _cast(mx.array(array.astype(np.float32)), mx.bfloat16)
    return mx.array(np.asarray(array, order="C"))


def read(tensor: Any) -> Array:
    if tensor.dtype == mx.bfloat16:
        return np.asarray(_cast(tensor, mx.float32)).astype(dtype_named("bfloat16"))
    return np.asarray(tensor)


class MlxTensors(Tensors):
    def holds(self, thing: object) -> bool:
        return isinstance(thing, mx.array)

    def read(self, tensor: Any) -> Array:
        return read(tensor)

    def replace(self, tensor: Any, array: Array) -> Any:
        new = _cast(to_mlx(array), tensor.dtype)
        if new.shape != tensor.shape:
            return new
        # This reaches a caller who wrote `x[i] = y`. MLX has no views, so nothing else changes.
        _assign(tensor, ..., new)
        return tensor

    def spare(self, tensor: Any) -> Any:
        return mx.array(tensor)
