"""Describe functions with NumPy's signatures as neutral ops.

Each describer takes the result and then the function's own parameters, and gives the op and its
inputs. One that does not fit its arguments leaves the call opaque.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from paritylab.core.arrays import is_float
from paritylab.graph import Op
from paritylab.tape.tensors import dtype_name as dtype_name

Described = tuple[Op, Sequence[Any]] | None
Describer = Callable[..., Described]


def each(value: Any, rank: int) -> tuple[int, ...]:
    """A setting with one entry for each axis."""
    return tuple(np.broadcast_to(1 if value is None else value, rank).tolist())


def axes_of(x: Any, axis: Any) -> tuple[int, ...]:
    axes = range(x.ndim) if axis is None else np.ravel(axis).tolist()
    return tuple(sorted(a % x.ndim for a in axes))


def number_like(x: Any, value: Any) -> Any:
    """A plain number of the same sort as a tensor's elements."""
    name = dtype_name(x)
    return (bool if name == "bool" else int if "int" in name else float)(value)


def pairs(padding: Any, rank: int) -> tuple[tuple[int, ...], ...]:
    """(before, after) for each axis, from a number, or a number or a pair for each axis."""
    entries = padding if isinstance(padding, Sequence) else [padding]
    return tuple(each(entry, 2) for entry in entries) * (rank // len(entries))


def weighted(kind: str, x: Any, settings: dict[str, Any], **weights: Any) -> Described:
    return Op(kind, settings).with_weights(**weights), [x]


def plain_settings(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The numbers, words and short lists of those, by which two opaque ops can be told apart."""

    def is_plain(thing: Any) -> bool:
        return isinstance(thing, bool | int | float | str | None)

    found = {name: each for name, each in arguments.items() if is_plain(each)}
    lists = ((name, each) for name, each in arguments.items() if isinstance(each, list | tuple))
    return found | {
        n: tuple(each) for n, each in lists if len(each) <= 8 and all(map(is_plain, each))
    }


def whole(module: Any, weights: Iterable[Any], inputs: Sequence[Any]) -> Described:
    """A layer that no op describes, with its weights so that it can still be paired."""
    numbered = {str(number): weight for number, weight in enumerate(weights)}
    public = {name: each for name, each in vars(module).items() if not name.startswith("_")}
    return Op("opaque", {**plain_settings(public), "type": type(module).__name__}, numbered), inputs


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
    if any(getattr(bound, "ndim", 0) for bound in bounds):
        low, high = (usual if b is None else b for b, usual in zip(bounds, (-np.inf, np.inf)))
        return Op("elementwise", {"function": "clip"}), [x, low, high]
    low, high = (None if bound is None else number_like(out, bound) for bound in bounds)
    usual = {(0.0, 6.0): "relu6", (0.0, None): "relu"}.get((low, high))  # type: ignore[arg-type]
    settings = {"function": usual} if usual else {"function": "clip", "low": low, "high": high}
    return Op("activation", settings), [x]


def arithmetic(function: str, reverse: bool = False) -> Describer:
    def describe(out: Any, x: Any, y: Any, **_: Any) -> Described:
        if function == "maximum" and not getattr(y, "ndim", 0) and float(y) == 0:
            return clip(out, x, 0)
        if function == "div" and "int" in dtype_name(out):
            return Op("round", {"function": "trunc_divide"}), [y, x] if reverse else [x, y]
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
    before, after = dtype_name(x), dtype_name(out)
    if before == after:
        return Op("identity"), [x]
    if "complex" in before:
        return Op("identity") if "complex" in after else Op("elementwise", {"function": "real"}), [
            x
        ]
    if is_float(after) or "complex" in after:
        return Op("identity", {} if is_float(before) else {"from_integers": True}), [x]
    return Op("cast", {"dtype": after}), [x]


def reshape(out: Any, x: Any, *_: Any, **__: Any) -> Described:
    return (Op("reshape", {"shape": tuple(out.shape)}), [x]) if out.size == x.size else None


def transpose(x: Any, order: Sequence[int]) -> Described:
    return Op("transpose", {"order": tuple(int(axis) % x.ndim for axis in order)}), [x]


def permute(out: Any, x: Any, *order: Any, axes: Any = None) -> Described:
    given = axes if axes is not None else None if order in ((), (None,)) else order
    return transpose(x, range(x.ndim)[::-1] if given is None else np.ravel(given).tolist())


def swapaxes(out: Any, x: Any, axis1: int = -2, axis2: int = -1) -> Described:
    order = list(range(x.ndim))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return transpose(x, order)


def flip(out: Any, x: Any, axis: Any = None) -> Described:
    steps = (-1 if each in axes_of(x, axis) else None for each in range(x.ndim))
    return index(out, x, tuple(slice(None, None, step) for step in steps))


def roll(out: Any, x: Any, shift: Any, axis: Any) -> Described:
    shifts, axes = (tuple(part.tolist()) for part in np.broadcast_arrays(shift, np.ravel(axis)))
    return None if axis is None else (Op("roll", {"shifts": shifts, "axes": axes}), [x])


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
    if axis is None and table.ndim != 1:
        return None
    return index(out, table, (*[slice(None)] * ((axis or 0) % table.ndim), indices))


def subscript(where: Any) -> tuple[tuple[Any, ...], list[Any]]:
    """What stands between square brackets, as the entries and the arrays of an "index" op."""
    entries: list[Any] = []
    arrays = []
    for entry in where if isinstance(where, tuple) else (where,):
        if isinstance(entry, slice):
            bounds = entry.start, entry.stop, entry.step
            entries.append(tuple(None if n is None else int(n) for n in bounds))
        elif entry is None or entry is ...:
            entries.append(entry and "...")
        elif type(entry) is int or isinstance(entry, np.integer):
            entries.append(int(entry))
        else:
            arrays.append(entry if hasattr(entry, "dtype") else np.asarray(entry))
            entries.append("mask" if dtype_name(arrays[-1]) == "bool" else "positions")
    return tuple(entries), arrays


def index(out: Any, x: Any, where: Any) -> Described:
    entries, arrays = subscript(where)
    if entries == ("positions",) and x.ndim == 2:
        return weighted("embedding", arrays[0], {}, weight=x)
    if arrays:
        return Op("index", {"index": entries}), [x, *arrays]
    if "..." in entries:
        at, left_out = entries.index("..."), x.ndim + 1 - sum(e is not None for e in entries)
        entries = (*entries[:at], *[(None, None, None)] * left_out, *entries[at + 1 :])
    return Op("slice", {"index": entries}), [x]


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
