"""Ops that sample an image at given places, cut it into patches, or choose among boxes."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from paritylab.core.arrays import Array
from paritylab.ops.spatial import Ints, Padding, windows
from paritylab.ops.tensor import pad


def _blend(places: Array, size: int) -> Array:
    """[..., size]: each pixel's share in a linear sample at each place."""
    return np.asarray(np.maximum(1 - np.abs(places[..., None] - np.arange(size)), 0))


def roi_align(
    x: Array, boxes: Array, *, size: Sequence[int], scale: float, samples: int, half_pixel: bool
) -> Array:
    """x is [N, C, H, W], and a box is [image, left, top, right, bottom] before its `scale`.

    Each bin is the mean of `samples` points an axis; with 0 or less, of about one a pixel.
    """

    def mixing(start: float, end: float, bins: int, pixels: int) -> Any:
        length = end - start if half_pixel else max(end - start, 1)
        count = samples if samples > 0 else max(math.ceil(length / bins), 1)
        places = start + (np.arange(bins * count) + 0.5) * length / (bins * count)
        inside = (places >= -1) & (places <= pixels)
        shares = _blend(places.clip(0, pixels - 1), pixels) * inside[:, None]
        return shares.reshape(bins, count, pixels).mean(1)

    y = np.zeros((len(boxes), x.shape[1], *size), x.dtype)
    for result, box in zip(y, boxes):
        left, top, right, bottom = box[1:] * scale - 0.5 * half_pixel
        rows, columns = (
            mixing(top, bottom, size[0], x.shape[2]),
            mixing(left, right, size[1], x.shape[3]),
        )
        result[...] = rows @ x[int(box[0])] @ columns.T
    return y


def grid_sample(x: Array, grid: Array, *, corners: bool, border: bool = False) -> Array:
    """Linear samples of [N, C, H, W] at the [N, h, w, (x, y)] places, which span -1 to 1.

    Beyond the image lie zeros, or its `border`.
    """
    sizes = np.array(x.shape[:1:-1])
    places = (grid + 1) / 2 * (sizes - 1) if corners else ((grid + 1) * sizes - 1) / 2
    places = places.clip(0, sizes - 1) if border else places
    image, y = np.arange(len(x))[:, None, None], np.zeros((*grid.shape[:3], x.shape[1]))
    for corner in np.ndindex(2, 2):
        at = np.floor(places) + corner
        share = ((1 - np.abs(places - at)) * (at >= 0) * (at < sizes)).prod(-1, keepdims=True)
        column, row = np.moveaxis(np.nan_to_num(at).clip(0, sizes - 1).astype(np.intp), -1, 0)
        y += share * x[image, :, row, column]
    return np.moveaxis(y, -1, 1)


def suppress_overlaps(boxes: Array, scores: Array, *, threshold: float) -> Array:
    """Non-maximum suppression: the kept boxes' indices, from the best score down."""
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    kept, left = [], np.argsort(-scores, kind="stable")
    while left.size:
        best, left = left[0], left[1:]
        kept.append(best)
        ends = np.minimum(boxes[best, 2:], boxes[left, 2:])
        shared = np.maximum(ends - np.maximum(boxes[best, :2], boxes[left, :2]), 0).prod(1)
        left = left[~(shared / (areas[best] + areas[left] - shared) > threshold)]
    return np.array(kept, np.int64)


def patches(x: Array, *, window: Ints, stride: Ints, dilation: Ints, padding: Padding) -> Array:
    """[N, C, H, W] as [N, C * window, positions]."""
    found = windows(pad(x, padding=[(0, 0), (0, 0), *padding]), window, stride, dilation)
    return found.transpose(0, 1, 4, 5, 2, 3).reshape(len(x), x.shape[1] * math.prod(window), -1)


def pixel_unshuffle(x: Array, *, factor: int) -> Array:
    """Space to depth in [N, C, H, W]. Each channel's pixels become adjacent channels."""
    n, channels, height, width = x.shape
    blocks = x.reshape(n, channels, height // factor, factor, width // factor, factor)
    return blocks.transpose(0, 1, 3, 5, 2, 4).reshape(n, -1, height // factor, width // factor)
