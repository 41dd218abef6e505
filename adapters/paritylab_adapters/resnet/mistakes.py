"""The mistakes that can be built into a ResNet. Each turns one layer into what stands in its place.

A value that does not fit raises ValueError.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from paritylab.core.array_files import IMAGENET_DEVIATION, IMAGENET_MEAN
from paritylab.graph import Op
from paritylab.ops.activations import FUNCTIONS
from paritylab_adapters.resnet.blueprint import Layer

Value = str | None
_LARGEST = 32  # padding, stride or dilation
_LEARNED = ("conv", "norm", "dense")


@dataclass(frozen=True)
class Mistake:
    kinds: tuple[str, ...]  # of the layers that it applies to
    values: str  # for the error message
    make: Callable[[Layer, Value], list[Layer]]


def _in_op(change: Callable[[Op, Value], Op]) -> Callable[[Layer, Value], list[Layer]]:
    return lambda layer, value: [replace(layer, op=change(layer.op, value))]


def _number(value: Value, usual: float, least: float = -math.inf, most: float = math.inf) -> float:
    number = usual if value is None else float(value)
    if not (math.isfinite(number) and least <= number <= most):
        raise ValueError(value)
    return number


def _count(value: Value, usual: int, least: int = 1) -> int:
    return int(_number(str(int(value)) if value is not None else None, usual, least, _LARGEST))


def _choice(value: Value, *options: str) -> str:
    """The first is the default."""
    return options[options.index(value or options[0])]


def _padding(op: Op, value: Value) -> Op:
    if value in (None, "same"):
        # What "same" comes to on an input whose size the stride divides.
        totals = (max(k - s, 0) for k, s in zip(op.window, op.settings["stride"]))
        return op.with_settings(padding=tuple((n // 2, n - n // 2) for n in totals), same=True)
    before, _, after = str(value).replace("valid", "0").partition(",")
    return op.with_settings(padding=((_count(before, 0, 0), _count(after or before, 0, 0)),) * 2)


def _pad_value(op: Op, value: Value) -> Op:
    value = {"replicate": "edge", "zeros": "0"}.get(value or "", value)
    if value in ("reflect", "edge", "symmetric") or (value is None and op.kind == "conv"):
        return op.with_settings(pad_mode=value or "reflect")
    return op.with_settings(pad_value=_number(value, 0.0))


def _stride(op: Op, value: Value) -> Op:
    return op.with_settings(stride=(_count(value, 3 - op.settings["stride"][0]),) * 2)


def _dilation(op: Op, value: Value) -> Op:
    rate = _count(value, 2)
    padding = tuple((rate * (k // 2),) * 2 for k in op.window)
    return op.with_settings(dilation=(rate, rate), padding=padding)


def _formula(op: Op, value: Value) -> Op:
    outside = _choice(value, "eps-outside", "1+w") == "eps-outside"
    return op.with_settings(eps_outside=True) if outside else op.with_settings(weight_offset=1.0)


def _activation(op: Op, value: Value) -> Op:
    if value == "none":
        return Op("identity")
    if value in FUNCTIONS and value not in ("leaky_relu", "prelu", "clip"):
        return op.with_settings(function=value)
    slope = _number(None if value == "leaky_relu" else value, 0.1, 0)
    return op.with_settings(function="leaky_relu", slope=slope)


def _layout(op: Op, value: Value) -> Op:
    weight = np.asarray(op.weights["weight"])
    has_window = weight.ndim == 4 and weight.shape[2] > 1
    how = _choice(value, *["flip", "swap"] * has_window, "reshape")
    if how == "reshape":  # into [height, width, in, out], where a transpose was needed
        stored = weight.reshape(*weight.shape[2:], *weight.shape[1::-1])
        return op.with_weights(weight=np.moveaxis(stored, (-1, -2), (0, 1)))
    return op.with_weights(
        weight=weight[..., ::-1, ::-1] if how == "flip" else weight.swapaxes(2, 3)
    )


def _order(op: Op, value: Value) -> Op:
    one, other = (
        (value or "weight,bias").replace("gamma", "weight").replace("beta", "bias").split(",")
    )
    if one == other or not {one, other} <= op.weights.keys():
        raise ValueError(value)
    return op.with_weights(**{one: op.weights[other], other: op.weights[one]})


def _other_weights(op: Op, value: Value) -> Op:
    rng, weights = np.random.default_rng(0), {r: np.asarray(w) for r, w in op.weights.items()}
    for role, weight in weights.items():
        noise = rng.standard_normal(weight.shape, np.float32)
        if value is not None:
            weights[role] = weight * np.exp(noise * np.float32(_number(value, 0, 0, 1)))
        elif weight.ndim > 1:
            weights[role] = noise / np.float32(math.sqrt(weight[0].size))
        else:
            weights[role] = np.full_like(weight, role in ("weight", "var"))
    return op.with_weights(**weights)


def _bias(op: Op, value: Value) -> Op:
    if "bias" not in op.weights:
        size = _number(None if value == "extra" else value, 0.1)
        noise = np.random.default_rng(0).standard_normal(op.weights["weight"].shape[0], np.float32)
        return op.with_weights(bias=noise * np.float32(size))
    doubled = _choice(value, "missing", "doubled") == "doubled"
    return op.with_weights(bias=2 * np.asarray(op.weights["bias"]) if doubled else None)


def _constant(name: str, function: str, operand: object) -> Layer:
    operand = np.asarray(operand, np.float32)
    along_channels = operand.reshape(-1, 1, 1) if operand.ndim else operand
    return Layer(name, Op("arithmetic", {"function": function}, {"operand": along_channels}))


def _preprocessing(_: Layer, value: Value) -> list[Layer]:
    if value in (None, "bgr"):
        index = ((None, None, None), (None, None, -1))
        return [Layer("to_bgr", Op("slice", {"index": index}))]
    if value == "unit":  # what is left without ImageNet's mean and deviation
        return [
            _constant("deviation", "mul", IMAGENET_DEVIATION),
            _constant("mean", "add", IMAGENET_MEAN),
        ]
    return [_constant("rescale", "mul", _number(value, 255))]


def _removed(layer: Layer, _: Value) -> list[Layer]:
    return [replace(layer, op=Op("identity"), lanes=layer.lanes[:1])]


def _missing_layer(layer: Layer, value: Value) -> list[Layer]:
    if layer.op.kind == "dense" and _choice(value, "softmax"):
        return [layer, Layer("softmax", Op("softmax", {"axes": (1,)}))]
    return _without_value(_removed)(layer, value)


def _without_value(
    make: Callable[[Layer, Value], list[Layer]],
) -> Callable[[Layer, Value], list[Layer]]:
    def checked(layer: Layer, value: Value) -> list[Layer]:
        if value not in (None, "true", "True"):
            raise ValueError(value)
        return make(layer, value)

    return checked


def _switch(**settings: bool) -> Callable[[Layer, Value], list[Layer]]:
    return _without_value(_in_op(lambda op, _: op.with_settings(**settings)))


_WINDOWED = ("conv", "pool")
MISTAKES = {
    "padding": Mistake(_WINDOWED, "same, valid, a width, or BEFORE,AFTER", _in_op(_padding)),
    "pad-value": Mistake(_WINDOWED, "reflect, edge, symmetric or a number", _in_op(_pad_value)),
    "ceil-mode": Mistake(("pool",), "no value", _switch(ceil=True)),
    "stride": Mistake(_WINDOWED, "a whole number", _in_op(_stride)),
    "dilation": Mistake(("conv",), "a whole number", _in_op(_dilation)),
    "norm-eps": Mistake(
        ("norm",),
        "a number of 0 or more",
        _in_op(lambda op, v: op.with_settings(eps=_number(v, 1e-3, 0))),
    ),
    "norm-formula": Mistake(("norm",), "eps-outside or 1+w", _in_op(_formula)),
    "train-mode": Mistake(("norm",), "no value", _switch(running=False)),
    "activation": Mistake(
        ("activation",), "a function's name, a slope or none", _in_op(_activation)
    ),
    "weight-layout": Mistake(("conv", "dense"), "flip, swap or reshape", _in_op(_layout)),
    "weight-order": Mistake(("norm",), "two of weight, bias, mean, var", _in_op(_order)),
    "weights-differ": Mistake(_LEARNED, "a relative change from 0 to 1", _in_op(_other_weights)),
    "bias": Mistake(_LEARNED, "missing or doubled; for a convolution, a size", _in_op(_bias)),
    "preprocessing": Mistake(("input",), "bgr, unit or a factor", _preprocessing),
    "residual": Mistake(("arithmetic",), "no value", _without_value(_removed)),
    "missing-layer": Mistake(("norm", "dense"), "no value, or softmax after fc", _missing_layer),
    "scale": Mistake(
        (*_LEARNED, "pool", "adaptive_pool"),
        "a factor",
        lambda layer, v: [layer, _constant(f"{layer.name}_scale", "mul", _number(v, 1.1))],
    ),
    "bn-momentum": Mistake(
        ("norm",),
        "the old statistic's share, from 0 to 1, as in Keras",
        _in_op(lambda op, v: op.with_settings(momentum=round(1 - _number(v, 0.1, 0, 1), 12))),
    ),
}
