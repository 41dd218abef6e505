"""Activations whose usual formulas subtract nearly equal terms.

ELU is often exp(x) - 1, and GELU has 1 + erf(x). Their error is a rounding of those terms, however
small the result is.
"""

import numpy as np

from paritylab.arrays import Array
from paritylab.graph import Op
from paritylab.judge.budget import SINGLE


def kernel_noise(op: Op, x: Array, unit: float) -> Array | None:
    """The typical error of each element. None where it is in proportion to the result."""
    function = op.settings.get("function")
    if function in ("elu", "celu", "selu"):
        alpha = 1.76 if function == "selu" else abs(float(op.settings.get("alpha", 1)))
        return np.where(x < 0, unit * alpha / 2, 0.0)
    if function == "softplus":
        return np.where(x < 0, unit, 0.0)
    if function == "mish":
        return np.where(x < 0, unit * np.abs(x, dtype=np.float64), 0.0)
    if function in ("gelu", "gelu_tanh", "hard_swish"):  # these are computed in float32 at least
        noise: Array = min(unit, SINGLE) * np.abs(x, dtype=np.float64)
        return noise
    return None
