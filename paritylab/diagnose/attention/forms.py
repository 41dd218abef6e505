"""The ways in which an attention can be written, as one function of a few choices."""

from dataclasses import dataclass

import numpy as np

from paritylab.core.arrays import Array
from paritylab.ops.activations import softmax

_ROWS_AT_ONCE = 256  # keeps the scores of a long sequence small


@dataclass(frozen=True)
class Form:
    heads: int
    scale: float
    roles: tuple[int, ...] = (0, 1, 2)  # the parts that serve as queries, keys and values
    per_head: bool = False  # a fused projection holds each head's Q, K and V together
    tiled: bool = False  # key heads go 0, 1, 0, 1 rather than 0, 0, 1, 1
    rope: str = "none"  # or "halves" or "interleaved"
    base: float = 10000.0
    rotated: float = 1.0  # the share of a head's features
    bends: tuple[float, ...] = ()  # the log of a factor on each frequency, as in scaled RoPE
    backwards: bool = False  # it rotates the other way
    offset: int = 0  # of this step's positions, from where the cached ones end
    query_offset: int = 0  # of the queries alone
    ahead: int | None = None  # how many later keys a query sees: 0 is causal
    behind: int | None = None  # how many earlier ones
    outside: bool = False  # it sees all the other keys instead
    padding: int | None = None  # the mask that hides keys
    inverted: bool = False  # it hides all the others instead
    stranded: str = "uniform"  # what a query without keys gets; or "zero" or "unmasked"

    def pairs(self, depth: int) -> int:
        return int(depth * self.rotated) // 2


@dataclass(frozen=True)
class Projections:
    """What enters an attention. Each array is [batch, positions, features]."""

    parts: tuple[Array, ...]
    cached: tuple[Array, ...]  # each part in the earlier decoding steps
    masks: tuple[Array, ...]  # [batch, keys], true where hidden

    @property
    def start(self) -> int:
        return int(self.cached[0].shape[1])

    def of_items(self, items: Array) -> "Projections":
        groups = (self.parts, self.cached, self.masks)
        return Projections(*(tuple(x[items] for x in group) for group in groups))


def attend(form: Form, given: Projections, rows: Array) -> Array:
    """The context of these query positions. Raises ValueError if the form does not fit."""
    query, key, value = _in_roles(form, given.parts)
    _, old_key, old_value = _in_roles(form, given.cached)
    depth = query.shape[-1] // form.heads
    shared = key.shape[-1] // max(depth, 1)
    query = _split(query[:, rows], form.heads)
    key, value = (
        _split(np.concatenate(both, 1), shared) for both in ((old_key, key), (old_value, value))
    )
    at, keys = given.start + rows, np.arange(key.shape[2])
    query = _rotated(form, query, at + form.offset + form.query_offset)
    key = _rotated(form, key, keys + form.offset * (keys >= given.start))
    heads = np.arange(form.heads)
    if shared != form.heads:
        serving = heads % shared if form.tiled else heads * shared // form.heads
        key, value = key[:, serving], value[:, serving]
    pieces = []
    for first in range(0, len(rows), _ROWS_AT_ONCE):
        some = slice(first, first + _ROWS_AT_ONCE)
        scores = query[:, :, some] @ key.swapaxes(2, 3) * form.scale
        pieces.append(_weights(form, scores, at[some, None] - keys, given.masks) @ value)
    return np.concatenate(pieces, 2).swapaxes(1, 2).reshape(len(query), len(rows), -1)


def _in_roles(form: Form, parts: tuple[Array, ...]) -> list[Array]:
    if form.per_head and parts[0].size:
        *rows, width = parts[0].shape
        together = np.concatenate(parts, -1).reshape(*rows, form.heads, 3, -1)
        parts = tuple(together[..., index, :].reshape(*rows, width) for index in range(3))
    return [parts[index] for index in form.roles]


def _split(x: Array, heads: int) -> Array:
    return x.reshape(*x.shape[:2], heads, -1).swapaxes(1, 2)


def _rotated(form: Form, x: Array, positions: Array) -> Array:
    count = form.pairs(x.shape[-1])
    if form.rope == "none" or not count:
        return x
    frequencies = form.base ** (-np.arange(count) / count) * np.exp(form.bends or 0.0)
    angles = positions[:, None] * frequencies * (-1 if form.backwards else 1)
    first, second = (
        (slice(0, count), slice(count, 2 * count))
        if form.rope == "halves"
        else (slice(0, 2 * count, 2), slice(1, 2 * count, 2))
    )
    cos, sin, turned = np.cos(angles), np.sin(angles), x.copy()
    turned[..., first] = x[..., first] * cos - x[..., second] * sin
    turned[..., second] = x[..., second] * cos + x[..., first] * sin
    return turned


def _weights(form: Form, scores: Array, distance: Array, masks: tuple[Array, ...]) -> Array:
    allowed = np.ones(distance.shape, bool)
    if form.ahead is not None:
        allowed &= -distance <= form.ahead
    if form.behind is not None:
        allowed &= distance <= form.behind
    allowed ^= form.outside
    if form.padding is not None:
        allowed = allowed & (masks[form.padding] == form.inverted)[:, None, None]
    served = allowed.any(-1, keepdims=True)
    fallback = scores if form.stranded == "unmasked" else 0.0
    weights: Array = softmax(
        np.where(served, np.where(allowed, scores, -np.inf), fallback), axes=[-1]
    )
    return weights * served if form.stranded == "zero" else weights
