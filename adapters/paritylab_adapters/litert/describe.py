"""LiteRT's operators as neutral ops. A describer gives None to leave its operator opaque."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from paritylab.core.arrays import Array, is_float
from paritylab.graph import Op
from paritylab.ops.roles import role_at
from paritylab.ops.spatial import same_padding
from paritylab_adapters.eager.describe import axes_of
from paritylab_adapters.graph_files import as_written

_SAME = 0
FUSED: dict[str, dict[str, Any]] = {
    "RELU": {"function": "relu"},
    "RELU6": {"function": "relu6"},
    "RELU_N1_TO_1": {"function": "clip", "low": -1.0, "high": 1.0},
    "TANH": {"function": "tanh"},
}


@dataclass(frozen=True)
class Seen:
    """One run of an operator, with dequantised values."""

    options: Any
    inputs: Sequence[Any]  # arrays; None where an optional one is left out
    varies: Sequence[bool]  # whether each input depends on the model's inputs
    result: Array


@dataclass(frozen=True)
class Described:
    """An op whose inputs and weights are still places among the operator's inputs."""

    op: Op
    inputs: Sequence[int] = (0,)
    weights: Mapping[str, int] = field(default_factory=dict)
    order: Sequence[int] | None = None  # the transposition that lays out "weight" for the op


Describer = Callable[[Seen], Described | None]


def _weighted(
    seen: Seen, op: Op, x: int, weight: int, bias: int, order: Any = None
) -> Described | None:
    places = {"weight": weight, "bias": bias}
    weights = {
        r: at for r, at in places.items() if at < len(seen.inputs) and seen.inputs[at] is not None
    }
    return (
        None
        if any(seen.varies[at] for at in weights.values())
        else Described(op, [x], weights, order)
    )


def _over_inputs(seen: Seen, op: Op) -> Described:
    """For an op that takes all the operator's inputs in their order."""
    weights = {
        role_at(at, is_float(x.dtype) and x.size > 1): at
        for at, x in enumerate(seen.inputs)
        if not seen.varies[at]
    }
    return Described(op, np.flatnonzero(seen.varies).tolist(), weights)


def _window(seen: Seen, sizes: Sequence[int], window: Sequence[int]) -> dict[str, Any]:
    options = seen.options
    stride = options.strideH, options.strideW
    dilation = tuple(getattr(options, f"dilation{axis}Factor", 1) for axis in "HW")
    same = options.padding == _SAME
    padding = same_padding(sizes, window, stride, dilation) if same else ((0, 0), (0, 0))
    return {"stride": stride, "dilation": dilation, "padding": padding, "channels_last": True}


def _conv(seen: Seen, depthwise: bool = False) -> Described | None:
    x, kernel = seen.inputs[:2]
    groups = x.shape[-1] // (1 if depthwise else kernel.shape[-1])
    op = Op("conv", {**_window(seen, x.shape[1:3], kernel.shape[1:3]), "groups": groups})
    return _weighted(seen, op, 0, 1, 2, (3, 0, 1, 2) if depthwise else (0, 3, 1, 2))


def _conv_transpose(seen: Seen) -> Described | None:
    _, kernel, x = seen.inputs[:3]
    sizes, window = seen.result.shape[1:3], kernel.shape[1:3]
    settings = _window(seen, sizes, window)
    axes = zip(settings["padding"], x.shape[1:3], settings["stride"], window, sizes)
    settings["padding"] = tuple(
        (cut, (n - 1) * s + k - size - cut) for (cut, _), n, s, k, size in axes
    )
    return _weighted(seen, Op("conv_transpose", {**settings, "groups": 1}), 2, 1, 3, (3, 0, 1, 2))


def _dense(seen: Seen) -> Described | None:
    x, weight = seen.inputs[:2]
    spanned = np.cumprod(x.shape[::-1]).tolist()
    if weight.shape[1] not in spanned or seen.options.weightsFormat:
        return None
    count = spanned.index(weight.shape[1]) + 1
    return _weighted(seen, Op("dense", {"in_axes": count} if count > 1 else {}), 0, 1, 2)


