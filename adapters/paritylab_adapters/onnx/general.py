"""Describe ONNX's general tensor operators: comparisons, indexing, statistics and the like."""

from typing import Any

import numpy as np

from paritylab.graph import Op
from paritylab_adapters.eager import describe, generic
from paritylab_adapters.eager.describe import Described, Describer, axes_of

_ELEMENTWISE = {
    **{
        name: name.lower()
        for name in ["Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cosh", "Sinh", "Tan"]
    },
    **{name: name.lower() for name in ["Ceil", "Floor", "Round", "Sign", "Reciprocal", "IsNaN"]},
    **{name: name.lower() for name in ("Equal", "Greater", "Less")},
    **{name: f"logical_{name.lower()}" for name in ("And", "Not", "Or", "Xor")},
    **{f"Bitwise{name}": f"bitwise_{name.lower()}" for name in ("And", "Or", "Xor")},
    "BitwiseNot": "invert",
    "GreaterOrEqual": "greater_equal",
    "LessOrEqual": "less_equal",
}
_MERGES = {"none": "set", "add": "add", "mul": "mul", "max": "max", "min": "min"}


def _statistic(function: str, **more: float) -> Describer:
    def described(out: Any, x: Any, axes: Any = None, **given: Any) -> Described:
        axes = axes if axes is not None and len(axes) else None
        settings = {"function": function, "axes": axes_of(x, axes), "keepdims": out.ndim == x.ndim}
        does_nothing = axes is None and given.get("noop_with_empty_axes")
        return None if does_nothing else (Op("statistic", settings | more), [x])

    return described


def _extreme(largest: bool) -> Describer:
    def described(out: Any, x: Any, axis: int = 0, keepdims: int = 1, **given: Any) -> Described:
        if given.get("select_last_index"):
            return None
        return generic.extreme(largest)(out, x, axis % x.ndim, bool(keepdims))

    return described


def _top_k(
    out: Any, x: Any, k: Any, axis: int = -1, largest: int = 1, sorted: int = 1
) -> Described:
    return generic.top_k(out, x, np.ravel(k)[0], axis, bool(largest), bool(sorted))


def _cumulative_sum(out: Any, x: Any, axis: Any, exclusive: int = 0, reverse: int = 0) -> Described:
    along = int(np.ravel(axis)[0])
    return generic.cumulative("sum")(out, x, along, reverse=bool(reverse), inclusive=not exclusive)


def _scatter_elements(
    out: Any, x: Any, indices: Any, values: Any, axis: int = 0, reduction: str = "none"
) -> Described:
    settings = {"axis": axis % x.ndim, "function": _MERGES[reduction], "broadcasts": False}
    return Op("scatter", settings), [x, indices, values]


def _by_axis(indices: Any) -> tuple[Any, ...]:
    """GatherND's and ScatterND's indices as NumPy takes them. Varying ones stay opaque."""
    return tuple(np.array(each) for each in np.moveaxis(indices, -1, 0))


def _one_hot(out: Any, x: Any, depth: Any, values: Any, axis: int = -1) -> Described:
    return (
        generic.one_hot(out, x, axis=axis) if values.tolist() == [0, 1] and x.min() >= 0 else None
    )


def _is_inf(out: Any, x: Any, detect_negative: int = 1, detect_positive: int = 1) -> Described:
    function = {(1, 1): "isinf", (1, 0): "isneginf", (0, 1): "isposinf"}
    return generic.elementwise(function[detect_negative, detect_positive])(out, x)


def _folding(function: str) -> Describer:
    """For an operator that takes any number of inputs."""

    def described(out: Any, *inputs: Any) -> Described:
        if len(inputs) == 2:
            return describe.arithmetic(function)(out, *inputs)
        return Op("arithmetic", {"function": function}), inputs

    return described


GENERAL: dict[str, Describer] = {
    **{name: generic.elementwise(function) for name, function in _ELEMENTWISE.items()},
    "ArgMax": _extreme(largest=True),
    "ArgMin": _extreme(largest=False),
    "CumSum": _cumulative_sum,
    "Einsum": lambda out, *operands, equation: generic.einsum(out, equation, *operands),
    "Expand": lambda out, x, shape: describe.reshape(out, x) or generic.broadcast(out, x),
    "GatherElements": lambda out, x, indices, axis=0: (
        Op("gather", {"axis": axis % x.ndim, "broadcasts": False}),
        [x, indices],
    ),
    "GatherND": lambda out, x, indices, batch_dims=0: (
        None if batch_dims else describe.index(out, x, _by_axis(indices))
    ),
    "IsInf": _is_inf,
    "LpNormalization": lambda out, x, axis=-1, p=2: (
        Op("normalize", {"axes": axes_of(x, axis), "eps": 1e-38, "power": float(p)}),
        [x],
    ),
    "Max": _folding("maximum"),
    "Min": _folding("minimum"),
    "Mod": lambda out, x, y, fmod=0: generic.elementwise("fmod" if fmod else "remainder")(
        out, x, y
    ),
    "OneHot": _one_hot,
    "ReduceL1": _statistic("norm", power=1.0),
    "ReduceL2": _statistic("norm", power=2.0),
    "ReduceLogSumExp": _statistic("logsumexp"),
    "ReduceProd": _statistic("prod"),
    "ScatterElements": _scatter_elements,
    "ScatterND": lambda out, x, indices, values, reduction="none": generic.put(
        out, x, _by_axis(indices), values, _MERGES[reduction]
    ),
    "Sum": _folding("add"),
    "ThresholdedRelu": lambda out, x, alpha=1.0: generic.elementwise(
        "threshold", threshold=alpha, value=0.0
    )(out, x),
    "Tile": generic.tile,
    "TopK": _top_k,
    "Trilu": lambda out, x, k=None, upper=1: generic.triangle(bool(upper))(
        out, x, 0 if k is None else np.ravel(k)[0]
    ),
    "Where": generic.where,
}
