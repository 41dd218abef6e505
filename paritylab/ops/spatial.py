"""Convolutions, pools and resizing, in one to three spatial dimensions.

Each takes `channels_last`. Per-axis settings have one entry for each spatial axis, and `padding`
has a (before, after) pair for each. `same` only records that the user wrote padding="same".
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from paritylab.core.arrays import Array
from paritylab.ops.tensor import pad

Ints = Sequence[int]
Padding = Sequence[Sequence[int]]


def _in_either_layout(op: Callable[..., Array]) -> Callable[..., Array]:
    @functools.wraps(op)
    def run(x: Array, *, channels_last: bool = False, same: bool = False, **rest: Any) -> Array:
        if not channels_last:
            return op(x, **rest)
        y = op(np.moveaxis(x, -1, 1), **rest)
        return np.moveaxis(y, 1, -1)

    return run


def same_padding(
    sizes: Ints, window: Ints, stride: Ints, dilation: Ints
) -> tuple[tuple[int, int], ...]:
    """What padding="same" means: the output is ceil(size / stride), and the odd one goes last."""
    totals = (
        max((-(-n // s) - 1) * s + (k - 1) * d + 1 - n, 0)
        for n, k, s, d in zip(sizes, window, stride, dilation)
    )
    return tuple((total // 2, total - total // 2) for total in totals)


def _last(*entries: int | slice) -> Any:
    """An index into an array's last axes."""
    return (..., *entries)


def windows(x: Array, window: Ints, stride: Ints, dilation: Ints) -> Array:
    """[N, C, *positions, *window] as a view."""
    spans = tuple((k - 1) * d + 1 for k, d in zip(window, dilation))
    view = sliding_window_view(x, spans, tuple(range(2, x.ndim)))
    strided: Array = view[_last(*(slice(None, None, step) for step in (*stride, *dilation)))]
    return strided


def _pad_spatial(x: Array, padding: Padding, mode: str = "constant", value: float = 0.0) -> Array:
    return pad(x, padding=[(0, 0), (0, 0), *padding], mode=mode, value=value)


