"""Describe ONNX operators as neutral ops.

Each describer takes the result, the node's inputs and then its attributes. See `eager.describe`.
"""

from typing import Any

import numpy as np

from paritylab.graph import Op
from paritylab.ops.spatial import same_padding
from paritylab_adapters.eager import describe
from paritylab_adapters.eager.describe import (
    Described,
    Describer,
    activation,
    axes_of,
    each,
    weighted,
)
from paritylab_adapters.onnx.general import GENERAL
from paritylab_adapters.onnx.sequence import SEQUENCE

GRIDS = {"asymmetric": "origin", "align_corners": "corners", "half_pixel": "half_pixel"}


def _sliding(x: Any, window: Any, given: dict[str, Any]) -> dict[str, Any]:
    rank, automatic = len(window), given.get("auto_pad", "NOTSET")
    stride, dilation = each(given.get("strides"), rank), each(given.get("dilations"), rank)
    pads = given.get("pads", [0] * 2 * rank)
    settings: dict[str, Any] = {"padding": tuple(zip(pads[:rank], pads[rank:]))}
    if automatic.startswith("SAME"):
        same, upper = same_padding(x.shape[2:], window, stride, dilation), automatic == "SAME_UPPER"
        settings = {"padding": tuple(p if upper else p[::-1] for p in same), "same": upper}
    return {"stride": stride, "dilation": dilation, **settings}


def _conv(
    out: Any, x: Any, weight: Any, bias: Any = None, group: int = 1, **given: Any
) -> Described:
    settings = _sliding(x, weight.shape[2:], given) | {"groups": group}
    return weighted("conv", x, settings, weight=weight, bias=bias)


def _conv_transpose(
    out: Any, x: Any, weight: Any, bias: Any = None, group: int = 1, **given: Any
) -> Described:
    if "output_shape" in given or given.get("auto_pad", "").startswith("SAME"):
        return None
    settings: dict[str, Any] = _sliding(x, weight.shape[2:], given) | {"groups": group}
    extra = each(given.get("output_padding", 0), x.ndim - 2)
    settings["padding"] = tuple((lo, hi - n) for (lo, hi), n in zip(settings["padding"], extra))
    return weighted("conv_transpose", x, settings, weight=weight, bias=bias)


def _gemm(out: Any, x: Any, weight: Any, bias: Any = None, **given: Any) -> Described:
    factors = {name: given.get(name, 1.0) for name in ("alpha", "beta")}
    if given.get("transA"):
        return None
    turned = given.get("transB")
    if set(factors.values()) == {1} and (bias is None or bias.shape == out.shape[-1:]):
        if bias is None and not turned:
            return describe.matmul(out, x, weight)
        return weighted("dense", x, {}, weight=weight if turned else weight.T, bias=bias)
    bias = np.zeros(()) if bias is None else bias
    return Op("add_matmul", factors), [bias, x, weight.T if turned else weight]


def _pool(function: str) -> Describer:
    def described(out: Any, x: Any, *, kernel_shape: Any, **given: Any) -> Described:
        settings = _sliding(x, kernel_shape, given) | {
            "function": function,
            "window": tuple(kernel_shape),
            "ceil": bool(given.get("ceil_mode")),
            "pad_value": 0.0 if given.get("count_include_pad") else None,
        }
        return None if isinstance(out, tuple) else (Op("pool", settings), [x])

    return described


def _global_pool(function: str) -> Describer:
    return lambda out, x: (Op("adaptive_pool", {"function": function, "size": out.shape[2:]}), [x])


def _batch_norm(
    out: Any, x: Any, *learned: Any, epsilon: float = 1e-5, momentum: float = 0.9, **given: Any
) -> Described:
    settings = {"form": "batch", "axes": (1,), "eps": epsilon, "momentum": 1 - momentum}
    weights = dict(zip(("weight", "bias", "mean", "var"), learned))
    return weighted("norm", x, settings | {"running": not given.get("training_mode")}, **weights)


