"""Pair the parameters that belong to no paired layer: position embeddings, class tokens, layer
scales, and the weights of layers that are written by hand."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from paritylab.align.names import normalised
from paritylab.align.views import views
from paritylab.core.arrays import Array, Shape, Tensor, is_float
from paritylab.graph import Call, Trace, Value
from paritylab.ops.kinds import LEARNED
from paritylab.transfer.features import Features, likeness
from paritylab.transfer.survey import Survey, constants

_MEANINGS = {
    **dict.fromkeys(("weight", "gamma", "scale", "mul"), "weight"),
    **dict.fromkeys(("bias", "beta", "offset", "shift", "add"), "bias"),
    **dict.fromkeys(("var", "variance"), "var"),
    "mean": "mean",
}


@dataclass(frozen=True, eq=False)
class Loose:
    name: str
    tensor: Tensor
    learned: bool
    call: Call | None = None  # the first that is seen to use it
    places: Array | None = None  # which of its elements that call's weight holds
    after: int = 0  # the last copied pair upstream of that call

    def __str__(self) -> str:
        return f"{self.name} {list(self.tensor.shape)}"

    @property
    def size(self) -> int:
        return math.prod(self.tensor.shape)

    @property
    def axes(self) -> Shape:
        return tuple(n for n in self.tensor.shape if n != 1)

    @property
    def word(self) -> str:
        return re.split(r"[._]", self.name.lower())[-1]

    @property
    def meaning(self) -> str | None:
        function = self.call.op.settings.get("function", "") if self.call else ""
        return _MEANINGS.get(self.word) or _MEANINGS.get(function)


def leftovers(survey: Survey, served: Array, done: Mapping[str, int]) -> list[Loose]:
    """The parameters with elements that are not `served`, in the order in which they are used."""
    waiting = [name for name, span in survey.spans.items() if not served[span].all()]
    found: dict[str, Loose] = {}
    upstream: dict[str, int] = {}
    for call in survey.trace.calls:
        after = max((upstream[key] for key in call.inputs), default=0)
        upstream.update(dict.fromkeys(call.outputs, done.get(call.name, after)))
        for role, tensor in constants(survey.trace, call).items():
            if not survey.parameters:  # a recording, whose weights are all there is to know
                if call.name not in done and tensor.shape and is_float(np.asarray(tensor).dtype):
                    name, places = f"{call.name}.{role}", np.arange(math.prod(tensor.shape))
                    learned = call.op.kind in LEARNED
                    found[name] = Loose(
                        name, tensor, learned, call, places.reshape(tensor.shape), after
                    )
            elif waiting and (addresses := survey.addresses(call, role)) is not None:
                for name in survey.owners(addresses):
                    if name in waiting and name not in found:
                        learned = name in survey.learned or call.op.kind in LEARNED
                        places = addresses - survey.spans[name].start
                        found[name] = Loose(
                            name, survey.parameters[name], learned, call, places, after
                        )
    for name in waiting:
        found.setdefault(name, Loose(name, survey.parameters[name], name in survey.learned))
    return list(found.values())


def pair_loose(ours: Sequence[Loose], theirs: Sequence[Loose]) -> dict[Loose, Loose]:
    """By name and then by place, wherever both sides have as many of one size there."""

    def by_place(*details: Callable[[Loose], Hashable]) -> Callable[[Loose], Hashable]:
        # Nothing tells the layout of a matrix that no call is seen to use.
        return lambda x: (x.call or len(x.axes) < 2) and (x.size, *(each(x) for each in details))

    pairs: dict[Loose, Loose] = {}
    for named, key in (
        (True, lambda x: (normalised(x.name), x.tensor.shape)),
        (False, by_place(lambda x: x.after, lambda x: x.meaning)),
        (False, by_place(lambda x: x.after)),
        (False, by_place(lambda x: x.meaning)),
        (False, by_place()),
    ):
        groups: dict[Hashable, tuple[list[Loose], list[Loose]]] = defaultdict(lambda: ([], []))
        for side, items in enumerate((ours, theirs)):
            taken = set(pairs.values() if side else pairs)
            for item in items:
                if item not in taken and (named or _may_be_learned(item, side)):
                    groups[key(item)][side].append(item)
        for found, (left, right) in groups.items():
            if found and len(left) == len(right):
                pairs |= {a: b for a, b in zip(left, right) if named or _may_pair(a, b)}
    return pairs


def _may_be_learned(item: Loose, side: int) -> bool:
    """Also a hand-written norm's frozen vectors, and any constant of a mere recording of A."""
    is_bare = side == 0 and item.call is not None and item.name.startswith(f"{item.call.name}.")
    return item.learned or is_bare or item.word in ("mean", "var", "variance", "weight", "bias")


def _may_pair(a: Loose, b: Loose) -> bool:
    """Two described layers are the aligner's to pair, and it has declined."""
    kinds = [x.call.op.kind if x.call else "" for x in (a, b)]
    return not LEARNED.issuperset(kinds)


def in_target_order(source: Loose, target: Loose, features: Features) -> Array:
    """A's parameter with its elements in the order of B's."""
    array = np.asarray(source.tensor)
    if source.call and target.call and source.places is not None and target.places is not None:
        ours, theirs = source.places, target.places
        order = features.order(source.call, target.call)
        if order is not None and order.size == ours.size:
            ours = ours.ravel()[order]
        elif _is_kernel(source):
            theirs = _as_neutral(target, ours.shape, features.b)
        elif _is_kernel(target):
            ours = _as_neutral(source, theirs.shape, features.a)
        is_known = ours is not source.places or theirs is not target.places
        if is_known and ours.size == theirs.size == array.size:
            moved = np.empty(array.size, array.dtype)
            moved[theirs.ravel()] = array.ravel()[ours.ravel()]
            return moved
    return views(Value(array.shape, ""), Value(target.tensor.shape, ""))[0](array)


def _is_kernel(loose: Loose) -> bool:
    kind = loose.call.op.kind if loose.call else ""
    return kind in ("conv", "conv_transpose", "dense") and len(loose.axes) > 1


def _as_neutral(hidden: Loose, shape: Shape, trace: Trace) -> Array:
    """The places of a hand-written layer's kernel, in the neutral layout, which has this shape.

    Code that applies a kernel itself mostly holds it as [*window, in, out].
    """
    assert hidden.call and hidden.places is not None
    places = hidden.places
    if places.shape != (*shape[2:], shape[1], shape[0]):
        return places
    if places.shape == shape and len(shape) == 2 and _multiplies_by_rows(hidden, trace):
        return places.copy()
    return np.moveaxis(places, (-1, -2), (0, 1))


def _multiplies_by_rows(hidden: Loose, trace: Trace) -> bool:
    """Whether the recorded output follows `x @ kernel.T`, which a square shape cannot tell."""
    assert hidden.call
    kernel = np.asarray(hidden.tensor, float)
    ends = [trace.values[key] for key in (*hidden.call.inputs[:1], *hidden.call.outputs[:1])]
    if len(ends) < 2 or ends[0].shape != ends[1].shape or ends[0].shape[-1:] != kernel.shape[:1]:
        return False
    x, y = (np.asarray(value.data, float) for value in ends)
    return likeness(x @ kernel.T, y) > likeness(x @ kernel, y)
