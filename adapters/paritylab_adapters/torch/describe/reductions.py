"""Describe torch's reductions, orderings, products and Fourier transforms."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from paritylab.graph import Op
from paritylab_adapters.eager import describe as shared
from paritylab_adapters.eager import generic
from paritylab_adapters.eager.describe import Described, Describer
from paritylab_adapters.torch.describe.elementwise import arithmetic
from paritylab_adapters.torch.describe.table import describe_all, describes


def _over(describe: Describer) -> Describer:
    """With torch's keywords, where an empty list of axes means all of them."""

    def with_keywords(out: Any, input: Any, dim: Any = None, keepdim: bool = False) -> Described:
        return describe(out, input, dim if np.size(dim) else None)

    return with_keywords


def _extreme(function: str) -> Describer:
    """`max` and `min` reduce everything, reduce one axis with indices, or compare two tensors."""

    def describe(
        out: Any, input: Any, dim: Any = None, keepdim: bool = False, *, other: Any = None
    ) -> Described:
        if isinstance(second := dim if other is None else other, torch.Tensor):
            return arithmetic(f"{function}imum")(out, input, second)
        if dim is None:
            return shared.reduce(function)(out, input)
        return generic.extreme(function == "max", ("values", "indices"))(out, input, dim, keepdim)

    return describe


def _position_of(largest: bool) -> Describer:
    describe = generic.extreme(largest)
    return lambda out, input, dim=None, keepdim=False: describe(out, input, dim, keepdim)


def _spread(function: str) -> Describer:
    def describe(
        out: Any,
        input: Any,
        dim: Any = None,
        unbiased: bool = True,
        keepdim: bool = False,
        *,
        correction: float | None = None,
    ) -> Described:
        dim, unbiased = (None, dim) if isinstance(dim, bool) else (dim, unbiased)
        ddof = int(unbiased) if correction is None else correction
        return generic.statistic(function)(out, input, dim, ddof=ddof)

    return describe


@describes("norm", "linalg_vector_norm")
def _norm(
    out: Any, input: Any, p: Any = 2, dim: Any = None, keepdim: bool = False, *, ord: Any = None
) -> Described:
    power = p if ord is None else ord
    settings = {"function": "norm", "axes": shared.axes_of(input, dim), "keepdims": keepdim}
    return Op(
        "statistic", {**settings, "power": 2.0 if power in ("fro", None) else float(power)}
    ), [input]


@describes("linalg_norm")
def _matrix_or_vector_norm(
    out: Any, input: Any, ord: Any = None, dim: Any = None, keepdim: bool = False
) -> Described:
    return generic.norm(out, input, ord, dim)


@describes("normalize")
def _normalize(out: Any, input: Any, p: float = 2, dim: Any = 1, eps: float = 1e-12) -> Described:
    settings = {"axes": shared.axes_of(input, dim), "eps": eps, "power": float(p)}
    return Op("normalize", settings), [input]


def _running(function: str) -> Describer:
    return lambda out, input, dim: generic.cumulative(function)(out, input, dim)


def _sort(*returns: str) -> Describer:
    def describe(
        out: Any, input: Any, dim: int = -1, descending: bool = False, **_: Any
    ) -> Described:
        return generic.sort(*returns)(out, input, dim, descending=bool(descending))

    return describe


@describes("topk")
def _top_k(
    out: Any, input: Any, k: Any, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Described:
    return generic.top_k(out, input, k, dim, largest, sorted)


@describes("searchsorted")
def _search(out: Any, edges: Any, input: Any, right: bool = False, side: Any = None) -> Described:
    return generic.bucket(out, edges, input, side or ("right" if right else "left"))


@describes("histc")
def _histogram(out: Any, input: Any, bins: int = 100, min: float = 0, max: float = 0) -> Described:
    return (
        (Op("histogram", {"bins": bins, "low": min, "high": max}), [input]) if min < max else None
    )


@describes("einsum")
def _einsum(out: Any, equation: str, *operands: Any) -> Described:
    given = operands[0] if isinstance(operands[0], Sequence) else operands
    return generic.einsum(out, equation, *given)


@describes("baddbmm")
def add_matmul(
    out: Any, input: Any, batch1: Any, batch2: Any, *, beta: float = 1, alpha: float = 1
) -> Described:
    return Op("add_matmul", {"alpha": alpha, "beta": beta}), [input, batch1, batch2]


@describes("grouped_mm")
def _grouped_matmul(out: Any, x: Any, matrices: Any, offs: Any, **extras: Any) -> Described:
    is_plain = (x.ndim, matrices.ndim) == (2, 3) and extras.get("bias") is None
    return (Op("grouped_matmul"), [x, matrices, offs]) if is_plain else None


@describes("cdist")
def _cdist(out: Any, x1: Any, x2: Any, p: float = 2, compute_mode: Any = None) -> Described:
    return Op("cdist", {"power": float(p)}), [x1, x2]


@describes("stft")
def _stft(
    out: Any,
    input: Any,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Any = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    **_: Any,
) -> Described:
    is_usual = out.is_complex() and out.shape[-2] == n_fft // 2 + 1 and not normalized
    if not is_usual or (win_length or n_fft) != n_fft:
        return None
    mode = {"replicate": "edge", "circular": "wrap"}.get(pad_mode, pad_mode)
    settings = {"step": hop_length or n_fft // 4, "margin": n_fft // 2 * center, "mode": mode}
    return Op("stft", settings), [input, np.ones(n_fft) if window is None else window]


describe_all({f"fft_{name}": describer for name, describer in generic.FOURIER.items()})
describe_all({name: _over(generic.statistic(name)) for name in ("all", "any", "logsumexp", "prod")})
describe_all(
    {
        "amax": _over(shared.reduce("max")),
        "amin": _over(shared.reduce("min")),
        "argmax": _position_of(largest=True),
        "argmin": _position_of(largest=False),
        "argsort": _sort("indices"),
        "bincount": lambda out, input, minlength=0: _histogram(out, input, len(out), 0, len(out)),
        "bucketize": lambda out, input, boundaries, right=False: _search(
            out, boundaries, input, right
        ),
        "count_nonzero": _over(generic.statistic("count_nonzero")),
        "cumprod": _running("prod"),
        "cumsum": _running("sum"),
        "logcumsumexp": _running("logsumexp"),
        "matmul mm bmm mv dot": lambda out, input, other: shared.matmul(out, input, other),
        "max": _extreme("max"),
        "mean": _over(shared.reduce("mean")),
        "min": _extreme("min"),
        "outer": generic.outer,
        "rmatmul": lambda out, input, other: shared.matmul(out, other, input),
        "sort": _sort("values", "indices"),
        "std": _spread("std"),
        "sum": _over(shared.reduce("sum")),
        "tensordot": lambda out, a, b, dims=2: generic.tensordot(out, a, b, dims),
        "var": _spread("var"),
    }
)
