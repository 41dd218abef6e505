"""Functions whose text is copied into each written test, which must run without paritylab."""

import inspect
from typing import Any

import numpy as np


def built(found: Any) -> Any:
    """A class, or a function without arguments, makes the model. Anything else is the model."""
    if not (inspect.isroutine(found) or inspect.isclass(found) or hasattr(found, "func")):
        return found
    try:
        inspect.signature(found).bind()
    except TypeError:
        return found
    return found()


def relative_error(got: Any, expected: Any, by_element: bool = False) -> float:
    if got.shape != expected.shape:
        return np.inf
    compared = np.isfinite(expected)  # NaN marks padding
    got, expected = (x[compared].astype(np.float64) for x in (got, expected))
    if by_element and expected.any():
        typical = np.median(abs(expected[expected != 0]))
        return float(np.max(abs(got - expected) / (abs(expected) + typical)))
    return float(np.linalg.norm(got - expected) / (np.linalg.norm(expected) or 1))
