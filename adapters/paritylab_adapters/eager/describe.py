"""Describe functions with NumPy's signatures as neutral ops.

Each describer takes the result and then the function's own parameters, and gives the op and its
inputs. One that does not fit its arguments leaves the call opaque.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from paritylab.graph import Op

Described = tuple[Op, Sequence[Any]] | None
Describer = Callable[..., Described]


def each(value: Any, rank: int) -> tuple[int, ...]:
    """A setting with one entry for each axis."""
    return tuple(np.broadcast_to(1 if value is None else value, rank).tolist())


def axes_of(x: Any, axis: Any) -> tuple[int, ...]:
    axes = range(x.ndim) if axis is None else np.ravel(axis).tolist()
    return tuple(sorted(a % x.ndim for a in axes))


def pairs(padding: Any, rank: int) -> tuple[tuple[int, ...], ...]:
    """(before, after) for each axis, from a number, or a number or a pair for each axis."""
    entries = padding if isinstance(padding, Sequence) else [padding]
    return tuple(each(entry, 2) for entry in entries) * (rank // len(entries))


def weighted(kind: str, x: Any, settings: dict[str, Any], **weights: Any) -> Described:
    return Op(kind, settings).with_weights(**weights), [x]


def whole(module: Any, weights: Iterable[Any], inputs: Sequence[Any]) -> Described:
    """A layer that no op describes, with its weights so that it can still be paired."""
    numbered = {str(number): weight for number, weight in enumerate(weights)}
    return Op("opaque", {"type": type(module).__name__}, numbered), inputs


def constants_as_weights(
    op: Op,
    inputs: Sequence[Any],
    is_constant: Callable[[Any], bool],
    as_weight: Callable[[Any], Any],
) -> tuple[Op, Sequence[Any]]:
    """A constant that a function takes like any other tensor is one of the op's weights."""
    fixed = list(map(is_constant, inputs))
    if op.kind == "arithmetic" and any(fixed):
        operand = as_weight(inputs[not fixed[0]])
        return op.with_settings(reverse=fixed[0]).with_weights(operand=operand), [inputs[fixed[0]]]
    if op.kind == "matmul" and fixed[1] and inputs[1].ndim == 2:
        return Op("dense", {}, {"weight": as_weight(inputs[1]).T}), inputs[:1]
    if op.kind == "attention" and fixed[3:] == [True]:
        return op.with_weights(mask=as_weight(inputs[3])), inputs[:3]
    return op, inputs


def activation(function: str, *names: str, **defaults: float) -> Describer:
    """`names` are the framework's for the parameters that `defaults` gives under the op's names."""

    def describe(out: Any, x: Any, *given: Any, **named: Any) -> Described:
        chosen = dict(zip(names, given)) | named
        found = {ours: chosen.get(name, defaults[ours]) for ours, name in zip(defaults, names)}
        parameters = {name: float(value) for name, value in found.items()}
        return Op("activation", {"function": function, **parameters}), [x]

    return describe


def clip(out: Any, x: Any, min: Any = None, max: Any = None, **named: Any) -> Described:
    bounds = named.get("a_min", min), named.get("a_max", max)
    low, high = (None if bound is None else float(bound) for bound in bounds)
    usual = {(0.0, 6.0): "relu6", (0.0, None): "relu"}.get((low, high))  # type: ignore[arg-type]
    settings = {"function": usual} if usual else {"function": "clip", "low": low, "high": high}
    return Op("activation", settings), [x]


def arithmetic(function: str, reverse: bool = False) -> Describer:
    def describe(out: Any, x: Any, y: Any, **_: Any) -> Described:
        if function == "maximum" and not getattr(y, "ndim", 0) and float(y) == 0:
            return clip(out, x, 0)
        if function == "div" and "float" not in str(out.dtype):
            return None
        return Op("arithmetic", {"function": function}), [y, x] if reverse else [x, y]

    return describe


def softmax(log: bool, usual_axis: int | None = -1) -> Describer:
    def describe(out: Any, x: Any, axis: Any = usual_axis, precise: bool = False) -> Described:
        return Op("softmax", {"axes": axes_of(x, axis), "log": log}), [x]

    return describe


def reduce(function: str) -> Describer:
    def describe(result: Any, x: Any, axis: Any = None, *_: Any, **named: Any) -> Described:
        axes = axes_of(x, named.get("axes", axis))
        settings = {"function": function, "axes": axes, "keepdims": result.ndim == x.ndim}
        return (Op("reduce", settings), [x]) if named.get("where") is None else None

    return describe


def cast(out: Any, x: Any, *_: Any, **__: Any) -> Described:
    return (Op("identity"), [x]) if "float" in str(out.dtype) or out.dtype == x.dtype else None


def reshape(out: Any, x: Any, *_: Any, **__: Any) -> Described:
    return (Op("reshape", {"shape": tuple(out.shape)}), [x]) if out.size == x.size else None


def transpose(x: Any, order: Sequence[int]) -> Described:
    return Op("transpose", {"order": tuple(int(axis) % x.ndim for axis in order)}), [x]


def moveaxis(out: Any, x: Any, source: int, destination: int) -> Described:
    order = list(range(x.ndim))
    order.insert(destination % x.ndim, order.pop(source))
    return transpose(x, order)


def split(out: Any, x: Any, sizes: Any = None, axis: int = 0, **_: Any) -> Described:
    found = tuple(part.shape[axis] for part in out)
    return Op("split", {"axis": int(axis) % x.ndim, "sizes": found}), [x]


def concat(out: Any, arrays: Sequence[Any], axis: int = 0) -> Described:
    return Op("concat", {"axis": axis % out.ndim}), list(arrays)


def matmul(out: Any, x: Any, y: Any) -> Described:
    return Op("matmul"), [x, y]


def pad(
    out: Any, x: Any, pad_width: Any, mode: str = "constant", constant_values: Any = 0
) -> Described:
    widths = tuple(map(tuple, np.broadcast_to(pad_width, (x.ndim, 2)).tolist()))
    return Op("pad", {"padding": widths, "mode": mode, "value": float(constant_values)}), [x]


def take(out: Any, table: Any, indices: Any, axis: int | None = None, **_: Any) -> Described:
    is_lookup = axis == 0 and table.ndim == 2 and "int" in str(indices.dtype)
    return weighted("embedding", indices, {}, weight=table) if is_lookup else None


def index(out: Any, x: Any, where: Any) -> Described:
    if hasattr(where, "dtype"):
        return take(out, x, where, 0)
    entries: list[Any] = []
    given = where if isinstance(where, tuple) else (where,)
    for entry in given:
        if entry is ...:
            left_out = x.ndim + 1 - sum(other is not None for other in given)
            entries += [(None, None, None)] * left_out
        elif isinstance(entry, slice):
            entries.append(
                tuple(None if n is None else int(n) for n in (entry.start, entry.stop, entry.step))
            )
        elif entry is None or type(entry) is int:
            entries.append(entry)
        else:
            return None
    return Op("slice", {"index": tuple(entries)}), [x]


def attention(inputs: Sequence[Any], mask: Any, scale: float | None, causal: bool) -> Described:
    """`inputs` are the query, key and value, with heads before positions."""
    settings = {
        "scale": float(inputs[0].shape[-1] ** -0.5 if scale is None else scale),
        "causal": causal,
    }
    return Op("attention", settings), [*inputs] if mask is None else [*inputs, mask]


ELEMENTWISE = {
    name: activation(name)
    for name in ("abs", "cos", "erf", "exp", "log", "rsqrt", "sin", "sqrt", "square", "tanh")
}
