"""Describe torch's activations, arithmetic, comparisons and casts."""

from typing import Any

import torch

from paritylab.graph import Op
from paritylab_adapters.eager import describe as shared
from paritylab_adapters.eager import generic
from paritylab_adapters.eager.describe import Described, Describer
from paritylab_adapters.torch.describe.table import describe_all, describes, weights

_SOFTPLUS_IS_LINEAR = 17  # beyond this, in float32


def _activation(function: str, *names: str, **defaults: float) -> Describer:
    describe = shared.activation(function, *names, **defaults)
    return lambda out, input, *given, **named: describe(out, input, *given, **named)


def _plain(function: str, reverse: bool = False) -> Describer:
    describe = generic.elementwise(function, reverse)

    def with_keywords(out: Any, *args: Any, **named: Any) -> Described:
        first, second = (named.pop(name, None) for name in ("input", "other"))
        inputs = (x for x in (first, *args, second) if x is not None)
        return describe(out, *inputs, **named)

    return with_keywords


@describes("hardtanh")
def _hardtanh(
    out: Any, input: Any, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Described:
    return _clamp(out, input, min_val, max_val)


@describes("clamp", "clip", "clamp_min")
def _clamp(out: Any, input: Any, min: Any = None, max: Any = None) -> Described:
    if not (isinstance(min, torch.Tensor) or isinstance(max, torch.Tensor)):
        return shared.clip(out, input, min, max)
    if min is None or max is None:
        return arithmetic("minimum" if min is None else "maximum")(
            out, input, max if min is None else min
        )
    return generic.elementwise("clip")(out, input, min, max)


@describes("gelu")
def _gelu(out: Any, input: Any, approximate: str = "none") -> Described:
    return _activation("gelu_tanh" if approximate == "tanh" else "gelu")(out, input)


@describes("softplus")
def _softplus(out: Any, input: Any, beta: float = 1, threshold: float = 20) -> Described:
    if threshold < _SOFTPLUS_IS_LINEAR:
        return None
    describe = _activation("softplus") if beta == 1 else generic.elementwise("softplus", beta=beta)
    return describe(out, input)


@describes("prelu")
def _prelu(out: Any, input: Any, weight: Any) -> Described:
    slopes = weight.reshape(-1, *[1] * (input.ndim - 2))
    return Op("activation", {"function": "prelu"}, weights(weight=slopes)), [input]


@describes("threshold")
def _threshold(
    out: Any, input: Any, threshold: float, value: float, inplace: bool = False
) -> Described:
    return generic.elementwise("threshold", threshold=threshold, value=value)(out, input)


@describes("glu")
def _glu(out: Any, input: Any, dim: int = -1) -> Described:
    return Op("glu", {"axis": dim % input.ndim}), [input]


def _shrink(function: str) -> Describer:
    return lambda out, input, lambd=0.5: generic.elementwise(function, threshold=lambd)(out, input)


def _softmax(log: bool) -> Describer:
    def describe(out: Any, input: Any, dim: int | None = None, *_: Any, **__: Any) -> Described:
        axis = int(input.ndim not in (0, 1, 3)) if dim is None else dim
        return Op("softmax", {"axes": (axis % input.ndim,), "log": log}), [input]

    return describe


def arithmetic(function: str, reverse: bool = False) -> Describer:
    def describe(
        out: Any, input: Any, other: Any, *, alpha: float = 1, rounding_mode: str | None = None
    ) -> Described:
        inputs = [other, input] if reverse else [input, other]
        if rounding_mode:
            return generic.elementwise(f"{rounding_mode}_divide")(out, *inputs)
        if alpha != 1:
            factor = -alpha if function == "sub" else alpha
            return generic.elementwise("add_scaled", factor=factor)(out, *inputs)
        return Op("arithmetic", {"function": function}), inputs

    return describe


def _with_factor(function: str) -> Describer:
    def describe(out: Any, input: Any, tensor1: Any, tensor2: Any, value: float = 1) -> Described:
        return generic.elementwise(function, factor=value)(out, input, tensor1, tensor2)

    return describe


@describes("where")
def _where(out: Any, condition: Any, input: Any = None, other: Any = None) -> Described:
    if input is None:
        return generic.nonzero(out, condition)
    return generic.where(out, condition, input, other)


@describes("masked_fill")
def _masked_fill(out: Any, input: Any, mask: Any, value: Any) -> Described:
    fill = value if isinstance(value, torch.Tensor) else shared.number_like(out, value)
    return generic.where(out, mask, fill, input)


_ACTIVATIONS = "abs cos erf exp log mish neg relu relu6 rsqrt selu sigmoid silu sin softsign sqrt"
_SAME_NAMES = """
    acos acosh angle asin asinh atan atan2 atanh bitwise_and bitwise_or bitwise_xor ceil complex conj
    copysign cosh erfc exp2 expm1 floor fmod hypot imag isfinite isin isinf isnan isneginf isposinf
    lerp log10 log1p log2 log_sigmoid logaddexp logical_and logical_not logical_or logical_xor
    polar real reciprocal sign sinc sinh tan trunc xlogy
"""
_OTHER_NAMES = {
    "eq": "equal",
    "ne not_equal": "not_equal",
    "lt less": "less",
    "le less_equal": "less_equal",
    "gt greater": "greater",
    "ge greater_equal": "greater_equal",
    "and iand": "bitwise_and",
    "or ior": "bitwise_or",
    "xor ixor": "bitwise_xor",
    "invert bitwise_not": "invert",
    "lshift": "left_shift",
    "rshift": "right_shift",
    "floordiv ifloordiv floor_divide": "floor_divide",
    "mod imod remainder": "remainder",
    "arctan2": "atan2",
    "tanhshrink": "tanh_shrink",
}

describe_all({name: _activation(name) for name in (*_ACTIVATIONS.split(), "square", "tanh")})
describe_all({f"{name} special_{name}": _plain(name) for name in _SAME_NAMES.split()})
describe_all({names: _plain(function) for names, function in _OTHER_NAMES.items()})
for _name in ("add", "sub", "mul", "div", "pow", "maximum", "minimum"):
    describe_all({_name: arithmetic(_name), f"r{_name}": arithmetic(_name, reverse=True)})
describe_all(
    {
        "addcdiv": _with_factor("add_quotient"),
        "addcmul": _with_factor("add_product"),
        "celu": _activation("celu", "alpha", alpha=1.0),
        "clamp_max": lambda out, input, max: _clamp(out, input, None, max),
        "elu": _activation("elu", "alpha", alpha=1.0),
        "hardshrink": _shrink("hard_shrink"),
        "hardsigmoid": _activation("hard_sigmoid"),
        "hardswish": _activation("hard_swish"),
        "leaky_relu": _activation("leaky_relu", "negative_slope", slope=0.01),
        "log_softmax": _softmax(log=True),
        "logit special_logit": lambda out, input: _plain("logit")(out, input),
        "nan_to_num": generic.nan_to_num,
        "rfloordiv": _plain("floor_divide", reverse=True),
        "rmod": _plain("remainder", reverse=True),
        "round": generic.round_,
        "softmax": _softmax(log=False),
        "softshrink": _shrink("soft_shrink"),
        "special_erf": _activation("erf"),
        "special_expit": _activation("sigmoid"),
        "true_divide": arithmetic("div"),
        "view_as_complex": lambda out, input: (Op("pairs_to_complex"), [input]),
        "view_as_real": lambda out, input: (Op("complex_to_pairs"), [input]),
        "where_method": lambda out, input, condition, other: _where(out, condition, input, other),
        "contiguous clone detach data to type type_as cpu cuda resolve_conj": shared.cast,
        "float double half bfloat16 long int short char byte bool cfloat": shared.cast,
    }
)
