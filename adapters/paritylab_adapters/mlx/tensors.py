"""Move values between MLX and NumPy."""

from typing import Any

import mlx.core as mx
import numpy as np

from paritylab.arrays import Array, dtype_named
from paritylab.tape import Tensors


def to_mlx(array: Array) -> Any:
    if array.dtype.name == "bfloat16":
        return mx.array(array.astype(np.float32)).astype(mx.bfloat16)
    return mx.array(np.asarray(array, order="C"))


def read(tensor: Any) -> Array:
    if tensor.dtype == mx.bfloat16:
        return np.asarray(tensor.astype(mx.float32)).astype(dtype_named("bfloat16"))
    return np.asarray(tensor)


class MlxTensors(Tensors):
    def holds(self, thing: object) -> bool:
        return isinstance(thing, mx.array)

    def read(self, tensor: Any) -> Array:
        return read(tensor)

    def replace(self, tensor: Any, array: Array) -> Any:
        new = to_mlx(array).astype(tensor.dtype)
        if new.shape != tensor.shape:
            return new
        # This reaches a caller who wrote `x[i] = y`. MLX has no views, so nothing else changes.
        tensor[...] = new
        return tensor