def _norm(form: str) -> Describer:
    def described(
        out: Any, x: Any, *learned: Any, epsilon: float = 1e-5, **given: Any
    ) -> Described:
        trailing = range(given.get("axis", -1) % x.ndim, x.ndim)
        axes = tuple(trailing) if form in ("layer", "rms") else (1,)
        settings: dict[str, Any] = {"form": form, "axes": axes, "eps": epsilon}
        if form == "group":
            settings["groups"] = given["num_groups"]
        weights = {r: w.reshape(-1) for r, w in zip(("weight", "bias"), learned) if w is not None}
        size = np.prod([x.shape[axis] for axis in axes])
        fits = not isinstance(out, tuple) and all(w.size == size for w in weights.values())
        return weighted("norm", x, settings, **weights) if fits else None

    return described


def _softmax(log: bool) -> Describer:
    def described(out: Any, x: Any, axis: int = -1, flattens: bool = False) -> Described:
        return describe.softmax(log)(out, x, range(axis % x.ndim, x.ndim) if flattens else axis)

    return described


def _reduce(function: str) -> Describer:
    def described(out: Any, x: Any, axes: Any = None, keepdims: int = 1, **given: Any) -> Described:
        if axes is None or not len(axes):
            return None if given.get("noop_with_empty_axes") else describe.reduce(function)(out, x)
        return describe.reduce(function)(out, x, axes)

    return described


def _slice(
    out: Any, x: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None
) -> Described:
    index = [slice(None)] * x.ndim
    for at, axis in enumerate(range(len(starts)) if axes is None else axes):
        index[axis] = slice(starts[at], ends[at], None if steps is None else steps[at])
    return describe.index(out, x, tuple(index))


def _gather(out: Any, x: Any, indices: Any, axis: int = 0) -> Described:
    if indices.ndim:
        return describe.take(out, x, indices, axis)
    return describe.index(out, x, (*[slice(None)] * (axis % x.ndim), int(indices)))


def _pad(
    out: Any, x: Any, pads: Any, value: Any = None, axes: Any = None, mode: str = "constant"
) -> Described:
    widths = np.zeros((x.ndim, 2), int)
    widths[slice(None) if axes is None else axes] = np.reshape(pads, (2, -1)).T
    return describe.pad(out, x, widths, mode, np.sum(0 if value is None else value))


def _resize(
    out: Any, x: Any, roi: Any = None, scales: Any = None, sizes: Any = None, **given: Any
) -> Described:
    kernel, axes = given.get("mode", "nearest"), given.get("axes", range(x.ndim))
    written = given.get("coordinate_transformation_mode", "half_pixel")
    if written == "pytorch_half_pixel" and 1 not in out.shape[2:]:
        written = "half_pixel"
    cubic = given.get("cubic_coeff_a", -0.75)
    usual_border = bool(given.get("exclude_outside")) == (kernel == "cubic" and cubic == -0.5)
    if written not in GRIDS or out.shape[:2] != x.shape[:2] or not usual_border:
        return None
    settings = {"size": out.shape[2:], "kernel": kernel, "grid": GRIDS[written]}
    settings |= {"antialias": bool(given.get("antialias")), "cubic": cubic}
    if scales is not None and scales.size:
        factors = dict(zip(np.mod(axes, x.ndim).tolist(), scales.tolist()))
        settings["scale"] = tuple(factors.get(axis, 1.0) for axis in range(2, x.ndim))
    rounding = given.get("nearest_mode", "round_prefer_floor")
    if kernel == "nearest" and rounding != nearest_mode(settings["grid"]):
        # Whole factors leave no sample halfway between two pixels, where the roundings differ.
        whole = all(new % old == 0 for new, old in zip(out.shape, x.shape))
        if not (whole and written == "half_pixel" and rounding == "round_prefer_floor"):
            return None
    return Op("resize", settings), [x]


def _old_resize(out: Any, x: Any, scales: Any, mode: str = "nearest") -> Described:
    """Upsample, and Resize before opset 11, which always sample from the origin."""
    given = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    return _resize(out, x, None, np.asarray(scales), None, mode=mode, **given)


