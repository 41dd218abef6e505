"""Projections that one side holds as a single layer and the other as several, such as Q, K and V."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from paritylab.align.nodes import Node
from paritylab.core.arrays import Array, Shape, Tensor
from paritylab.graph import Call, Op, Trace, Value, fingerprint


@dataclass(frozen=True)
class _Joined:
    """Their fused or split projections, cut or joined to look like ours."""

    parts: tuple[Tensor, ...]
    columns: slice
    shape: Shape
    width: tuple[int, ...]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        rows = [
            np.asarray(p, dtype).reshape(*self.shape[:-1], n)
            for p, n in zip(self.parts, self.width)
        ]
        return (rows[0] if len(rows) == 1 else np.concatenate(rows, -1))[..., self.columns]


def regrouped(node: Node, partner: Node, theirs: Trace) -> list[tuple[str, Call, Value]]:
    parts = fused_order(node, partner)
    data = tuple(
        theirs.values[c.outputs[0]].data for c in (parts if partner.fused else partner.calls)
    )
    assert all(each is not None for each in data)
    sizes = [call.op.weights["weight"].shape[0] for call in parts]
    first = (parts if partner.fused else partner.calls)[0]
    value = theirs.values[first.outputs[0]]
    rows = value.shape[: -len(first.op.settings.get("out_shape") or [0])]

    def derived(
        key: str, name: str, columns: slice, widths: Sequence[int]
    ) -> tuple[str, Call, Value]:
        shape = (*rows, len(range(sum(sizes))[columns]))
        inputs = tuple(call.outputs[0] for call in partner.calls)
        call = replace(first, name=name, op=Op("identity"), inputs=inputs, outputs=(name,))
        joined = _Joined(tuple(filter(None, data)), columns, shape, tuple(widths))
        return key, call, Value(shape, value.dtype, joined)

    if partner.fused:
        return [derived(node.outputs[0], f"{first.name}[joined]", slice(None), sizes)]
    ends = list(itertools.accumulate(sizes))
    return [
        derived(
            call.outputs[0],
            f"{first.name}[{end - size}:{end}]",
            slice(end - size, end),
            [sum(sizes)],
        )
        for call, size, end in zip(parts, sizes, ends)
    ]


def fused_order(node: Node, partner: Node) -> list[Call]:
    """The split layers of a fused pair, in the order in which the single layer holds them."""
    split, whole = (node, partner) if node.fused else (partner, node)
    weight = np.asarray(whole.calls[0].op.weights["weight"])

    def initial(call: Call) -> int:
        letter = (
            call.layer.rpartition(".")[2]
            .lower()
            .lstrip("_")
            .removeprefix("to_")
            .removeprefix("w")[:1]
        )
        return "qkv".find(letter)

    by_name = sorted(split.calls, key=initial)
    usual = by_name if [initial(call) for call in by_name] == [0, 1, 2] else split.calls
    for order in itertools.islice(itertools.permutations(usual), 24):
        ends = itertools.accumulate(call.op.weights["weight"].shape[0] for call in order)
        blocks = np.split(weight, list(ends)[:-1])
        if all(fingerprint([block]) == call.fingerprint for block, call in zip(blocks, order)):
            return list(order)
    return usual
