"""Describe TensorFlow's raw operations, which is what operators and `tf.` functions come to.

A describer gets the result, the operation's input tensors, and its attributes by name.
"""

from typing import Any

import numpy as np

from paritylab_adapters.eager import describe, generic
from paritylab_adapters.eager.describe import Described, Describer, activation
from paritylab_adapters.keras.describe.functions import FUNCTIONS

_SAME_NAME = """
    all any cast ceil cos cosh elu equal erf erfc exp expm1 floor greater imag less log log1p max
    maximum mean min minimum prod real reciprocal relu relu6 reshape roll round rsqrt selu sigmoid
    sign sin sinh slice softmax softplus softsign sqrt square squeeze sum tan tanh tile transpose
"""
# These take their inputs as Keras's function of that name takes its first arguments.
_AS_KERAS = {
    **dict.fromkeys(("Add", "AddV2", "BiasAdd"), "add"),
    **dict.fromkeys(("Identity", "Snapshot"), "copy"),
    **dict.fromkeys(("Abs", "ComplexAbs"), "absolute"),
    **{"Sub": "subtract", "Mul": "multiply", "RealDiv": "true_divide", "Pow": "power"},
    **{"Neg": "negative", "FloorDiv": "floor_divide", "FloorMod": "mod", "SelectV2": "where"},
    **{"ArgMax": "argmax", "ArgMin": "argmin", "ReverseV2": "flip", "ClipByValue": "clip"},
    **{"Atan": "arctan", "Atan2": "arctan2", "IsNan": "isnan", "IsInf": "isinf"},
    **{"LogicalAnd": "logical_and", "LogicalOr": "logical_or", "LogicalNot": "logical_not"},
    **{"NotEqual": "not_equal", "LessEqual": "less_equal", "GreaterEqual": "greater_equal"},
    **{"ExpandDims": "expand_dims", "BroadcastTo": "broadcast_to", "StopGradient": "stop_gradient"},
    **{"ZerosLike": "zeros_like", "OnesLike": "ones_like", "LogSoftmax": "log_softmax"},
    **{name.capitalize(): name for name in _SAME_NAME.split()},
}


def _as_keras(describer: Any) -> Describer:
    def described(out: Any, *inputs: Any, data_format: Any = None, **_: Any) -> Described:
        return None if data_format == "NCHW" else describer(out, *inputs)

    return described


def _strided_slice(out: Any, x: Any, begin: Any, end: Any, strides: Any, **masks: Any) -> Described:
    def entry(place: int, start: int, stop: int, step: int) -> Any:
        is_set = {name: masks[f"{name}_mask"] >> place & 1 for name in _MASKS}
        if is_set["ellipsis"] or is_set["new_axis"] or is_set["shrink_axis"]:
            return ... if is_set["ellipsis"] else None if is_set["new_axis"] else start
        bounds = None if is_set["begin"] else start, None if is_set["end"] else stop
        return slice(*bounds, None if step == 1 else step)

    rows = np.stack([begin, end, strides], 1).tolist()
    return describe.index(out, x, tuple(entry(place, *row) for place, row in enumerate(rows)))


def _matmul(out: Any, x: Any, y: Any, **given: Any) -> Described:
    flips = (("transpose_a", "adj_x"), ("transpose_b", "adj_y"))
    first, second = (any(map(given.get, names)) for names in flips)
    if not (first or second):
        return describe.matmul(out, x, y)
    return generic.einsum(
        out, f"...{'ji' if first else 'ij'},...{'kj' if second else 'jk'}->...ik", x, y
    )


def _gather(out: Any, x: Any, indices: Any, axis: Any, batch_dims: int, **_: Any) -> Described:
    return None if batch_dims else describe.take(out, x, indices, int(axis))


def _cumulative(function: str) -> Describer:
    return lambda out, x, axis, exclusive, reverse, **_: generic.cumulative(function)(
        out, x, int(axis), reverse=reverse, inclusive=not exclusive
    )


def _fourier(function: str, rank: int) -> Describer:
    return lambda out, x, sizes=None, **_: generic.fft(function, rank)(out, x, sizes)


def _pad(
    out: Any, x: Any, widths: Any, value: Any = 0, mode: str = "CONSTANT", **_: Any
) -> Described:
    return describe.pad(out, x, np.asarray(widths), mode.lower(), value)


def _range(out: Any, start: Any, stop: Any, step: Any, **_: Any) -> Described:
    return generic.arange(out, start, stop, step)


_MASKS = ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
OPERATIONS: dict[str, tuple[str, Describer]] = {
    **{raw: (name, _as_keras(FUNCTIONS[name])) for raw, name in _AS_KERAS.items()},
    **dict.fromkeys(("MatMul", "BatchMatMulV2", "BatchMatMulV3"), ("matmul", _matmul)),
    **dict.fromkeys(("Pad", "PadV2", "MirrorPad"), ("pad", _pad)),
    **{
        f"{function.upper()}{suffix}": (function, _fourier(function, rank))
        for function in ("fft", "ifft", "rfft", "irfft")
        for suffix, rank in (("", 1), ("2D", 2))
    },
    "Complex": ("complex", _as_keras(generic.elementwise("complex"))),
    "ConcatV2": ("concatenate", lambda out, *xs, **_: describe.concat(out, xs[:-1], int(xs[-1]))),
    "Cumprod": ("cumprod", _cumulative("prod")),
    "Cumsum": ("cumsum", _cumulative("sum")),
    "Einsum": ("einsum", lambda out, *xs, equation, **_: generic.einsum(out, equation, *xs)),
    "Fill": ("full", lambda out, shape, value, **_: generic.full(out, value)),
    "GatherV2": ("take", _gather),
    "LeakyRelu": ("leaky_relu", activation("leaky_relu", "alpha", slope=0.2)),
    "Pack": ("stack", lambda out, *xs, axis, **_: generic.stack(out, xs, axis)),
    "Range": ("arange", _range),
    "Split": ("split", lambda out, axis, x, **_: describe.split(out, x, None, int(axis))),
    "SplitV": ("split", lambda out, x, sizes, axis, **_: describe.split(out, x, None, int(axis))),
    "StridedSlice": ("get_item", _strided_slice),
    "TopKV2": ("top_k", lambda out, x, k, sorted, **_: generic.top_k(out, x, k, sorted=sorted)),
    "Unpack": ("unstack", lambda out, x, axis, **_: generic.unstack(out, x, axis)),
}
"""By TensorFlow's name for each: the name to record, which is Keras's, and the describer."""
