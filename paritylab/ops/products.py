"""Contractions, distances, Fourier transforms and rotary positions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from paritylab.core.arrays import Array


def einsum(*inputs: Array, equation: str) -> Any:
    return np.einsum(equation, *inputs, optimize=True)


def add_matmul(bias: Array, x: Array, y: Array, *, alpha: float = 1, beta: float = 1) -> Any:
    """beta * bias + alpha * x @ y. With a `beta` of 0, the bias is not read."""
    return alpha * (x @ y) + (beta * bias if beta else 0)


def grouped_matmul(x: Array, matrices: Array, ends: Array) -> Array:
    """The rows of x up to each of `ends` times that group's matrix. Later rows give zeros."""
    y = np.zeros((len(x), matrices.shape[-1]), np.result_type(x, matrices))
    for start, end, matrix in zip([0, *ends], ends, matrices):
        y[start:end] = x[start:end] @ matrix
    return y


def gathered_matmul(x: Array, matrices: Array, indices: Array) -> Array:
    """`x @ matrices[indices]`, without making a copy of a matrix for each index."""
    batch = np.broadcast_shapes(x.shape[:-2], indices.shape)
    x, indices = np.broadcast_to(x, (*batch, *x.shape[-2:])), np.broadcast_to(indices, batch)
    y = np.empty((*x.shape[:-1], matrices.shape[-1]), np.result_type(x, matrices))
    for chosen in np.unique(indices):
        y[indices == chosen] = x[indices == chosen] @ matrices[chosen]
    return y


def cdist(x: Array, y: Array, *, power: float = 2) -> Array:
    """The distance from each row of x to each row of y."""
    rows = (x[..., [row], :] - y for row in range(x.shape[-2]))
    return np.stack([np.linalg.vector_norm(row, axis=-1, ord=power) for row in rows], -2)


def fft(
    x: Array,
    *,
    function: str,
    axes: Sequence[int],
    sizes: Sequence[int] | None = None,
    norm: str = "backward",
) -> Any:
    """`function` is "fft", "ifft", "rfft" or "irfft", over `axes`. The rest is as in `numpy.fft`."""
    return getattr(np.fft, f"{function}n")(x, sizes, axes, norm)


def stft(x: Array, window: Array, *, step: int, margin: int = 0, mode: str = "reflect") -> Array:
    """[..., frequencies, frames] of a real signal, which is first padded by `margin` at each end."""
    options: dict[str, Any] = {"mode": mode}
    padded = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(margin, margin)], **options)
    frames = np.lib.stride_tricks.sliding_window_view(padded, len(window), -1)[..., ::step, :]
    return np.fft.rfft(frames * window).swapaxes(-1, -2)


def rope(
    x: Array,
    periods: Array | None = None,
    *,
    dims: int,
    interleaved: bool,
    base: float | None = None,
    scale: float = 1.0,
    offset: int | Sequence[int] = 0,
) -> Array:
    """Rotate the first `dims` features of [..., positions, features] in pairs.

    Pair i at position p turns by (p + offset) * scale / periods[i]; `periods` defaults to
    base ** (2 i / dims). A pair is adjacent features if `interleaved`, or else one of each half.
    `offset` may have one entry for each item of the batch.
    """
    if periods is None:
        periods = np.power(base or 0.0, np.arange(0, dims, 2) / dims)
    offsets = np.reshape(offset, (-1, *[1] * (x.ndim - 1))) if np.ndim(offset) else offset
    angles = (np.arange(x.shape[-2])[:, None] + offsets) * scale / periods
    halves = (np.s_[0:dims:2], np.s_[1:dims:2]), (np.s_[: dims // 2], np.s_[dims // 2 : dims])
    first, second = halves[not interleaved]
    y, cos, sin = x.copy(), np.cos(angles), np.sin(angles)
    y[..., first] = x[..., first] * cos - x[..., second] * sin
    y[..., second] = x[..., first] * sin + x[..., second] * cos
    return y
