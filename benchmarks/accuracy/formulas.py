"""Layers that people write themselves. `xp` is `torch` or `keras.ops`, which agree on these calls."""

import math
from typing import Any

import numpy as np

from benchmarks.accuracy.description import Array, Layer


def constant(xp: Any, values: Array, like: Any) -> Any:
    convert = getattr(xp, "convert_to_tensor", None) or xp.as_tensor
    return convert(np.asarray(values, np.float32), dtype=like.dtype)


def permute(xp: Any, x: Any, *order: int) -> Any:
    return xp.permute(x, order) if hasattr(xp, "permute") else xp.transpose(x, order)


def activation(xp: Any, name: str, slope: float, x: Any) -> Any:
    if name == "quick_gelu":
        return x * xp.sigmoid(1.702 * x)
    if name == "gelu_tanh":
        return 0.5 * x * (1 + xp.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return xp.clip(slope * x + 0.5, 0.0, 1.0)


def norm(xp: Any, layer: Layer, x: Any, weight: Any, bias: Any = None) -> Any:
    """A layer or RMS norm over the last axis, or over `axis`, in the form that `variant` names."""
    axis, variant = layer["axis"] or -1, layer["variant"]
    if layer["form"] == "layer" and variant != "mean kept":
        x = x - xp.mean(x, axis=axis, keepdims=True)
    variance = xp.mean(x * x, axis=axis, keepdims=True)
    if variant == "unbiased":
        variance = variance * (x.shape[axis] / (x.shape[axis] - 1))
    x = (
        x / (xp.sqrt(variance) + layer["eps"])
        if variant == "eps outside"
        else x * xp.rsqrt(variance + layer["eps"])
    )
    x = x * (1 + weight if variant == "one plus" else weight)
    return x if bias is None else x + bias


def preprocess(xp: Any, layer: Layer, axis: int, x: Any) -> Any:
    if layer["reverse"]:
        return xp.flip(x, [axis])
    shape = [-1 if each == axis else 1 for each in range(len(x.shape))]
    gain, offset = (constant(xp, np.reshape(layer[n], shape), x) for n in ("gain", "offset"))
    return x * gain + offset


def glitch(xp: Any, form: str, size: float, axis: int, y: Any) -> Any:
    """Damage that no cause in the catalogue describes. `axis` runs along space or time."""
    if form == "roll":
        return xp.roll(y, 1, axis)
    if form == "quantise":
        return xp.round(y / size) * size
    shape = tuple(y.shape)
    if form == "ramp":
        return y * constant(xp, 1 + size * np.indices(shape)[axis] / shape[axis], y)
    spot = np.zeros(shape)
    spot.flat[spot.size // 3] = size * math.sqrt(spot.size)
    return y + constant(xp, spot, y)


def split_heads(xp: Any, layer: Layer, q: Any, k: Any, v: Any) -> tuple[Any, Any, Any]:
    """As [batch, heads, time, width], rotated, with as many key heads as query heads."""
    batch, time = q.shape[:2]
    q, k, v = (
        permute(xp, xp.reshape(x, (batch, time, -1, layer["width"])), 0, 2, 1, 3) for x in (q, k, v)
    )
    if layer["base"]:
        q, k = _rotate(xp, layer, q, layer["offset"] or 0), _rotate(xp, layer, k, 0)
    if (copies := q.shape[1] // k.shape[1]) > 1:
        axis = 1 if layer["tiled"] else 2
        k, v = (xp.reshape(xp.stack([x] * copies, axis), tuple(q.shape)) for x in (k, v))
    return q, k, v


def _rotate(xp: Any, layer: Layer, x: Any, offset: int) -> Any:
    time, half = x.shape[2], x.shape[3] // 2
    angles = np.outer(np.arange(time) + offset, layer["base"] ** (-np.arange(half) / half))
    if layer["interleaved"]:
        angles = np.repeat(angles, 2, axis=1)
        turned = xp.reshape(xp.stack([-x[..., 1::2], x[..., ::2]], -1), tuple(x.shape))
    else:
        angles = np.tile(angles, 2)
        turned = xp.concatenate([-x[..., half:], x[..., :half]], -1)
    return x * constant(xp, np.cos(angles), x) + turned * constant(xp, np.sin(angles), x)


def visible(layer: Layer, time: int) -> Array:
    """Which keys each query may attend to."""
    behind = np.subtract.outer(np.arange(time), np.arange(time))
    by_mask = {"none": behind < time, "causal": behind >= 0, "inverted": behind <= 0}
    return by_mask[layer["mask"]] & (abs(behind) < (layer["window"] or time))


def attend(xp: Any, layer: Layer, q: Any, k: Any, v: Any) -> Any:
    scores = xp.matmul(q, permute(xp, k, 0, 1, 3, 2)) * layer["scale"]
    if not (seen := visible(layer, q.shape[2])).all():
        scores = scores + constant(xp, np.where(seen, 0, -1e9), scores)
    return xp.matmul(xp.softmax(scores, -1), v)


def merge_heads(xp: Any, y: Any) -> Any:
    return xp.reshape(permute(xp, y, 0, 2, 1, 3), (y.shape[0], y.shape[2], -1))
