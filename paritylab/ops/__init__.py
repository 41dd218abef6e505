"""The reference ops: what each kind of `Op` means, in NumPy.

They run the NumPy models, isolate layers when no side is live, and prove causes. Each function's
docstring defines its kind's settings and weights, which is what an adapter must produce.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from paritylab.arrays import Array, is_float
from paritylab.graph import Op
from paritylab.ops import activations, layers, sequence, spatial, tensor

_KINDS: dict[str, Callable[..., Any]] = {
    "activation": activations.activation,
    "adaptive_pool": spatial.adaptive_pool,
    "arithmetic": tensor.arithmetic,
    "attention": sequence.attention,
    "concat": tensor.concat,
    "conv": spatial.conv,
    "conv_transpose": spatial.conv_transpose,
    "dense": layers.dense,
    "dropout": tensor.identity,
    "embedding": layers.embedding,
    "identity": tensor.identity,
    "matmul": tensor.matmul,
    "norm": layers.norm,
    "output": tensor.identity,
    "pad": tensor.pad,
    "pixel_shuffle": spatial.pixel_shuffle,
    "pool": spatial.pool,
    "reduce": tensor.reduce,
    "reshape": tensor.reshape,
    "resize": spatial.resize,
    "rnn": sequence.rnn,
    "roll": tensor.roll,
    "slice": tensor.slice_,
    "softmax": activations.softmax,
    "split": tensor.split,
    "transpose": tensor.transpose,
}
KINDS = frozenset(_KINDS)


def computable(op: Op) -> bool:
    """Whether `evaluate` can run the op. A trace saved without weights marks them `withheld`."""
    return op.kind in _KINDS and not op.is_random and not op.settings.get("withheld")


def missing(op: Op) -> list[str]:
    """The settings and weights that the op's kind requires and that it lacks."""
    parameters = inspect.signature(_KINDS[op.kind]).parameters.values() if op.kind in _KINDS else ()
    required = [p.name for p in parameters if p.kind is p.KEYWORD_ONLY and p.default is p.empty]
    required += ["active"] * (op.kind == "dropout")
    return [name for name in required if name not in op.settings and name not in op.weights]


def evaluate(op: Op, inputs: Sequence[Array], dtype: Any = np.float64) -> tuple[Array, ...]:
    """Run an op, with its floating-point inputs and weights in `dtype`."""

    def cast(tensor: Any) -> Array:
        array = np.asarray(tensor)
        return array.astype(dtype, copy=False) if is_float(array.dtype) else array

    weights = {role: cast(weight) for role, weight in op.weights.items()}
    with np.errstate(all="ignore"):
        result = _KINDS[op.kind](*map(cast, inputs), **op.settings, **weights)
    return tuple(map(np.asarray, result if isinstance(result, tuple) else (result,)))
