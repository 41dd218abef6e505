"""Describe the torch functions that move, choose, write or make elements."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from paritylab.core.arrays import leaves
from paritylab.graph import Op
from paritylab_adapters.eager import describe as shared
from paritylab_adapters.eager import generic
from paritylab_adapters.eager.describe import Described, Describer
from paritylab_adapters.torch.describe.table import describe_all, describes

_MERGES = {
    None: "set",
    "sum": "add",
    "prod": "mul",
    "multiply": "mul",
    "amax": "max",
    "amin": "min",
}


def _at(x: Any, dim: int, entry: Any) -> tuple[Any, ...]:
    """The subscript that has this entry for one axis."""
    return (*[slice(None)] * (dim % x.ndim), entry)


@describes("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "ravel")
@describes("view_as", "reshape_as")
def _reshape(out: Any, input: Any, *_: Any, **__: Any) -> Described:
    return (
        (Op("reshape", {"shape": tuple(out.shape)}), [input]) if out.dtype == input.dtype else None
    )


@describes("permute")
def _permute(out: Any, input: Any, *order: Any, dims: Any = None) -> Described:
    return shared.permute(out, input, *order, axes=dims)


@describes("transpose", "swapaxes", "swapdims", "t", "mT")
def _transpose(out: Any, input: Any, dim0: int = -2, dim1: int = -1) -> Described:
    return shared.swapaxes(out, input, dim0, dim1)


@describes("getitem")
def _index(out: Any, input: Any, index: Any) -> Described:
    entries, arrays = shared.subscript(index)
    if not arrays:
        return shared.index(out, input, index)
    return Op("index", {"index": entries, "numbers_first": True}), [input, *arrays]


@describes("setitem")
def _put(out: Any, input: Any, index: Any, values: Any, function: str = "set") -> Described:
    entries, arrays = shared.subscript(index)
    settings = {"index": entries, "function": function, "numbers_first": True}
    return Op("put", settings), [input, values, *arrays]


@describes("index_add")
def _index_add(out: Any, input: Any, dim: int, index: Any, source: Any) -> Described:
    return _put(out, input, _at(input, dim, index), source, "add")


@describes("index_copy", "index_fill")
def _index_copy(out: Any, input: Any, dim: int, index: Any, source: Any) -> Described:
    return _put(out, input, _at(input, dim, index), source)


@describes("index_put")
def _index_put(
    out: Any, input: Any, indices: Any, values: Any, accumulate: bool = False
) -> Described:
    return _put(out, input, tuple(indices), values, "add" if accumulate else "set")


@describes("copy")
def _copy(out: Any, input: Any, source: Any, non_blocking: bool = False) -> Described:
    truncates = source.is_floating_point() and not out.is_floating_point()
    return None if truncates else generic.put(out, input, ..., source)


@describes("fill")
def _fill(out: Any, input: Any, value: Any) -> Described:
    if isinstance(value, torch.Tensor):
        return _copy(out, input, value)
    return generic.full(out, value, input)


@describes("gather")
def _gather(out: Any, input: Any, dim: int, index: Any) -> Described:
    return Op("gather", {"axis": dim % input.ndim, "broadcasts": False}), [input, index]


@describes("scatter", "scatter_reduce")
def _scatter(
    out: Any,
    input: Any,
    dim: int,
    index: Any,
    src: Any = None,
    reduce: str | None = None,
    *,
    value: Any = None,
    include_self: bool = True,
) -> Described:
    function = "add" if reduce == "add" else _MERGES[reduce]
    op = Op("scatter", {"axis": dim % input.ndim, "function": function, "broadcasts": False})
    return (op, [input, index, value if src is None else src]) if include_self else None


@describes("flip")
def _flip(out: Any, input: Any, *axes: Any, dims: Any = None) -> Described:
    return shared.flip(out, input, axes if dims is None else dims)


@describes("narrow")
def _narrow(out: Any, input: Any, dim: int, start: Any, length: int) -> Described:
    first = int(start) % input.shape[dim]
    return shared.index(out, input, _at(input, dim, slice(first, first + length)))


@describes("split", "chunk", "split_with_sizes", "tensor_split")
def _split(out: Any, input: Any, _: Any = None, dim: int = 0, **__: Any) -> Described:
    return shared.split(out, input, axis=dim)


@describes("cat", "concat", "concatenate")
def _concat(out: Any, tensors: Any, dim: int = 0) -> Described:
    return shared.concat(out, [t for t in tensors if t.ndim == out.ndim], dim)


@describes("pad")
def _pad(
    out: Any, input: Any, pad: Any, mode: str = "constant", value: float | None = None
) -> Described:
    pairs = np.reshape([int(n) for n in pad], (-1, 2))[::-1].tolist()
    padding = ((0, 0),) * (input.ndim - len(pairs)) + tuple(map(tuple, pairs))
    mode = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    return Op("pad", {"padding": padding, "mode": mode, "value": float(value or 0)}), [input]


@describes("repeat_interleave")
def _repeat(out: Any, input: Any, repeats: Any, dim: int | None = None, **_: Any) -> Described:
    return generic.repeat(out, input, repeats, dim)


@describes("meshgrid")
def _meshgrid(out: Any, *tensors: Any, indexing: str | None = None) -> Described:
    given = tensors[0] if isinstance(tensors[0], Sequence) else tensors
    return generic.meshgrid(out, *given, indexing=indexing or "ij")


@describes("unfold")
def _unfold(out: Any, input: Any, dimension: int, size: int, step: int) -> Described:
    return Op("frames", {"axes": (dimension,), "sizes": (size,), "step": step}), [input]


@describes("arange")
def _arange(out: Any, start: Any = None, end: Any = None, step: Any = 1) -> Described:
    return (
        generic.arange(out, end, None, step)
        if start is None
        else generic.arange(out, start, end, step)
    )


@describes("linspace", "logspace", "eye", "hann_window", "hamming_window", "fft_fftfreq")
@describes("fft_rfftfreq", "tril_indices", "triu_indices", "scalar_tensor")
def _table(out: Any, *_: Any, **__: Any) -> Described:
    return generic.table(out)


@describes("tensor", "as_tensor", "asarray")
def _tensor(out: Any, data: Any) -> Described:
    """A NumPy array, or a list of tensors, may have been computed from the model's input."""
    if isinstance(data, torch.Tensor):
        return shared.cast(out, data)
    is_written_out = all(
        isinstance(x, int | float | complex | range) for x in leaves(data).values()
    )
    return _table(out) if is_written_out else None


