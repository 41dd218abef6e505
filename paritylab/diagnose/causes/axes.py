"""An operation over the wrong axis."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from paritylab.core.arrays import Shape
from paritylab.core.layouts import AXIS_NAMES
from paritylab.graph import Call, Op
from paritylab.judge.case import Case, Guess
from paritylab.replay.steps import inserted

_LETTERS = {**AXIS_NAMES, "C": "channels"}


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
    for option in options:
        yield from case.vary("axis", call, option, describe)
    # The statistics may run over other axes while the weights stay where they are.
    still = {"mean": np.zeros(size), "var": np.ones(size)}
    affine = op.with_settings(running=True, eps=0.0).with_weights(**still)
    for axes in spans if op.weights and form == over else ():
        bare = Op("norm", {**op.settings, "axes": axes})
        for guess in case.vary("axis", call, bare, describe):
            yield replace(guess, step=inserted(guess.step, call.outputs[0], affine))
    if len(own) == 1 and not op.settings.get("running") and form != "rms":
        forms = [op.with_settings(form=each, groups=1) for each in ("instance", "batch", "layer")]
        counts = (n for n in range(1, min(size, 64) + 1) if size % n == 0)
        for option in (*forms, *(op.with_settings(form="group", groups=n) for n in counts)):
            yield from case.vary("axis", call, option, describe)
