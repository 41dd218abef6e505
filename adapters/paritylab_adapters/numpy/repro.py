"""How a test that `--repro` writes calls a NumPy function, which has no parts."""

from functools import partial
from typing import Any

import numpy as np

from paritylab.sides.parts.repro import Spelling
from paritylab_adapters.numpy.resnet import ResNetSide, forward


def select(port: Any, path: str) -> Any:
    if path:
        raise KeyError(path)
    return port


def tensor(values: Any, dtype: str) -> Any:
    return values.astype(dtype)


def array(result: Any) -> Any:
    return np.asarray(result)


def _port_of(side: Any) -> Any:
    return partial(forward, side.blueprint) if isinstance(side, ResNetSide) else side.function


SPELLING = Spelling((), select, tensor, array, _port_of)
