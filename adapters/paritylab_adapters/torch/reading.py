"""Turn tensors into arrays and back, without a copy where that is possible."""

import warnings
from typing import Any

import numpy as np
import torch

from paritylab.core.arrays import Array, dtype_named


def to_torch(array: Array) -> Any:
    """A tensor on the array's own memory, which must not be written."""
    if array.dtype.type.__name__ == "bfloat16":
        return to_torch(array.view(np.int16)).view(torch.bfloat16)
    with warnings.catch_warnings(action="ignore"):  # that the array is read-only
        return torch.from_numpy(array)


def to_numpy(tensor: Any) -> Array:
    tensor = tensor.detach()
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    if tensor.is_nested:
        tensor = tensor.to_padded_tensor(0)
    tensor = tensor.to_dense().cpu()
    if tensor.dtype == torch.bfloat16:
        return np.from_dlpack(tensor.view(torch.int16)).view(dtype_named("bfloat16"))
    if tensor.is_floating_point() and tensor.element_size() == 1:
        tensor = tensor.float()
    # `numpy()` would leave the user's tensor unable to resize.
    return np.from_dlpack(tensor.resolve_conj().resolve_neg())
