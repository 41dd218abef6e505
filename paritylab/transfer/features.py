"""Follow each feature from the layer that made it to the layers that read it.

A flatten in another layout, or a concatenation in another order, hands a layer the same features
in another order, and its weights must follow. So every element of every value gets a label that
is the same on both sides: the pair of layers that made it, its channel there and its position.
"""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from paritylab.align.nodes import origin
from paritylab.align.pairing import Alignment
from paritylab.core.arrays import Array, Shape, sample
from paritylab.core.layouts import common_orders
from paritylab.graph import Call, Trace
from paritylab.ops import evaluate
from paritylab.ops.kinds import GENERIC

_CHANNEL, _MAKER = 1 << 28, 1 << 48  # the place values of a label's parts
_MOVES = {"concat", "reshape", "slice", "split", "transpose"}
_ELEMENTWISE = {"activation", "arithmetic", "dropout", "identity", "norm", "output", "softmax"}
_PER_CHANNEL = {"adaptive_pool", "pad", "pool", "resize"}


class Features:
    def __init__(self, a: Trace, b: Trace, alignment: Alignment) -> None:
        self.a, self.b = a, b
        pairs = [
            (node.calls[0], partner.calls[0])
            for node, (partner, _) in sorted(alignment.pairs.items(), key=lambda p: p[0].index)
            if len(node.calls) == len(partner.calls) == 1
        ]
        makers_a, makers_b = (
            {pair[side].name: number for number, pair in enumerate(pairs, 1)} for side in (0, 1)
        )
        self.rows: dict[str, Array] = {}  # for a dense layer of B, A's row for each of its own
        self._a = _labels(a, makers_a, {}, {})
        fed = dict(self._inputs(pairs))
        self._b = _labels(b, makers_b, {}, fed)
        for ours, theirs in pairs:
            if unflattened := self._unflattened(ours, theirs):
                dense = pairs[unflattened[0] - 1][1]
                if dense.op.kind == "dense" and dense.name not in self.rows:
                    self.rows[dense.name] = unflattened[1]
                    self._b = _labels(b, makers_b, self.rows, fed)

    def order(self, ours: Call, theirs: Call) -> Array | None:
        """For each input feature that B's weights span, its place in A's. None if it is the same."""
        first, second = _read_by(ours, self._a), _read_by(theirs, self._b)
        if first.shape != second.shape or np.array_equal(first, second):
            return None
        by_label = np.argsort(first)
        order = by_label[np.searchsorted(first, second, sorter=by_label) % first.size]
        is_same_set = np.array_equal(first[order], second) and len(np.unique(order)) == order.size
        return order if is_same_set else None

    def _inputs(self, pairs: Sequence[tuple[Call, Call]]) -> Iterator[tuple[str, Array]]:
        """B's inputs are A's with their axes moved, whether or not a layer declares a layout."""
        for ours, theirs in pairs:
            if ours.op.kind == "input":
                x, y = self.a.load(ours.outputs[0]), self.b.load(theirs.outputs[0])
                fits = (o for o in common_orders(x.ndim) if np.array_equal(x.transpose(o), y))
                if x.ndim > 2 and x.min() < x.max() and (order := next(fits, None)):
                    yield theirs.outputs[0], self._a[ours.outputs[0]].transpose(order)

    def _unflattened(self, ours: Call, theirs: Call) -> tuple[int, Array] | None:
        """If the calls read one layer's channels folded into an image in two ways: which, how."""
        images = []
        for trace, call, labels in ((self.a, ours, self._a), (self.b, theirs, self._b)):
            key = origin(trace, call.inputs[0], ("pad",)) if call.inputs else ""
            if not key or not (layout := trace.values[key].layout) or "C" not in layout:
                return None
            images.append(labels[key].transpose([layout.index(axis) for axis in sorted(layout)]))
        first, second = images
        if first.shape != second.shape or not first.size or np.array_equal(first, second):
            return None
        maker = int(first.flat[0] // _MAKER)
        channels = [image // _CHANNEL - maker * (_MAKER // _CHANNEL) for image in images]
        count = int(channels[0].max()) + 1
        by_channel = channels[0].reshape(len(first), -1)  # "C" sorts first
        is_folded = (by_channel != by_channel[:, :1]).any()
        if not (maker and is_folded and all(0 <= c.min() <= c.max() < count for c in channels)):
            return None
        if count > first.size or not np.array_equal(first % _CHANNEL, second % _CHANNEL):
            return None
        rows = np.zeros(count, np.intp)
        rows[channels[1]] = channels[0]
        is_renaming = np.array_equal(rows[channels[1]], channels[0])
        return (maker, rows) if is_renaming and len(np.unique(rows)) == count else None


def _read_by(call: Call, labels: Mapping[str, Array]) -> Array:
    """The labels along the axes of the input that the call's weights span, in their order."""
    if not call.inputs:
        return np.zeros(0, np.int64)
    x, op = labels[call.inputs[0]], call.op
    axes: Sequence[int]
    if op.kind in ("conv", "conv_transpose"):
        axes = [-1 if op.settings.get("channels_last") else 1]
    elif op.kind in ("dense", "rnn"):
        axes = range(-op.settings.get("in_axes", 1), 0)
    elif op.kind == "norm":
        axes = op.settings["axes"]
    else:  # a weight that broadcasts
        shape = next(iter(op.weights.values())).shape if op.weights else ()
        axes = [axis for axis in range(-len(shape), 0) if shape[axis] > 1]
    spanned = {axis % x.ndim for axis in axes} if x.ndim else set()
    return x[tuple(slice(None if axis in spanned else 1) for axis in range(x.ndim))].ravel()


def _labels(
    trace: Trace, makers: Mapping[str, int], rows: Mapping[str, Array], fed: Mapping[str, Array]
) -> dict[str, Array]:
    labels: dict[str, Array] = {}
    for call in trace.calls:
        inputs = [labels[key] for key in call.inputs]
        if call.op.kind in _MOVES and len(inputs) == (
            len(inputs) if call.op.kind == "concat" else 1
        ):
            moved = _moved(call, inputs)
            if [x.shape for x in moved] == [trace.values[key].shape for key in call.outputs]:
                labels.update(zip(call.outputs, moved))
                continue
        for key in call.outputs:
            carried = _carried(trace, call, key, inputs[0]) if len(inputs) == 1 else fed.get(key)
            if carried is None:
                value = trace.values[key]
                axes = _channel_axes(call, value.layout, len(value.shape))
                count = math.prod(value.shape[axis] for axis in axes)
                channels = rows.get(call.name, np.arange(count))
                made = makers.get(call.name, 0) * _MAKER + channels * _CHANNEL
                carried = _spread(made, axes, value.shape)
            labels[key] = carried
    return labels


def _moved(call: Call, inputs: Sequence[Array]) -> tuple[Array, ...]:
    try:
        return evaluate(call.op, inputs)
    except ValueError:  # one of its operands is a weight that the recording does not show
        return ()


def _channel_axes(call: Call, layout: str | None, rank: int) -> range:
    if layout and "C" in layout:
        return range(layout.index("C"), layout.index("C") + 1)
    return range(max(rank - len(call.op.settings.get("out_shape") or [0]), 0), rank)


def _spread(channels: Array, axes: range, shape: Shape) -> Array:
    """Each channel's label plus the position along all other axes."""
    along = [n if axis in axes else 1 for axis, n in enumerate(shape)]
    across = [1 if axis in axes else n for axis, n in enumerate(shape)]
    return np.asarray(channels.reshape(along) + np.arange(math.prod(across)).reshape(across))


def _carried(trace: Trace, call: Call, key: str, x: Array) -> Array | None:
    """The labels of an output that has the same features as the call's only input."""
    value, op = trace.values[key], call.op
    if op.kind in _ELEMENTWISE and value.shape == x.shape:
        return x
    if not x.size:
        return None
    if op.kind == "reduce":
        least = x.min(tuple(op.settings["axes"]), keepdims=True)
        return least.reshape(value.shape) if least.size == value.size else None
    if op.kind in _PER_CHANNEL and value.layout and "C" in value.layout:
        axis = value.layout.index("C")
        channels = np.moveaxis(x, axis, -1)[(0,) * (x.ndim - 1)]
        if len(channels) == value.shape[axis]:
            return _spread(channels, range(axis, axis + 1), value.shape)
    if op.kind in GENERIC and not op.weights and value.size == x.size:
        return x.transpose(_hidden_order(trace, call.inputs[0], key)).reshape(value.shape)
    return None


def _hidden_order(trace: Trace, before: str, after: str) -> tuple[int, ...]:
    """How code that no hook sees reordered its input's axes, as far as the values tell."""
    same = tuple(range(len(trace.values[before].shape)))
    if trace.values[before].data is None or trace.values[after].data is None:
        return same
    x, y = trace.load(before), trace.load(after)
    return max(common_orders(x.ndim), key=lambda order: likeness(x.transpose(order), y))


def likeness(first: Array, second: Array) -> float:
    """The correlation of two arrays of one size, or 0 if it is too weak to mean anything."""
    x, y = (sample(array).astype(float) for array in (first, second))
    with np.errstate(all="ignore"):
        found = np.mean((x - x.mean()) * (y - y.mean())) / (x.std() * y.std())
    return float(found) if found > 0.3 else 0.0
