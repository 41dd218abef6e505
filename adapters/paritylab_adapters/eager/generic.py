"""Describe general tensor functions, with NumPy's signatures, as ops of the generic kinds.

Any input that these give may be a constant or a plain number: `constants_as_weights` moves it
into the op.
"""

from collections.abc import Sequence
from string import ascii_lowercase, ascii_uppercase
from typing import Any

import numpy as np

from paritylab.core.arrays import float_info, is_float
from paritylab.graph import Op
from paritylab.ops.elementwise import COMPARISONS, CONTINUOUS, ROUNDINGS
from paritylab.ops.roles import role_at
from paritylab_adapters.eager.describe import (
    Described,
    Describer,
    axes_of,
    clip,
    dtype_name,
    number_like,
    subscript,
)

_KINDS = {"elementwise": CONTINUOUS, "compare": COMPARISONS, "round": ROUNDINGS}


def elementwise(function: str, reverse: bool = False, **parameters: Any) -> Describer:
    """For any function in `paritylab.ops.elementwise`. All its arguments are inputs."""
    kind = next(kind for kind, table in _KINDS.items() if function in table)

    def describe(out: Any, *inputs: Any) -> Described:
        return Op(kind, {"function": function, **parameters}), inputs[:: -1 if reverse else 1]

    return describe


def round_(out: Any, x: Any, decimals: int = 0) -> Described:
    return elementwise("round", decimals=int(decimals))(out, x)