@_in_either_layout
def conv(
    x: Array,
    *,
    weight: Array,
    stride: Ints,
    dilation: Ints,
    padding: Padding,
    groups: int = 1,
    bias: Array | None = None,
    pad_mode: str = "constant",
    pad_value: float = 0.0,
) -> Array:
    """`weight` is [out, in / groups, *window]."""
    rank = x.ndim - 2
    patches = windows(
        _pad_spatial(x, padding, pad_mode, pad_value), weight.shape[2:], stride, dilation
    )
    positions = patches.shape[2 : 2 + rank]
    patches = np.moveaxis(patches, range(-rank, 0), range(2, 2 + rank))
    filters = weight.reshape(groups, len(weight) // groups, -1)
    y = np.empty((len(x), *filters.shape[:2], math.prod(positions)), np.result_type(x, weight))
    for image, result in zip(patches, y):  # one at a time, so that the unfolded copy stays small
        np.matmul(filters, image.reshape(groups, -1, y.shape[-1]), out=result)
    y = y.reshape(len(x), len(weight), *positions)
    if bias is not None:
        y += bias.reshape(-1, *[1] * rank)
    return y


@_in_either_layout
def conv_transpose(
    x: Array,
    *,
    weight: Array,
    stride: Ints,
    dilation: Ints,
    padding: Padding,
    groups: int = 1,
    bias: Array | None = None,
) -> Array:
    """`weight` is [in, out / groups, *window]. `padding` is cut from the full result."""
    window, sizes = weight.shape[2:], x.shape[2:]
    full = [(n - 1) * s + (k - 1) * d + 1 for n, s, k, d in zip(sizes, stride, window, dilation)]
    y = np.zeros((len(x), weight.shape[1] * groups, *full), np.result_type(x, weight))
    grouped = x.reshape(len(x), groups, x.shape[1] // groups, -1)
    for tap in itertools.product(*map(range, window)):
        filters = weight[_last(*tap)].reshape(groups, -1, weight.shape[1]).swapaxes(1, 2)
        reach = (
            slice(t * d, t * d + (n - 1) * s + 1, s)
            for t, d, n, s in zip(tap, dilation, sizes, stride)
        )
        y[_last(*reach)] += (filters @ grouped).reshape(len(x), -1, *sizes)
    y = _pad_spatial(y, [(-before, -after) for before, after in padding])
    return y if bias is None else y + bias.reshape(-1, *[1] * len(sizes))


@_in_either_layout
def pool(
    x: Array,
    *,
    function: str,
    window: Ints,
    stride: Ints,
    dilation: Ints,
    padding: Padding,
    ceil: bool = False,
    pad_mode: str = "constant",
    pad_value: float | None = None,
) -> Array:
    """`function` is "max" or "mean". With a constant `pad_value` of None, padding is left out."""
    overhang = [(0, 0)] * len(window)
    for axis, (n, k, s, d) in enumerate(zip(x.shape[2:], window, stride, dilation) if ceil else ()):
        before, after = padding[axis]
        room = n + before + after - (k - 1) * d - 1
        if room + -room % s < n + before:  # a last window may not start in the padding
            overhang[axis] = (0, -room % s)

    def combine(values: Array, fill: float | None, neutral: float, merge: np.ufunc) -> Array:
        padded = _pad_spatial(values, padding, pad_mode, neutral if fill is None else fill)
        patches = windows(_pad_spatial(padded, overhang, value=neutral), window, stride, dilation)
        taps = (patches[_last(*tap)] for tap in itertools.product(*map(range, window)))
        return np.asarray(functools.reduce(merge, taps))

    if function == "max":
        return combine(x, pad_value, -np.inf, np.maximum)
    counts = combine(np.ones_like(x[:1, :1]), None if pad_value is None else 1.0, 0.0, np.add)
    means: Array = combine(x, pad_value, 0.0, np.add) / counts
    return means


@_in_either_layout
def adaptive_pool(x: Array, *, function: str, size: Ints) -> Array:
    """A "mean" or "max" over bins that cover each axis and give it this `size`."""
    for axis, bins in enumerate(size, 2):
        n = x.shape[axis]
        parts = (x.take(range(i * n // bins, -(-(i + 1) * n // bins)), axis) for i in range(bins))
        x = np.stack([getattr(part, function)(axis) for part in parts], axis)
    return x


@_in_either_layout
def pixel_shuffle(x: Array, *, factor: int, channel_major: bool = True) -> Array:
    """Depth to space. With `channel_major`, each output channel's pixels are adjacent inputs."""
    n, _, height, width = x.shape
    if channel_major:
        x = x.reshape(n, -1, factor, factor, height, width).transpose(0, 1, 4, 2, 5, 3)
    else:
        x = x.reshape(n, factor, factor, -1, height, width).transpose(0, 3, 4, 1, 5, 2)
    return x.reshape(n, -1, height * factor, width * factor)


@_in_either_layout
def resize(
    x: Array,
    *,
    size: Ints,
    kernel: str,
    grid: str,
    antialias: bool = False,
    cubic: float = -0.75,
    scale: Sequence[float] | None = None,
) -> Array:
    """`kernel` is "nearest", "linear" or "cubic"; `grid` is "half_pixel", "corners" or "origin".

    `scale` is the factor that the user gave, where it and not the size places the samples. A
    `cubic` coefficient of -0.5 also drops the taps beyond the border, as Pillow and Keras do.
    """
    for axis, length in enumerate(size, 2):
        n, index = x.shape[axis], np.arange(length)
        step = 1 / scale[axis - 2] if scale else n / length
        centres = {
            "half_pixel": (index + 0.5) * step - 0.5,
            "corners": index * (n - 1) / max(length - 1, 1),
            "origin": index * step,
        }[grid]
        if kernel == "nearest":
            nearest = np.floor(centres + (0 if grid == "origin" else 0.5) + 1e-9)
            x = x.take(nearest.astype(np.intp).clip(0, n - 1), axis)
        else:
            mixing = _interpolation(n, centres, max(step, 1) if antialias else 1, kernel, cubic)
            x = np.moveaxis(np.tensordot(x, mixing.astype(x.dtype), (axis, 1)), -1, axis)
    return x


def _interpolation(n: int, centres: Array, width: float, kernel: str, a: float) -> Any:
    """The [len(centres), n] matrix that samples one axis."""
    taps = np.arange(-2, n + 2)
    t = np.abs(taps - centres[:, None]) / width
    if kernel == "linear":
        weights = np.maximum(1 - t, 0)
    else:
        outer = np.where(t < 2, a * (t - 1) * (t - 2) ** 2, 0)
        weights = np.where(t <= 1, ((a + 2) * t - a - 3) * t * t + 1, outer)
    if width == 1 and a != -0.5:
        weights[:, 2] += weights[:, :2].sum(1)
        weights[:, -3] += weights[:, -2:].sum(1)
    return weights[:, 2:-2] / weights[:, 2:-2].sum(1, keepdims=True)
