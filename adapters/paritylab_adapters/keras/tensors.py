"""Move values between Keras's backend and NumPy."""

from typing import Any

import keras
import numpy as np
from keras.src.backend.common.masking import get_keras_mask, set_keras_mask

from paritylab.core.arrays import Array
from paritylab.tape import Tensors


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

    def replace(self, tensor: Any, array: Array) -> Any:
        dtype = keras.backend.standardize_dtype(tensor.dtype)
        new = keras.ops.convert_to_tensor(np.array(array, dtype, order="C"), dtype)
        if (mask := get_keras_mask(tensor)) is not None:
            set_keras_mask(new, mask)
        return new
