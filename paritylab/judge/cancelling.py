"""Activations whose usual formulas subtract nearly equal terms.

ELU is often exp(x) - 1, and GELU has 1 + erf(x). Their error is a rounding of those terms, however
small the result is.
"""

from collections.abc import Sequence

import numpy as np

from paritylab.budgets.budget import SINGLE
from paritylab.core.arrays import Array
from paritylab.graph import Op
from paritylab.ops import evaluate

_FEWEST = 16  # elements; fewer could fall on a grid by luck
_SMALLER = 4  # times, than its terms, for a result to count as cancelled


def kernel_noise(op: Op, inputs: Sequence[Array], unit: float) -> Array | None:
    """The typical error of each element. None where it is in proportion to the result."""
    x, function = inputs[0], op.settings.get("function")
    if op.kind == "cdist" and len(inputs) == 2:  # kernels expand the square: |x|² + |y|² - 2xy
        rows, columns = (np.square(each, dtype=np.float64).sum(-1) for each in inputs)
        lost = unit * (rows[..., :, None] + columns[..., None, :])
        return np.asarray(lost / np.sqrt(np.square(evaluate(op, inputs)[0]) + lost + 1e-300))
    if function in ("elu", "celu", "selu"):
        alpha = 1.76 if function == "selu" else abs(float(op.settings.get("alpha", 1)))
        return np.where(x < 0, unit * alpha / 2, 0.0)
    if function == "softplus":
        return np.where(x < 0, unit, 0.0)
    if function == "mish":
        return np.where(x < 0, unit * np.abs(x, dtype=np.float64), 0.0)
    if function in ("gelu", "gelu_tanh", "hard_swish"):  # these are computed in float32 at least
        # Vectorised kernels approximate erf, and oneDNN's is off by up to ten roundings of 1.
        noise: Array = 2 * min(unit, SINGLE) * np.abs(x, dtype=np.float64)
        return noise
    return None


def formula_noise(x: Array, result: Array, unit: float) -> Array | None:
    """The same for a formula that has no name, if its result shows that it cancelled.

    A difference of two larger terms is a whole number of their rounding steps, though its type
    could hold finer values. The terms are near 1, as in 2 sigmoid(2x) - 1 and inside log(1 + x),
    or near the input, as in x - tanh(x).
    """
    x, result = x.astype(np.float64), result.astype(np.float64)
    if result.size < _FEWEST or not np.isfinite(result).all():
        return None
    size, step = np.abs(result).mean(), unit / 2
    shrank = _SMALLER * size < np.abs(x).mean()
    if _SMALLER * size < 1 and (shrank or not _on_grid(x, step)):
        is_log = _SMALLER**2 * size < 1 and _on_grid(np.expm1(result), step, 8 * np.abs(result))
        if is_log or _on_grid(result, step):
            return np.full(x.shape, unit)
    if shrank and _on_grid(result, np.ldexp(step, np.frexp(x)[1])):
        return unit * np.abs(x)
    return None


def _on_grid(values: Array, step: Array | float, slack: Array | float = 0.0) -> bool:
    steps = values / step
    return bool((np.abs(steps - np.round(steps)) <= slack).all())
