"""Describe Keras's own layers, its functions and TensorFlow's operations as neutral ops.

A layer's describer gets the layer, its first input's shape and the call's arguments by name.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from paritylab.graph import Op
from paritylab.ops.quantisation import Quantisation
from paritylab_adapters.keras.describe import spatial, tensor  # noqa: F401
from paritylab_adapters.keras.describe.layers import is_spelled_out
from paritylab_adapters.keras.describe.quantised import is_quantised, quantised
from paritylab_adapters.keras.describe.recurrent import is_recurrent
from paritylab_adapters.keras.describe.table import Keywords, describer_for
from paritylab_adapters.keras.tensors import numbered_weights


def is_whole(layer: Any, inputs: Sequence[Any], given: Keywords) -> bool:
    """Whether the layer is recorded as one call. It reads no weight, so every run can ask."""
    if is_recurrent(layer) or is_quantised(layer):
        return True
    if not describer_for(layer):
        return False
    if layer.weights:
        return not is_spelled_out(layer, given)
    return _described(layer, inputs, given) is not None


def as_one_op(layer: Any, inputs: Sequence[Any], given: Keywords) -> Op:
    """A layer that no op describes is opaque, with its weights so that it can still be paired."""
    if op := _described(layer, inputs, given):
        return op
    opaque = Op("opaque", {"type": type(layer).__name__}, numbered_weights(layer, deep=True))
    return Quantisation().on(opaque) if is_quantised(layer) else opaque


def _described(layer: Any, inputs: Sequence[Any], given: Keywords) -> Op | None:
    describer = describer_for(layer)
    if describer and is_quantised(layer):
        describer = quantised
    with suppress(Exception):  # a form of the layer that its describer does not know
        return describer(layer, tuple(inputs[0].shape), given) if describer else None
    return None
