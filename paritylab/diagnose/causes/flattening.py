"""Elements taken in the wrong order: by a flatten, a reshape or a pixel shuffle."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from paritylab.core.arrays import Shape
from paritylab.diagnose.causes.stored import their_weights
from paritylab.graph import Call, Op
from paritylab.judge.case import Case, Guess
from paritylab.replay.steps import inserted

_PERMUTE = "Permute this layer's input weights in B to the order in which B flattens."


def flatten_order(case: Case) -> Iterator[Guess]:
    for call in case.calls("pixel_shuffle"):
        op = call.op.with_settings(channel_major=not call.op.settings.get("channel_major", True))
        yield from case.vary("flatten-order", call, op, _shuffles, visible=True)
    flattens_here = any(_flattens(case, call) for call in case.step)
    already_flat = case.shown and len(case.their_step) == 1  # and paired, so in our order
    for call in case.calls("dense") if already_flat or not flattens_here else ():
        yield from _columns(case, call)
    for call in case.calls("reshape") if case.guessing else ():
        key = call.inputs[0]
        before, after = case.shape(key), case.shape(call.outputs[0])
        layout = case.trace.values[key].layout
        if _flattens(case, call):
            for order in _reorderings(before):
                turn = Op("transpose", {"order": order})
                step = inserted(case.changed(call, turn), call.outputs[0], call.op)
                yield _reordered(call, step, layout, order, "flattens")
        elif _long_axes(after) > _long_axes(before):
            for order in dict.fromkeys([*_among_split(before, after), *_reorderings(after)]):
                other = Op("reshape", {"shape": tuple(after[a] for a in order)})
                back = Op("transpose", {"order": tuple(np.argsort(order).tolist())})
                step = inserted(case.changed(call, other), call.outputs[0], back)
                layout = case.trace.values[call.outputs[0]].layout
                yield _reordered(call, step, layout, order, "unflattens")


def _flattens(case: Case, call: Call) -> bool:
    if call.op.kind != "reshape":
        return False
    before, after = (case.trace.values[key].shape for key in (call.inputs[0], call.outputs[0]))
    return _long_axes(after) < _long_axes(before)


def _columns(case: Case, dense: Call) -> Iterator[Guess]:
    """Both sides flatten alike, but one side's weights were arranged for another order."""
    flatten = case.trace.producer[dense.inputs[0]]
    while flatten.op.only_moves and flatten.inputs and not _flattens(case, flatten):
        flatten = case.trace.producer[flatten.inputs[0]]
    if not _flattens(case, flatten):
        return
    source, theirs = case.trace.values[flatten.inputs[0]], their_weights(case, dense)
    weight = np.asarray(dense.op.weights["weight"])
    if math.prod(source.shape[1:]) != weight.shape[1] or (theirs is None and not case.guessing):
        return
    places = np.arange(weight.shape[1]).reshape(1, *source.shape[1:])
    for order in _reorderings(source.shape):
        moved = places.transpose(order).ravel()
        for columns, ours_is_odd in ((np.argsort(moved), False), (moved, True)):
            if theirs is None or case.alike(weight[:1, columns], theirs["weight"][:1]):
                step = case.changed(dense, dense.op.with_weights(weight=weight[:, columns]))
                guess = _reordered(dense, step, source.layout, order, "flattens")
                plain, odd = (
                    f"has weights for features in the order {', '.join(v)}" for v in guess.values
                )
                yield replace(
                    guess,
                    values=guess.values[::-1] if ours_is_odd else guess.values,
                    clauses=(odd, plain) if ours_is_odd else (plain, odd),
                    visible=theirs is not None,
                    ops=None,
                    fix=(_PERMUTE, _PERMUTE),
                )


def _long_axes(shape: Shape) -> int:
    return sum(n > 1 for n in shape)


def _reorderings(shape: Shape) -> list[tuple[int, ...]]:
    """Each distinct order of the axes after the batch, with the channels' usual moves first."""
    rest = tuple(range(1, len(shape)))
    orders = [rest, rest[1:] + rest[:1], rest[-1:] + rest[:-1]]
    orders += itertools.permutations(rest) if len(rest) < 5 else ()
    distinct: dict[tuple[int, ...], tuple[int, ...]] = {}
    for order in orders:
        distinct.setdefault(tuple(a for a in order if shape[a] > 1), (0, *order))
    return list(distinct.values())[1:]


def _among_split(before: Shape, after: Shape) -> list[tuple[int, ...]]:
    """The other orders of the axes that one axis was split into, as in a pixel shuffle."""
    count = len(after) - len(before) + 1
    for at in range(1, len(before)) if count <= 4 else ():
        if (before[:at], before[at + 1 :]) == (after[:at], after[at + count :]):
            orders = itertools.permutations(range(at, at + count))
            return [(*range(at), *each, *range(at + count, len(after))) for each in orders][1:]
    return []


def _reordered(
    call: Call, step: tuple[Call, ...], layout: str | None, order: tuple[int, ...], verb: str
) -> Guess:
    letters = layout or "".join(map(str, range(len(order))))
    ours, theirs = letters[1:], "".join(letters[a] for a in order[1:])
    values = ours, theirs
    first, second = (f"{verb} in the order {', '.join(each)}" for each in values)
    fix = "Transpose B's tensor to the order {} here, or permute the next layer's weights to suit."
    fixes = fix.format(", ".join(theirs)), fix.format(", ".join(ours))
    first_op, second_op = (
        Op("reshape", {"order": each, "flattens": verb == "flattens"}) for each in values
    )
    return Guess(
        "flatten-order", call, step, values, (first, second), ops=(first_op, second_op), fix=fixes
    )


def _shuffles(op: Op) -> tuple[str, str]:
    if op.settings.get("channel_major", True):
        return "CRD", "takes each output channel's pixels from adjacent channels (CRD)"
    return "DCR", "takes each output pixel's channels from adjacent channels (DCR)"
