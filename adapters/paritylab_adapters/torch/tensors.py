"""Move values between torch and NumPy."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from paritylab.core.arrays import Array
from paritylab.tape import Tensors
from paritylab_adapters.torch.reading import to_numpy, to_torch
from paritylab_adapters.torch.resident import OnDevice

_ODDS = {"probs", "logits"}
_RESIDENT_TYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


class TorchTensors(Tensors):
    def holds(self, thing: object) -> bool:
        return isinstance(thing, torch.Tensor)

    def read(self, tensor: Any) -> Array:
        with torch._C.DisableTorchFunction():  # or a `mark` in a model would record this too
            return to_numpy(tensor)

    def borrow(self, tensor: Any) -> Any:
        plain = (
            type(tensor) is torch.Tensor and tensor.layout == torch.strided and not tensor.is_nested
        )
        resident = plain and tensor.is_cuda and tensor.dtype in _RESIDENT_TYPES and tensor.numel()
        return OnDevice(tensor.detach()) if resident else self.read(tensor)

    def replace(self, tensor: Any, array: Array) -> Any:
        with torch._C.DisableTorchFunction():
            return self._replace(tensor, array)

    def _replace(self, tensor: Any, array: Array) -> Any:
        source = array.tensor if isinstance(array, OnDevice) else to_torch(array)
        if source.shape != tensor.shape:
            return source.to(tensor.device, tensor.dtype, copy=True)
        # Writing in place keeps the strides, and reaches a caller who ignores the result. A view
        # must not be written, since other layers read its base.
        target = torch.empty_like(tensor) if tensor._is_view() and not self.in_place else tensor
        with torch.inference_mode(target.is_inference()):
            # Other views of the memory must not seem written once more than in the recording.
            (target.data if self.in_place else target.detach()).copy_(source)
        return target

    def spare(self, tensor: Any) -> Any:
        with torch._C.DisableTorchFunction():
            return tensor.clone() if tensor.grad_fn is None else tensor  # else this run made it

    def contiguous(self, array: Array) -> Array:
        if array.flags.c_contiguous or array.dtype != np.float32 or array.ndim < 3:
            return super().contiguous(array)
        with torch._C.DisableTorchFunction():
            ordered = np.empty(array.shape, array.dtype)
            for target, source in zip(to_torch(ordered), to_torch(array)):
                # torch's blocked copy takes only matrices
                target.flatten(1).copy_(source.flatten(1))
        return ordered

    def version(self, tensor: Any) -> int:
        return 0 if tensor.is_inference() else int(tensor._version)

    def members(self, thing: Any) -> Mapping[str, Any]:
        members = dict(super().members(thing))
        if isinstance(thing, torch.distributions.Distribution) and members.keys() & _ODDS:
            # It may have been given either, and computes the other when asked.
            members = {"probs": thing.probs} | {k: v for k, v in members.items() if k not in _ODDS}
        return members
