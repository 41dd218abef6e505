"""The right weights, with their axes flipped, swapped or reshaped."""

import itertools
from collections.abc import Iterator

import numpy as np

from paritylab.core.arrays import Array
from paritylab.diagnose.causes.stored import (
    Rearrangement,
    may_be_rearranged,
    rearrangements,
    their_weights,
    weights_of,
)
from paritylab.graph import Call
from paritylab.judge.case import Case, Guess
from paritylab.ops.kinds import LINEAR


def weight_layout(case: Case) -> Iterator[Guess]:
    for call in case.calls(*LINEAR, "embedding", "rnn"):
        if may_be_rearranged(case, call):
            yield from rearrangements(case, "weight-layout", call, _layouts(case, call))


def _layouts(case: Case, call: Call) -> Iterator[Rearrangement]:
    ours = weights_of(call.op)
    if call.op.kind == "rnn":
        for roles in (["recurrent"], ["weight"], ["weight", "recurrent"]):
            each = [[list(_rearranged(matrix)) for matrix in ours[role]] for role in roles]
            for index, (name, wrong, _) in enumerate(each[0][0][:2]):
                stacks = (np.stack([found[index][2] for found in one]) for one in each)
                yield name, wrong, dict(zip(roles, stacks))
        return
    weight, groups = ours["weight"], call.op.settings.get("groups", 1)
    for name, wrong, changed in _rearranged(weight):
        yield name, wrong, {"weight": changed}
    for count in {groups, len(weight) // groups} if 1 < groups < len(weight) else ():
        order = np.arange(len(weight)).reshape(count, -1).T.ravel()
        wrong = "the depthwise filters ordered by multiplier against channel"
        yield "depthwise order", wrong, {"weight": weight[order]}
        yield "depthwise order", wrong, {role: each[order] for role, each in ours.items()}
    theirs = (their_weights(case, call) or {}).get("weight")
    # With whole rows moved it may be a matter of order instead, which has the better name.
    if theirs is not None and theirs.shape == weight.shape:
        same_rows = case.alike(*(np.sort(w.reshape(len(w), -1), 0) for w in (weight, theirs)))
        if not same_rows and case.alike(np.sort(weight, None), np.sort(theirs, None)):
            yield "rearranged", "the same numbers in another order", {"weight": theirs}


def _rearranged(weight: Array) -> Iterator[tuple[str, str, Array]]:
    shape, axes = weight.shape, tuple(range(weight.ndim))
    window = axes[2:]
    if window:
        yield "flipped", "the kernel flipped", np.flip(weight, window)
    for axis in window if len(window) > 1 else ():
        yield "flipped", f"the kernel flipped along its axis {axis - 2}", np.flip(weight, axis)
    for order in itertools.permutations(axes) if window else ():
        if tuple(shape[axis] for axis in order) == shape and order[2:] in (window, window[::-1]):
            parts = ["input and output"] * (order[0] != 0) + ["spatial"] * (order[2:] != window)
            yield (
                "axes swapped",
                f"the kernel's {' and '.join(parts)} axes swapped",
                weight.transpose(order),
            )
    if len(shape) == 2 and shape[0] == shape[1]:
        yield "transposed", "the square matrix transposed", weight.T
    storages = dict.fromkeys(
        [axes, (*window, 1, 0), (0, *window, 1), (*window, 0, 1), (1, 0, *window)]
    )
    for source, target in itertools.permutations(storages, 2):
        reshaped = weight.transpose(source).reshape([shape[axis] for axis in target])
        yield (
            "reshaped",
            "them reshaped where a transpose was needed",
            reshaped.transpose(np.argsort(target)),
        )
