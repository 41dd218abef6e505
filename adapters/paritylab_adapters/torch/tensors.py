"""Move values between torch and NumPy."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from paritylab.arrays import Array, Shape, dtype_named
from paritylab.tape import Tensors


def to_torch(array: Array) -> Any:
    """A tensor on the array's own memory, which must not be written."""
    if array.dtype.type.__name__ == "bfloat16":
        return to_torch(array.view(np.int16)).view(torch.bfloat16)
    with warnings.catch_warnings(action="ignore"):  # that the array is read-only
        return torch.from_numpy(array)


class TorchTensors(Tensors):
    in_place = False  # the operation being recorded wrote its result over an input

    def holds(self, thing: object) -> bool:
        return isinstance(thing, torch.Tensor)

    def read(self, tensor: Any) -> Array:
        tensor = tensor.detach()
        if tensor.is_quantized:
            tensor = tensor.dequantize()
        if tensor.is_nested:
            tensor = tensor.to_padded_tensor(0)
        tensor = tensor.to_dense().cpu()
        if tensor.dtype == torch.bfloat16:
            return np.asarray(tensor.view(torch.int16).numpy()).view(dtype_named("bfloat16"))
        if tensor.is_floating_point() and tensor.element_size() == 1:
            tensor = tensor.float()
        return np.asarray(tensor.numpy(force=True))

    def replace(self, tensor: Any, array: Array) -> Any:
        source = to_torch(array)
        if source.shape != tensor.shape:
            return source.to(tensor.device, tensor.dtype, copy=True)
        # Writing in place keeps the strides, and reaches a caller who ignores the result. A view
        # must not be written, since other layers read its base.
        target = torch.empty_like(tensor) if tensor._is_view() and not self.in_place else tensor
        with torch.inference_mode(target.is_inference()):
            target.detach().copy_(source)
        return target

    def contiguous(self, array: Array) -> Array:
        if array.flags.c_contiguous or array.dtype != np.float32 or array.ndim < 3:
            return super().contiguous(array)
        with torch._C.DisableTorchFunction():
            ordered = np.empty(array.shape, array.dtype)
            for target, source in zip(to_torch(ordered), to_torch(array)):
                target.flatten(1).copy_(
                    source.flatten(1)
                )  # torch's blocked copy takes only matrices
        return ordered

    def version(self, tensor: Any) -> int:
        return 0 if tensor.is_inference() else int(tensor._version)


@dataclass(frozen=True)
class Weight:
    """A constant tensor, read only if the run is being recorded."""

    tensor: Any

    @property
    def shape(self) -> Shape:
        return tuple(self.tensor.shape)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(TorchTensors().read(self.tensor), dtype)
