"""Describe torch's elementwise functions and tensor methods."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from paritylab.graph import Op
from paritylab_adapters.eager import describe as shared
from paritylab_adapters.eager.describe import Described, Describer
from paritylab_adapters.torch.describe.table import DESCRIBERS, describes, weights

_PLAIN = (
    "abs cos erf exp log mish neg relu relu6 rsqrt selu sigmoid silu sin softsign sqrt square tanh"
)
_FUNCTIONS = {name: name for name in _PLAIN.split()} | {
    "hardsigmoid": "hard_sigmoid",
    "hardswish": "hard_swish",
}


def _activation(function: str, *names: str, **defaults: float) -> Describer:
    describe = shared.activation(function, *names, **defaults)
    return lambda out, input, *given, **named: describe(out, input, *given, **named)


@describes("hardtanh")
def _hardtanh(
    out: Any, input: Any, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Described:
    return _clamp(out, input, min_val, max_val)


@describes("clamp", "clip", "clamp_min")
def _clamp(out: Any, input: Any, min: Any = None, max: Any = None) -> Described:
    is_fixed = not (isinstance(min, torch.Tensor) or isinstance(max, torch.Tensor))
    return shared.clip(out, input, min, max) if is_fixed else None


@describes("gelu")
def _gelu(out: Any, input: Any, approximate: str = "none") -> Described:
    return _activation("gelu_tanh" if approximate == "tanh" else "gelu")(out, input)


@describes("softplus")
def _softplus(out: Any, input: Any, beta: float = 1, threshold: float = 20) -> Described:
    return _activation("softplus")(out, input) if beta == 1 else None


@describes("prelu")
def _prelu(out: Any, input: Any, weight: Any) -> Described:
    slopes = weight.reshape(-1, *[1] * (input.ndim - 2))
    return Op("activation", {"function": "prelu"}, weights(weight=slopes)), [input]


def _softmax(log: bool) -> Describer:
    def describe(out: Any, input: Any, dim: int | None = None, *_: Any, **named: Any) -> Described:
        axis = named.get("axis", int(input.ndim not in (0, 1, 3))) if dim is None else dim
        return Op("softmax", {"axes": (axis % input.ndim,), "log": log}), [input]

    return describe


def _arithmetic(function: str, reverse: bool = False) -> Describer:
    def describe(out: Any, input: Any, other: Any) -> Described:
        return Op("arithmetic", {"function": function}), [input, other][:: -1 if reverse else 1]

    return describe


def _reduce(function: str) -> Describer:
    def describe(
        out: Any,
        input: Any,
        dim: Any = None,
        keepdim: bool = False,
        *,
        axis: Any = None,
        keepdims: bool = False,
    ) -> Described:
        dim = axis if dim is None else dim
        axes = range(input.ndim) if dim is None else dim if isinstance(dim, Sequence) else [dim]
        settings = {
            "function": function,
            "axes": tuple(a % input.ndim for a in axes),
            "keepdims": keepdim or keepdims,
        }
        return Op("reduce", settings), [input]

    return describe


@describes(
    "view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "view_as", "reshape_as"
)
def _reshape(out: Any, input: Any, *_: Any, **__: Any) -> Described:
    return (
        (Op("reshape", {"shape": tuple(out.shape)}), [input]) if out.dtype == input.dtype else None
    )


@describes(
    "contiguous",
    "clone",
    "detach",
    "data",
    "to",
    "type",
    "type_as",
    "float",
    "double",
    "half",
    "bfloat16",
    "cpu",
    "cuda",
)
def _identity(out: Any, input: Any, *_: Any, **__: Any) -> Described:
    return (
        (Op("identity"), [input]) if out.is_floating_point() or out.dtype == input.dtype else None
    )


@describes("permute")
def _permute(out: Any, input: Any, *order: Any, dims: Any = None) -> Described:
    axes = dims or (order[0] if isinstance(order[0], Sequence) else order)
    return shared.transpose(input, axes)


@describes("transpose", "swapaxes", "t", "mT")
def _transpose(out: Any, input: Any, dim0: int = -2, dim1: int = -1) -> Described:
    order = list(range(input.ndim))
    order[dim0], order[dim1] = order[dim1], order[dim0]
    return _permute(out, input, order)


@describes("movedim", "moveaxis")
def _movedim(out: Any, input: Any, source: int, destination: int) -> Described:
    return shared.moveaxis(out, input, source, destination)


@describes("getitem")
def _index(out: Any, input: Any, index: Any) -> Described:
    entries, arrays = shared.subscript(index)
    if arrays:
        return Op("index", {"index": entries}), [input, *arrays]
    return shared.index(out, input, index)


@describes("flip")
def _flip(out: Any, input: Any, *axes: Any, dims: Any = None) -> Described:
    flipped = shared.axes_of(input, axes if dims is None else dims)
    steps = (-1 if axis in flipped else None for axis in range(input.ndim))
    return shared.index(out, input, tuple(slice(None, None, step) for step in steps))


@describes("roll")
def _roll(out: Any, input: Any, shifts: Any, dims: Any) -> Described:
    shifts, axes = (tuple(np.ravel(each).tolist()) for each in (shifts, dims))
    return Op("roll", {"shifts": shifts, "axes": axes}), [input]


@describes("split", "chunk")
def _split(out: Any, input: Any, _: Any = None, dim: int = 0, **__: Any) -> Described:
    return shared.split(out, input, axis=dim)


@describes("cat", "concat", "concatenate")
def _concat(out: Any, tensors: Any, dim: int = 0, axis: int = 0) -> Described:
    return shared.concat(out, [t for t in tensors if t.ndim == out.ndim], dim or axis)


@describes("pad")
def _pad(
    out: Any, input: Any, pad: Any, mode: str = "constant", value: float | None = None
) -> Described:
    pairs = np.reshape([int(n) for n in pad], (-1, 2))[::-1].tolist()
    padding = ((0, 0),) * (input.ndim - len(pairs)) + tuple(map(tuple, pairs))
    mode = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    return Op("pad", {"padding": padding, "mode": mode, "value": float(value or 0)}), [input]


DESCRIBERS |= {name: _activation(function) for name, function in _FUNCTIONS.items()}
DESCRIBERS |= {
    name: _arithmetic(name) for name in ("add", "sub", "mul", "div", "pow", "maximum", "minimum")
}
DESCRIBERS |= {
    f"r{name}": _arithmetic(name, reverse=True) for name in ("add", "sub", "mul", "div", "pow")
}
DESCRIBERS |= {
    "leaky_relu": _activation("leaky_relu", "negative_slope", slope=0.01),
    "elu": _activation("elu", "alpha", alpha=1.0),
    "celu": _activation("celu", "alpha", alpha=1.0),
    "softmax": _softmax(log=False),
    "log_softmax": _softmax(log=True),
    "mean": _reduce("mean"),
    "sum": _reduce("sum"),
    "amax": _reduce("max"),
    "amin": _reduce("min"),
    **dict.fromkeys(
        ("matmul", "mm", "bmm"), lambda out, input, other: (Op("matmul"), [input, other])
    ),
}