def nan_to_num(
    out: Any, x: Any, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Described:
    largest = float(float_info(dtype_name(out)).max)
    high, low = largest if posinf is None else posinf, -largest if neginf is None else neginf
    return elementwise("nan_to_num", nan=nan or 0.0, posinf=high, neginf=low)(out, x)


def where(out: Any, condition: Any, x: Any, y: Any) -> Described:
    return Op("where"), [condition, x, y]


def nonzero(out: Any, x: Any, **_: Any) -> Described:
    return Op("nonzero", {"stacked": not isinstance(out, Sequence)}), [x]


def stack(out: Any, arrays: Sequence[Any], axis: int = 0) -> Described:
    return Op("stack", {"axis": axis % out.ndim}), list(arrays)


def unstack(out: Any, x: Any, axis: int = 0) -> Described:
    return Op("unstack", {"axis": axis % x.ndim}), [x]


def broadcast(out: Any, x: Any, *_: Any, **__: Any) -> Described:
    return Op("broadcast", {"shape": tuple(out.shape)}), [x]


def meshgrid(out: Any, *arrays: Any, indexing: str = "xy") -> Described:
    return Op("meshgrid", {"indexing": indexing}), arrays


def tile(out: Any, x: Any, *_: Any, **__: Any) -> Described:
    sizes = (1,) * (out.ndim - x.ndim) + tuple(x.shape)
    return Op("tile", {"repeats": tuple(n // max(m, 1) for n, m in zip(out.shape, sizes))}), [x]


def repeat(out: Any, x: Any, repeats: Any, axis: int | None = None) -> Described:
    return Op("repeat", {"axis": axis}), [x, repeats]


def triangle(upper: bool) -> Describer:
    return lambda out, x, k=0: (Op("triangle", {"upper": upper, "diagonal": int(k)}), [x])


def diagonal(out: Any, x: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Described:
    return Op("diagonal", {"axes": (axis1, axis2), "offset": offset}), [x]


def one_hot(out: Any, x: Any, num_classes: Any = None, axis: int = -1, **_: Any) -> Described:
    return Op("one_hot", {"classes": out.shape[axis], "axis": axis}), [x]


def put(out: Any, x: Any, where: Any, values: Any, function: str = "set") -> Described:
    """`x[where] = values`. `x` must still hold what it did before."""
    entries, arrays = subscript(where)
    return Op("put", {"index": entries, "function": function}), [x, values, *arrays]


def gather(out: Any, x: Any, indices: Any, axis: int = -1) -> Described:
    return Op("gather", {"axis": axis % x.ndim}), [x, indices]


def scatter(out: Any, x: Any, indices: Any, values: Any, axis: int) -> Described:
    return Op("scatter", {"axis": axis % x.ndim}), [x, indices, values]


def statistic(function: str) -> Describer:
    """For the functions of the kinds "statistic" and "count", but for a norm."""
    kind = "count" if function in ("any", "all", "count_nonzero") else "statistic"

    def describe(
        out: Any, x: Any, axis: Any = None, keepdims: Any = False, *, ddof: float = 0
    ) -> Described:
        settings = {"function": function, "axes": axes_of(x, axis), "keepdims": out.ndim == x.ndim}
        return Op(kind, settings | ({"correction": ddof} if ddof else {})), [x]

    return describe


def norm(out: Any, x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Described:
    """`numpy.linalg.norm`, unless it is a matrix norm other than Frobenius's."""
    axes = axes_of(x, axis)
    if ord not in (None, "fro") and len(axes) > 1:
        return None
    power = 2.0 if ord in (None, "fro") else float(ord)
    settings = {"function": "norm", "axes": axes, "keepdims": out.ndim == x.ndim, "power": power}
    return Op("statistic", settings), [x]


def cumulative(function: str) -> Describer:
    def describe(
        out: Any, x: Any, axis: int | None = None, *, reverse: bool = False, inclusive: bool = True
    ) -> Described:
        settings = {"function": function, "reverse": reverse, "exclusive": not inclusive}
        settings |= (
            {"in_integers": True} if is_float(dtype_name(x)) and "int" in dtype_name(out) else {}
        )
        op = Op("cumulative", {"axis": (axis or 0) % x.ndim, **settings})
        return (op, [x]) if out.ndim == x.ndim else None

    return describe


def extreme(largest: bool, returns: Sequence[str] = ("indices",)) -> Describer:
    """An argmax or an argmin."""

    def describe(out: Any, x: Any, axis: int | None = None, keepdims: bool = False) -> Described:
        settings = {"axis": axis, "returns": tuple(returns), "descending": largest, "k": 1}
        op = Op("sort", {**settings, "keepdims": keepdims})
        return None if (keepdims and axis is None) or not x.ndim else (op, [x])

    return describe


def sort(*returns: str) -> Describer:
    def describe(
        out: Any, x: Any, axis: int | None = -1, *, descending: bool = False, **_: Any
    ) -> Described:
        return Op("sort", {"axis": axis, "returns": returns, "descending": descending}), [x]

    return describe


def partition(*returns: str) -> Describer:
    def describe(out: Any, x: Any, kth: int, axis: int = -1) -> Described:
        # Code takes the last k after a `kth` of -k, and the first k after one of k - 1.
        pivot = x.shape[axis] + kth if kth < 0 else kth + 1
        return Op("sort", {"axis": axis, "returns": returns, "pivot": pivot}), [x]

    return describe


def top_k(
    out: Any, x: Any, k: int, axis: int = -1, largest: bool = True, sorted: bool = True
) -> Described:
    """One result is the values, and two are the values and their indices."""
    returns = ("values", "indices")[: 1 + isinstance(out, Sequence)]
    settings = {"axis": axis % x.ndim, "returns": returns, "descending": largest, "k": int(k)}
    return Op("sort", settings | ({} if sorted else {"pivot": int(k)})), [x]


def bucket(out: Any, edges: Any, x: Any, side: str = "left") -> Described:
    return (Op("bucket", {"right": side == "right"}), [edges, x]) if edges.ndim == 1 else None


def einsum(out: Any, equation: str, *operands: Any, **_: Any) -> Described:
    return Op("einsum", {"equation": equation.replace(" ", "")}), operands


def outer(out: Any, x: Any, y: Any) -> Described:
    return einsum(out, "i,j->ij", x, y) if x.ndim == y.ndim == 1 else None


def tensordot(out: Any, x: Any, y: Any, axes: Any = 2) -> Described:
    summed = (range(-axes, 0), range(axes)) if isinstance(axes, int) else map(np.ravel, axes)
    left, right = list(ascii_lowercase[: x.ndim]), list(ascii_uppercase[: y.ndim])
    for ours, theirs in zip(*summed):
        right[theirs] = left[ours]
    kept = (letter for letter in left + right if (letter in left) != (letter in right))
    return einsum(out, f"{''.join(left)},{''.join(right)}->{''.join(kept)}", x, y)


def fft(function: str, rank: int | None = 1) -> Describer:
    """`rank` is how many axes it transforms by default, or None for all."""

    def describe(
        out: Any, x: Any, n: Any = None, axis: Any = None, norm: str | None = None, **named: Any
    ) -> Described:
        sizes, axis = named.get("s", n), named.get("axes", named.get("dim", axis))
        sizes = None if sizes is None else tuple(np.ravel(sizes).tolist())
        usual = range(-(len(sizes) if sizes else rank or x.ndim), 0)
        axes = tuple(a % x.ndim for a in np.ravel(usual if axis is None else axis).tolist())
        settings = {"function": function, "axes": axes, "sizes": sizes, "norm": norm or "backward"}
        return Op("fft", settings), [x]

    return describe


def arange(out: Any, start: Any, stop: Any = None, step: Any = 1, **_: Any) -> Described:
    first, stride = number_like(out, 0 if stop is None else start), number_like(out, step or 1)
    return Op("arange", {"start": first, "step": stride, "count": out.shape[0]}), []


def table(out: Any) -> Described:
    """For a function that takes no tensor, and gives the same numbers every time."""
    return Op("table", {}, {role_at(0, learned=False): out}), []


def full(out: Any, value: Any, *like: Any) -> Described:
    """`like` is the tensor that lends its shape, as in `zeros_like`."""
    return Op("full", {"shape": tuple(out.shape), "value": number_like(out, value)}), like


_RENAMED = {
    f"arc{name}": f"a{name}" for name in ["cos", "cosh", "sin", "sinh", "tan", "tan2", "tanh"]
} | {
    "bitwise_invert": "invert",
    "conjugate": "conj",
    "mod": "remainder",
    "rint": "round",
}
FOURIER: dict[str, Describer] = {
    f"{function}{suffix}": fft(function, rank)
    for function in ("fft", "ifft", "rfft", "irfft")
    for suffix, rank in (("", 1), ("2", 2), ("n", None))
}
BY_NUMPY_NAME: dict[str, Describer] = {
    **{name: elementwise(name) for table in _KINDS.values() for name in table if hasattr(np, name)},
    **{name: elementwise(function) for name, function in _RENAMED.items()},
    **{
        name: statistic(name)
        for name in ["all", "any", "count_nonzero", "logsumexp", "prod", "std", "var"]
    },
    **{f"cum{name}": cumulative(name) for name in ("sum", "prod", "max", "min")},
    **FOURIER,
    "arange": arange,
    "argmax": extreme(largest=True),
    "argmin": extreme(largest=False),
    "argpartition": partition("indices"),
    "argsort": sort("indices"),
    "argwhere": nonzero,
    "broadcast_to": broadcast,
    "clip": clip,
    "diagonal": diagonal,
    "einsum": einsum,
    "full": lambda out, shape, fill_value, *_, **__: full(out, fill_value),
    "full_like": lambda out, x, fill_value, *_, **__: full(out, fill_value, x),
    "meshgrid": meshgrid,
    "nan_to_num": nan_to_num,
    "nonzero": nonzero,
    "norm": norm,
    "ones": lambda out, *_, **__: full(out, 1),
    "ones_like": lambda out, x, *_, **__: full(out, 1, x),
    "outer": outer,
    "partition": partition("values"),
    "put_along_axis": scatter,
    "repeat": repeat,
    "round": round_,
    "searchsorted": bucket,
    "sort": sort("values"),
    "stack": stack,
    "take_along_axis": gather,
    "tensordot": tensordot,
    "tile": tile,
    "tril": triangle(upper=False),
    "triu": triangle(upper=True),
    "unstack": unstack,
    "where": where,
    "zeros": lambda out, *_, **__: full(out, 0),
    "zeros_like": lambda out, x, *_, **__: full(out, 0, x),
}
