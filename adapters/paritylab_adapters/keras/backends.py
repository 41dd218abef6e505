"""The tensors of Keras's backend, and the capture that sees its raw operations."""

from collections.abc import Callable
from typing import Any

import keras
from keras.src.backend.common.masking import get_keras_mask, set_keras_mask

from paritylab.core.arrays import Array
from paritylab.core.errors import ParityError
from paritylab.tape import Tape, Tensors


class _KeepingMasks(Tensors):
    def replace(self, tensor: Any, array: Array) -> Any:
        new = super().replace(tensor, array)
        if (mask := get_keras_mask(tensor)) is not None:
            set_keras_mask(new, mask)
        return new


def _classes(name: str) -> tuple[type[Tensors], Callable[[Tape], Any]]:
    if name == "tensorflow":
        from paritylab_adapters.keras.tensorflow_capture import TensorFlowCapture, TensorFlowTensors

        return TensorFlowTensors, TensorFlowCapture
    if name == "jax":
        from paritylab_adapters.flax.capture import JaxCapture
        from paritylab_adapters.flax.tensors import JaxTensors

        return JaxTensors, JaxCapture
    if name == "torch":
        from paritylab_adapters.keras.torch_capture import TorchBackendCapture
        from paritylab_adapters.torch.tensors import TorchTensors

        return TorchTensors, TorchBackendCapture
    raise ParityError(
        f"Keras's {name} backend cannot be watched. Set KERAS_BACKEND to tensorflow, jax or torch."
    )


_BackendTensors, BackendCapture = _classes(keras.backend.backend())
TENSORS: Tensors = type("KerasTensors", (_KeepingMasks, _BackendTensors), {})()
