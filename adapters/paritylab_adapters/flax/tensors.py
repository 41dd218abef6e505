"""Move values between JAX and NumPy."""

from typing import Any

import jax
import numpy as np

from paritylab.core.arrays import Array
from paritylab.tape import Tensors


def to_jax(array: Array) -> Any:
    return jax.device_put(np.array(array, order="C"))  # on a CPU, JAX would share the memory


class JaxTensors(Tensors):
    def holds(self, thing: object) -> bool:
        if not isinstance(thing, jax.Array) or isinstance(thing, jax.core.Tracer):
            return False
        return isinstance(thing.dtype, np.dtype)  # a random key is not an array of numbers

    def replace(self, tensor: Any, array: Array) -> Any:
        return to_jax(array.astype(tensor.dtype, copy=False))