def _pool(function: str, seen: Seen) -> Described:
    window = seen.options.filterHeight, seen.options.filterWidth
    settings = _window(seen, seen.inputs[0].shape[1:3], window)
    return Described(
        Op("pool", {**settings, "function": function, "window": window, "pad_value": None})
    )


def _resize(kernel: str, seen: Seen) -> Described:
    options = seen.options
    grid = (
        "corners"
        if options.alignCorners
        else "half_pixel"
        if options.halfPixelCenters
        else "origin"
    )
    settings = {"size": seen.result.shape[1:3], "kernel": kernel, "grid": grid}
    return Described(Op("resize", {**settings, "channels_last": True}))


def _arithmetic(function: str, seen: Seen) -> Described | None:
    if function == "div" and not is_float(seen.result.dtype):
        return None
    op = Op("arithmetic", {"function": function})
    if all(seen.varies):
        return Described(op, (0, 1))
    x = seen.varies.index(True)
    return Described(op.with_settings(reverse=True) if x else op, [x], {"operand": 1 - x})


def _activation(function: str, seen: Seen, **parameters: Any) -> Described:
    return Described(Op("activation", {"function": function, **parameters}))


def _reduce(function: str, seen: Seen) -> Described:
    x, axes = seen.inputs
    settings = {"axes": axes_of(x, axes), "keepdims": bool(seen.options.keepDims)}
    return Described(Op("reduce", {"function": function, **settings}))


def _softmax(seen: Seen, log: bool = False) -> Described | None:
    op = Op("softmax", {"axes": (seen.result.ndim - 1,), "log": log})
    return Described(op) if log or seen.options.beta == 1 else None


def _pad(seen: Seen, mode: str = "constant") -> Described:
    _, widths, *fill = seen.inputs
    settings = {"padding": tuple(map(tuple, widths.tolist())), "mode": mode}
    return Described(Op("pad", {**settings, "value": float(fill[0].item()) if fill else 0.0}))


def _strided_slice(seen: Seen) -> Described | None:
    options = seen.options
    if options.ellipsisMask or options.newAxisMask or options.offset:
        return None
    index: list[Any] = []
    for axis, (start, stop, step) in enumerate(zip(*(each.tolist() for each in seen.inputs[1:]))):
        bounds = (
            (None if options.beginMask >> axis & 1 else start),
            (None if options.endMask >> axis & 1 else stop),
        )
        index.append(start if options.shrinkAxisMask >> axis & 1 else (*bounds, step))
    return Described(Op("slice", {"index": tuple(index)}))


def _slice(seen: Seen) -> Described:
    index = ((at, at + size, 1) for at, size in zip(seen.inputs[1].tolist(), seen.result.shape))
    return Described(Op("slice", {"index": tuple(index)}))


def _split(seen: Seen) -> Described:
    axis = int(seen.inputs[0].item()) % seen.result.ndim
    sizes = (seen.result.shape[axis],) * seen.options.numSplits
    return Described(Op("split", {"axis": axis, "sizes": sizes}), [1])


def _gather(seen: Seen) -> Described | None:
    table, axis = seen.inputs[0], seen.options.axis % seen.inputs[0].ndim
    if seen.options.batchDims:
        return None
    if not (axis or seen.varies[0]) and table.ndim == 2:
        return Described(Op("embedding"), [1], {"weight": 0})
    return _over_inputs(seen, Op("index", {"index": (*[(None, None, None)] * axis, "positions")}))


def _matmul(seen: Seen) -> Described | None:
    x, y = seen.options.adjX, seen.options.adjY
    if not seen.varies[1] and seen.inputs[1].ndim == 2 and not x:
        return Described(Op("dense"), [0], {"weight": 1}, None if y else (1, 0))
    equation = f"...{'ji' if x else 'ij'},...{'kj' if y else 'jk'}->...ik"
    return _over_inputs(seen, Op("einsum", {"equation": equation}) if x or y else Op("matmul"))


