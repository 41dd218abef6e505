"""Describe NumPy's functions and array methods as neutral ops."""

from typing import Any

import numpy as np

from paritylab.graph import Op
from paritylab_adapters.eager import describe, generic
from paritylab_adapters.eager.describe import Described, Describer

NAMES = {
    **{"subtract": "sub", "multiply": "mul", "divide": "div", "power": "pow", "negative": "neg"},
    **{"absolute": "abs", "amax": "max", "amin": "min", "concatenate": "concat"},
}


def _maximum(out: Any, x: Any, y: Any) -> Described:
    """A ReLU is written with its zero on either side."""
    return describe.arithmetic("maximum")(out, *((x, y) if np.ndim(x) else (y, x)))


def _dot(out: Any, x: Any, y: Any) -> Described:
    return describe.matmul(out, x, y) if y.ndim <= 2 else generic.tensordot(out, x, y, (-1, -2))


def _joined(axis: int) -> Describer:
    """`hstack` and `vstack`."""

    def described(out: Any, arrays: Any) -> Described:
        if all(x.ndim == out.ndim for x in arrays):
            return describe.concat(out, arrays, min(axis, out.ndim - 1))
        return generic.stack(out, arrays) if all(x.ndim == out.ndim - 1 for x in arrays) else None

    return described


def _windows(out: Any, x: Any, window_shape: Any, axis: Any = None) -> Described:
    axes = range(x.ndim) if axis is None else np.ravel(axis).tolist()
    return Op("frames", {"axes": tuple(axes), "sizes": tuple(out.shape[x.ndim :])}), [x]


def _array(out: Any, x: Any, *_: Any, **__: Any) -> Described:
    """A list of arrays is stacked."""
    if isinstance(x, np.ndarray):
        return describe.cast(out, x) if x.shape == out.shape else None
    if any(isinstance(each, np.ndarray) for each in x):
        return generic.stack(out, x)
    return generic.table(out)


def _ignoring_types(describer: Describer) -> Describer:
    """The result shows its own type and order."""

    def described(result: Any, /, *args: Any, **kwargs: Any) -> Described:
        named = {k: x for k, x in kwargs.items() if k not in ("dtype", "out", "casting", "kind")}
        is_usual = named.pop("order", "C") in ("C", None) and named.pop("where", True) is True
        return describer(result, *args, **named) if is_usual else None

    return described


_TABLE: dict[str, Describer] = {
    **generic.BY_NUMPY_NAME,
    **describe.ELEMENTWISE,
    **{name: describe.arithmetic(name) for name in ("add", "sub", "mul", "div", "pow", "minimum")},
    **{name: describe.reduce(name) for name in ("mean", "sum", "max", "min")},
    **dict.fromkeys(
        ("array", "asarray", "asanyarray", "ascontiguousarray", "astype", "copy"), _array
    ),
    **dict.fromkeys(("expand_dims", "flatten", "ravel", "reshape", "squeeze"), describe.reshape),
    **dict.fromkeys(
        ("eye", "hamming", "hanning", "linspace", "tri"), lambda out, *_, **__: generic.table(out)
    ),
    **dict.fromkeys(("T", "permute_dims", "transpose"), describe.permute),
    **dict.fromkeys(("mT", "matrix_transpose", "swapaxes"), describe.swapaxes),
    **dict.fromkeys(("array_split", "split"), describe.split),
    "add_at": lambda out, x, where, values: generic.put(out, x, where, values, "add"),
    "concat": describe.concat,
    "dot": _dot,
    "empty": generic.BY_NUMPY_NAME["zeros"],
    "empty_like": generic.BY_NUMPY_NAME["zeros_like"],
    "expit": describe.activation("sigmoid"),
    "fill": lambda out, x, value: generic.put(out, x, ..., value),
    "flip": describe.flip,
    "getitem": describe.index,
    "hstack": _joined(1),
    "matmul": describe.matmul,
    "maximum": _maximum,
    "moveaxis": describe.moveaxis,
    "neg": describe.activation("neg"),
    "pad": describe.pad,
    "roll": describe.roll,
    "setitem": generic.put,
    "sliding_window_view": _windows,
    "take": describe.take,
    "vstack": _joined(0),
    "where": lambda out, mask, *choices: (
        generic.where(out, mask, *choices) if choices else generic.nonzero(out, mask)
    ),
}
DESCRIBERS = {name: _ignoring_types(describer) for name, describer in _TABLE.items()}
