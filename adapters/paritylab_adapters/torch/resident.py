"""Activations that stay on the GPU, so that only their statistics cross to the host."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from paritylab.core.arrays import Array, Resident, Shape, dtype_named
from paritylab_adapters.torch.reading import to_numpy


@dataclass(frozen=True)
class OnDevice(Resident):
    tensor: Any

    @property
    def shape(self) -> Shape:
        return tuple(self.tensor.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return dtype_named(str(self.tensor.dtype).removeprefix("torch."))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(to_numpy(self.tensor), dtype)

    def reshape(self, shape: Shape) -> "OnDevice":
        return OnDevice(self.tensor.reshape(shape))

    def transpose(self, order: Shape) -> "OnDevice":
        return OnDevice(self.tensor.permute(order))

    def every(self, step: int) -> Array:
        return to_numpy(self.tensor.reshape(-1)[::step]).copy()

    def kept(self) -> "OnDevice | None":
        free, total = torch.cuda.mem_get_info(self.tensor.device)
        return OnDevice(self.tensor.clone()) if free - self.tensor.nbytes > total / 2 else None

    def moments(self, other: Any) -> list[float]:
        wide = torch.promote_types(
            torch.promote_types(self.tensor.dtype, other.tensor.dtype), torch.float32
        )
        a, b = self.tensor.to(wide), other.tensor.to(self.tensor.device, wide)
        difference = a - b
        norms = [torch.linalg.vector_norm(x) ** 2 for x in (a, b, difference)]
        worst = torch.linalg.vector_norm(difference, math.inf)
        return list(torch.stack([*norms, worst, *torch.aminmax(a)]).tolist())
