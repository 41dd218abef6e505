"""An operation over the wrong axis, and elements taken in the wrong order."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from paritylab.arrays import Shape
from paritylab.diagnose.case import Case, Guess
from paritylab.diagnose.steps import inserted
from paritylab.graph import Call, Op

_LETTERS = {"N": "batch", "C": "channels", "D": "depth", "H": "height", "W": "width"}


def _over(layout: str | None, op: Op) -> tuple[object, str]:
    axes = tuple(op.settings["axes"])
    names = _LETTERS if layout and "H" in layout else {**_LETTERS, "W": "positions"}
    text = " and ".join(names.get(layout[a], f"axis {a}") if layout else f"axis {a}" for a in axes)
    form, groups = op.settings.get("form"), op.settings.get("groups", 1)
    if form == "group":
        return f"{groups} groups", f"normalises over {groups} group{'s' * (groups > 1)} of {text}"
    if form in ("batch", "instance"):
        text = f"{form} norm along {text}"
        return text, f"has {'an' if form == 'instance' else 'a'} {text}"
    verb = {"norm": "normalises", "softmax": "takes the softmax"}.get(op.kind, "reduces")
    return text if layout else axes[0] if len(axes) == 1 else axes, f"{verb} over {text}"


def _subsets(rank: int) -> list[tuple[int, ...]]:
    counts = range(1, rank + 1) if rank < 5 else (1, rank - 2, rank - 1)
    return [axes for count in counts for axes in itertools.combinations(range(rank), count)]


def axis(case: Case) -> Iterator[Guess]:
    for call in case.calls("softmax", "reduce", "norm") if case.guessing else ():
        shape = case.shape(call.inputs[0])
        describe = partial(_over, case.trace.values[call.inputs[0]].layout)
        if call.op.kind != "norm":
            for axes in _subsets(len(shape)):
                yield from case.vary("axis", call, call.op.with_settings(axes=axes), describe)
        else:
            yield from _norm_axis(case, call, shape, describe)


def _norm_axis(
    case: Case, call: Call, shape: Shape, describe: partial[tuple[object, str]]
) -> Iterator[Guess]:
    op = call.op
    own, form = tuple(a % len(shape) for a in op.settings["axes"]), op.settings["form"]
    size = math.prod(shape[a] for a in own)
    over = "rms" if form == "rms" else "layer"
    if form in ("layer", "rms"):
        spans = [axes for axes in _subsets(len(shape)) if axes != own]
    else:
        spans = [(a,) for a in range(1, len(shape)) if (a,) != own]
    fitting = [
        axes for axes in spans if not op.weights or math.prod(shape[a] for a in axes) == size
    ]
    options = [op.with_settings(axes=axes) for axes in fitting]
    if len(own) == 1 and not op.settings.get("running") and form != "rms":
        counts = [n for n in range(1, min(size, 64) + 1) if size % n == 0]
        options += [op.with_settings(form=each, groups=1) for each in ("instance", "batch", over)]
        options += [op.with_settings(form="group", groups=n) for n in counts]
    for option in options:
        yield from case.vary("axis", call, option, describe)
    # The statistics may run over other axes while the weights stay where they are.
    still = {"mean": np.zeros(size), "var": np.ones(size)}
    affine = op.with_settings(running=True, eps=0.0).with_weights(**still)
    for axes in spans if op.weights and form == over else ():
        bare = Op("norm", {**op.settings, "axes": axes})
        for guess in case.vary("axis", call, bare, describe):
            yield replace(guess, step=inserted(guess.step, call.outputs[0], affine))


def flatten_order(case: Case) -> Iterator[Guess]:
    for call in case.calls("pixel_shuffle"):
        op = call.op.with_settings(channel_major=not call.op.settings.get("channel_major", True))
        yield from case.vary("flatten-order", call, op, _shuffles, visible=True)
    for call in case.calls("reshape") if case.guessing else ():
        key = call.inputs[0]
        before, after = case.shape(key), case.shape(call.outputs[0])
        layout = case.trace.values[key].layout
        if _long_axes(after) < _long_axes(before):
            for order in _reorderings(before):
                turn = Op("transpose", {"order": order})
                step = inserted(case.changed(call, turn), call.outputs[0], call.op)
                yield _reordered(call, step, layout, order, "flattens")
        elif _long_axes(after) > _long_axes(before):
            for order in _reorderings(after):
                other = Op("reshape", {"shape": tuple(after[a] for a in order)})
                back = Op("transpose", {"order": tuple(np.argsort(order).tolist())})
                step = inserted(case.changed(call, other), call.outputs[0], back)
                layout = case.trace.values[call.outputs[0]].layout
                yield _reordered(call, step, layout, order, "unflattens")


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