def _filled(value: float, like: bool) -> Describer:
    """Uninitialised memory is recorded as zeros."""
    return lambda out, *given, **_: generic.full(out, value, *given[:like])


def _triangle(upper: bool) -> Describer:
    return lambda out, input, diagonal=0: generic.triangle(upper)(out, input, diagonal)


describe_all(
    {
        "T": shared.permute,
        "diagonal": lambda out, input, offset=0, dim1=0, dim2=1: generic.diagonal(
            out, input, offset, dim1, dim2
        ),
        "expand expand_as broadcast_to": generic.broadcast,
        "full": lambda out, size, fill_value: generic.full(out, fill_value),
        "full_like": lambda out, input, fill_value: generic.full(out, fill_value, input),
        "index_select": lambda out, input, dim, index: _index(out, input, _at(input, dim, index)),
        "masked_scatter": lambda out, input, mask, source: (
            Op("masked_scatter"),
            [input, mask, source],
        ),
        "masked_select": lambda out, input, mask: (
            _index(out, input, mask) if mask.shape == input.shape else None
        ),
        "movedim moveaxis": shared.moveaxis,
        "new_full": lambda out, input, size, fill_value: generic.full(out, fill_value, input),
        "new_tensor": lambda out, input, data: _tensor(out, data),
        "nonzero argwhere": generic.nonzero,
        "one_hot": generic.one_hot,
        "ones": _filled(1, like=False),
        "ones_like new_ones": _filled(1, like=True),
        "repeat tile": generic.tile,
        "roll": lambda out, input, shifts, dims: shared.roll(out, input, shifts, dims),
        "scatter_add": lambda out, input, dim, index, src: _scatter(
            out, input, dim, index, src, "add"
        ),
        "select": lambda out, input, dim, index: shared.index(out, input, _at(input, dim, index)),
        "stack": lambda out, tensors, dim=0: generic.stack(out, tensors, dim),
        "take_along_dim": lambda out, input, indices, dim: generic.gather(out, input, indices, dim),
        "tril": _triangle(upper=False),
        "triu": _triangle(upper=True),
        "unbind": lambda out, input, dim=0: generic.unstack(out, input, dim),
        "zeros empty": _filled(0, like=False),
        "zeros_like new_zeros empty_like new_empty zero": _filled(0, like=True),
    }
)
