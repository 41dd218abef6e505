"""Read Keras's variables."""

from typing import Any

import keras
import numpy as np

from paritylab.core.arrays import Array


def read(variable: Any) -> Array:
    """A variable or a tensor. A variable's own `value` would be cast under mixed precision."""
    return np.asarray(keras.ops.convert_to_numpy(getattr(variable, "_value", variable)))


def own_variables(layer: Any) -> list[Any]:
    return [*layer._trainable_variables, *layer._non_trainable_variables]


def numbered_weights(layer: Any, deep: bool = False) -> dict[str, Array]:
    variables = layer.weights if deep else own_variables(layer)
    return {f"{index}.{variable.name}": read(variable) for index, variable in enumerate(variables)}