def nearest_mode(grid: str) -> str:
    """The rounding by which ONNX's nearest Resize samples as the other frameworks do."""
    return "floor" if grid == "origin" else "round_prefer_ceil"


def _hard_sigmoid(out: Any, x: Any, alpha: float = 0.2, beta: float = 0.5) -> Described:
    return activation("hard_sigmoid", "alpha", slope=0.2)(out, x, alpha) if beta == 0.5 else None


def _gated(out: Any, x: Any, alpha: float = 1.702) -> Described:
    """x * sigmoid(alpha * x)."""
    return activation({1.0: "silu", 1.702: "gelu_quick"}[alpha])(out, x)


def _dropout(out: Any, x: Any, ratio: Any = 0.5, training: Any = False, **_: Any) -> Described:
    rate = 0.5 if ratio is None else float(ratio)
    op = Op("dropout", {"rate": rate, "active": bool(training and rate)})
    return None if isinstance(out, tuple) else (op, [x])


_PLAIN = "Abs Cos Erf Exp Log Mish Neg Relu Selu Sigmoid Sin Softplus Softsign Sqrt Tanh"
DESCRIBERS: dict[str, Describer] = {
    **GENERAL,
    **SEQUENCE,
    **{name: activation(name.lower()) for name in _PLAIN.split()},
    **{name: describe.arithmetic(name.lower()) for name in ("Add", "Sub", "Mul", "Div", "Pow")},
    **{f"Reduce{name}": _reduce(name.lower()) for name in ("Mean", "Sum", "Max", "Min")},
    **dict.fromkeys(("Flatten", "Reshape", "Squeeze", "Unsqueeze"), describe.reshape),
    **dict.fromkeys(("Cast", "CastLike", "Identity"), describe.cast),
    "AveragePool": _pool("mean"),
    "BatchNormalization": _batch_norm,
    "Celu": activation("celu", "alpha", alpha=1.0),
    "Clip": describe.clip,
    "Concat": lambda out, *arrays, axis: describe.concat(out, arrays, axis),
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "DepthToSpace": lambda out, x, blocksize, mode="DCR": (
        Op("pixel_shuffle", {"factor": blocksize, "channel_major": mode == "CRD"}),
        [x],
    ),
    "Dropout": _dropout,
    "Elu": activation("elu", "alpha", alpha=1.0),
    "FastGelu": lambda out, x: activation("gelu_tanh")(out, x),
    "Gather": _gather,
    "Gelu": lambda out, x, approximate="none": activation(
        "gelu_tanh" if approximate == "tanh" else "gelu"
    )(out, x),
    "Gemm": _gemm,
    "GlobalAveragePool": _global_pool("mean"),
    "GlobalMaxPool": _global_pool("max"),
    "GroupNormalization": _norm("group"),
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": activation("hard_swish"),
    "InstanceNormalization": _norm("instance"),
    "LayerNormalization": _norm("layer"),
    "LeakyRelu": activation("leaky_relu", "alpha", slope=0.01),
    "LogSoftmax": _softmax(log=True),
    "MatMul": describe.matmul,
    "MaxPool": _pool("max"),
    "Pad": _pad,
    "PRelu": lambda out, x, slope: weighted("activation", x, {"function": "prelu"}, weight=slope),
    "QuickGelu": _gated,
    "Resize": _resize,
    "RMSNormalization": _norm("rms"),
    "SimplifiedLayerNormalization": _norm("rms"),
    "Slice": _slice,
    "Softmax": _softmax(log=False),
    "Split": lambda out, x, *_, axis=0, **__: (
        describe.split(out, x, axis=axis) if isinstance(out, tuple) else (Op("identity"), [x])
    ),
    "Swish": lambda out, x, alpha=1.0: _gated(out, x, alpha),
    "Transpose": lambda out, x, perm=None: describe.transpose(x, perm or axes_of(x, None)[::-1]),
    "Upsample": _old_resize,
}