def _generic(kind: str, seen: Seen, **settings: Any) -> Described:
    return _over_inputs(seen, Op(kind, settings))


def _reshape(seen: Seen) -> Described:
    return Described(Op("reshape", {"shape": seen.result.shape}))


def _cast(seen: Seen) -> Described:
    if not is_float(seen.result.dtype):
        return Described(Op("cast", {"dtype": seen.result.dtype.name}))
    return Described(
        Op("identity", {} if is_float(seen.inputs[0].dtype) else {"from_integers": True})
    )


_SAME_NAME = "abs cos elu exp hard_swish log neg relu relu6 rsqrt sin sqrt square tanh"
_COMPARISONS = "equal greater greater_equal less less_equal not_equal"
DESCRIBERS: dict[str, Describer] = {
    **{name.upper(): partial(_activation, name) for name in _SAME_NAME.split()},
    **{name.upper(): partial(_generic, "compare", function=name) for name in _COMPARISONS.split()},
    **{name.upper(): partial(_arithmetic, name) for name in ("add", "sub", "mul", "div", "pow")},
    **{name.upper(): partial(_arithmetic, name) for name in ("maximum", "minimum")},
    **dict.fromkeys(("EXPAND_DIMS", "RESHAPE", "SQUEEZE"), _reshape),
    **dict.fromkeys(("PAD", "PADV2"), _pad),
    **dict.fromkeys(("CAST", "DEQUANTIZE", "QUANTIZE"), _cast),
    "AVERAGE_POOL_2D": partial(_pool, "mean"),
    "BATCH_MATMUL": _matmul,
    "CONCATENATION": lambda seen: _generic(
        "concat", seen, axis=seen.options.axis % seen.result.ndim
    ),
    "CONV_2D": _conv,
    "DEPTHWISE_CONV_2D": partial(_conv, depthwise=True),
    "EMBEDDING_LOOKUP": lambda seen: _weighted(seen, Op("embedding"), 0, 1, 2),
    "FULLY_CONNECTED": _dense,
    "GATHER": _gather,
    "GELU": lambda seen: _activation("gelu_tanh" if seen.options.approximate else "gelu", seen),
    "LEAKY_RELU": lambda seen: _activation(
        "leaky_relu", seen, slope=as_written(seen.options.alpha)
    ),
    "LOGISTIC": partial(_activation, "sigmoid"),
    "LOG_SOFTMAX": partial(_softmax, log=True),
    "MAX_POOL_2D": partial(_pool, "max"),
    "MEAN": partial(_reduce, "mean"),
    "MIRROR_PAD": lambda seen: _pad(seen, "symmetric" if seen.options.mode else "reflect"),
    "PACK": lambda seen: _generic("stack", seen, axis=seen.options.axis),
    "PRELU": lambda seen: _weighted(seen, Op("activation", {"function": "prelu"}), 0, 1, 2),
    "REDUCE_MAX": partial(_reduce, "max"),
    "REDUCE_MIN": partial(_reduce, "min"),
    "RELU_0_TO_1": partial(_activation, "clip", low=0.0, high=1.0),
    "RELU_N1_TO_1": partial(_activation, "clip", low=-1.0, high=1.0),
    "RESIZE_BILINEAR": partial(_resize, "linear"),
    "RESIZE_NEAREST_NEIGHBOR": partial(_resize, "nearest"),
    "SELECT_V2": partial(_generic, "where"),
    "SLICE": _slice,
    "SOFTMAX": _softmax,
    "SPLIT": _split,
    "SQUARED_DIFFERENCE": partial(_generic, "elementwise", function="squared_difference"),
    "STRIDED_SLICE": _strided_slice,
    "SUM": partial(_reduce, "sum"),
    "TILE": lambda seen: Described(Op("tile", {"repeats": tuple(seen.inputs[1].tolist())})),
    "TRANSPOSE": lambda seen: Described(Op("transpose", {"order": tuple(seen.inputs[1].tolist())})),
    "TRANSPOSE_CONV": _conv_transpose,
}
