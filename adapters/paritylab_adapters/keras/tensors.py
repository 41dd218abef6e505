"""Move values between Keras's backend and NumPy."""

from typing import Any

import keras
import numpy as np
from keras.src.backend.common.masking import get_keras_mask, set_keras_mask

from paritylab.core.arrays import Array
from paritylab.tape import Tensors


def read(variable: Any) -> Array:
    """A variable or a tensor. A variable's own `value` would be cast under mixed precision."""
    return np.asarray(keras.ops.convert_to_numpy(getattr(variable, "_value", variable)))


class KerasTensors(Tensors):
    immutable = keras.backend.backend() != "torch"

    def holds(self, thing: object) -> bool:
        # A value inside a traced loop or function has no numbers to read.
        traced = "Tracer" in type(thing).__name__ or "Symbolic" in type(thing).__name__
        return bool(keras.ops.is_tensor(thing)) and not traced and not hasattr(thing, "assign")

    def read(self, tensor: Any) -> Array:
        if keras.backend.backend() == "tensorflow":
            return np.asarray(tensor._numpy())  # `numpy()` would copy
        return np.asarray(keras.ops.convert_to_numpy(tensor))

    def from_numpy(self, thing: Any) -> Any:
        """A tensor for an array of numbers. Anything else is given back."""
        is_numbers = isinstance(thing, np.ndarray) and thing.dtype.kind not in "OSU"
        return keras.ops.convert_to_tensor(thing.copy()) if is_numbers else thing

    def replace(self, tensor: Any, array: Array) -> Any:
        dtype = keras.backend.standardize_dtype(tensor.dtype)
        new = keras.ops.convert_to_tensor(np.array(array, dtype, order="C"), dtype)
        if (mask := get_keras_mask(tensor)) is not None:
            set_keras_mask(new, mask)
        return new
