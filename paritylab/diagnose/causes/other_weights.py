"""Weights that were never loaded, or that come from another checkpoint."""

import math
from collections.abc import Iterator

import numpy as np

from paritylab.core.arrays import Array, rows
from paritylab.core.gaps import measure
from paritylab.diagnose.causes.stored import (
    Weights,
    is_folded,
    their_weights,
    weights_of,
    with_weights,
)
from paritylab.diagnose.fitting import lines, widespread
from paritylab.graph import Call, Op
from paritylab.judge.case import Case, Guess
from paritylab.ops import computable, evaluate
from paritylab.ops.kinds import LEARNED, LINEAR
from paritylab.replay.steps import NOTHING, Step, changed

_FRESH = {"weight": 1.0, "bias": 0.0, "mean": 0.0, "var": 1.0}
_MOST_UNKNOWNS = 1200  # for one output, beyond which solving for the weights takes too long
_FIX = "Load this layer's weights from the checkpoint that A uses."


def _guess(case: Case, call: Call, step: Step, how: str, **marks: bool) -> Guess:
    values, clauses = ("reference", "other"), ("has its own weights", f"has other weights: {how}")
    if not case.isolation.plan.ours_is_a:
        # What was guessed describes their weights; a comparison may as well describe B's.
        values, clauses = values[::-1], clauses[::-1] if marks.get("visible") else clauses
    return Guess("weights-differ", call, step, values, clauses, fix=(_FIX, _FIX), **marks)  # type: ignore[arg-type]


def weights_differ(case: Case) -> Iterator[Guess]:
    for call in case.calls(*LEARNED, "activation"):
        ours, theirs = weights_of(call.op), their_weights(case, call)
        if theirs is not None and (ours or call.op.kind == "norm"):
            if how := _comparison(case, ours, theirs):
                yield _guess(case, call, with_weights(case.step, call, theirs), how, visible=True)
        elif call.op.kind in LINEAR and is_folded(case):
            yield from _folded(case, call)
        is_open = theirs is None and not _shows_ours(case, call, ours)
        if is_open and case.guessing and call.op.kind in LEARNED:
            yield from _unread(case, call, ours)


def _shows_ours(case: Case, call: Call, ours: Weights) -> bool:
    """Whether their layer is seen to hold our weights, whatever else their step does."""
    theirs = case.counterpart(call)
    return (
        theirs is not None
        and computable(theirs)
        and not _comparison(case, ours, weights_of(theirs))
    )


def _comparison(case: Case, ours: Weights, theirs: Weights) -> str:
    differing = [
        r
        for r in ours | theirs
        if r not in ours or r not in theirs or not case.alike(ours[r], theirs[r])
    ]
    if not differing:
        return ""
    role = differing[0]
    if role not in ours or role not in theirs:
        return f"one side has no {role}"
    if ours[role].shape != theirs[role].shape:
        return f"its {role} has another shape"
    error = measure(ours[role], theirs[role]).error
    if error > 0.1 and case.alike(np.sort(ours[role], None), np.sort(theirs[role], None)):
        return f"its {role} holds the same numbers in another order"
    if error > 0.9:
        return f"its {role} is unrelated, as if never loaded"
    return f"its {role} differs by {error:.2g}, as from another checkpoint"


def _folded(case: Case, call: Call) -> Iterator[Guess]:
    """They hold our layer and the norm after it as one layer."""
    theirs = case.counterpart(call)
    for norm in case.calls("norm") if theirs and computable(theirs) else ():
        step = changed(with_weights(case.step, call, weights_of(theirs or NOTHING)), norm, NOTHING)
        how = f"they are not this layer's folded with '{norm.layer}'"
        yield _guess(case, call, step, how, visible=True)


def _unread(case: Case, call: Call, ours: Weights) -> Iterator[Guess]:
    """Without their weights, other ones must be found that give their result."""
    if call.op.kind == "norm":
        for roles in (list(ours), [role for role in ours if role in ("mean", "var")]):
            fresh = {role: np.full(ours[role].shape, _FRESH[role]) for role in roles}
            how = "they are the initial ones, so they were never loaded"
            yield _guess(case, call, with_weights(case.step, call, ours | fresh), how)
    lack = case.residual(case.ours)
    if lack is None or call.outputs[0] != case.key or "weight" not in ours:
        return
    solve = {"norm": _affine, "embedding": _table, "dense": _filters, "conv": _filters}.get(
        call.op.kind
    )
    for weights in solve(case, call, ours, lack) if solve else ():
        how = "they were solved for from its output"
        yield _guess(case, call, with_weights(case.step, call, ours | weights), how, loose=True)


def _unrelated(ours: Array, change: Array, noise: float) -> bool:
    """Whether the change is no mere rescaling or reordering of outputs, which other faults give."""
    flat, other = (w.reshape(len(ours), -1).astype(np.float64) for w in (ours, ours + change))
    slope, _ = lines(flat, other)
    left = np.linalg.norm(other - slope[:, None] * flat) if flat.shape[1] > 2 else math.inf
    moved = np.linalg.norm(np.sort(other, None) - np.sort(flat, None))
    whole = np.linalg.norm(change)
    return widespread(change, noise) and bool(left > whole / 10 and moved > whole / 300)


def _affine(case: Case, call: Call, ours: Weights, lack: Array) -> Iterator[Weights]:
    bare = call.op.with_weights(weight=None, bias=None)
    axes = call.op.settings["axes"]
    x = rows(evaluate(bare, [case.value(call.inputs[0])])[0], axes)
    if x.shape[1] >= 4:
        slope, offset = lines(x, rows(lack, axes))
        gain = np.asarray(ours["weight"], np.float64)
        noise = 10 * case.link.unit
        # A common factor is a scale, and a change in few channels is no other checkpoint.
        if widespread(slope / np.where(gain == 0, 1, gain), noise):
            yield {"weight": gain + slope, "bias": ours.get("bias", 0.0) + offset}


def _table(case: Case, call: Call, ours: Weights, lack: Array) -> Iterator[Weights]:
    """An id that occurs twice must give the same row twice."""
    ids = case.value(call.inputs[0]).astype(np.intp).ravel()
    change = lack.reshape(len(ids), -1)
    if len(np.unique(ids)) < len(ids) and _unrelated(ours["weight"][ids], change, 0.0):
        table = ours["weight"].astype(np.float64)
        table[ids] += change
        yield {"weight": table}


def _filters(case: Case, call: Call, ours: Weights, lack: Array) -> Iterator[Weights]:
    """Least squares, with at least half as many equations again as unknowns."""
    weight, groups = ours["weight"], call.op.settings.get("groups", 1)
    unknowns, count = weight[0].size, lack.size // len(weight)
    last = call.op.kind == "dense" or call.op.settings.get("channels_last")
    change = lack.reshape(-1, len(weight)).T if last else rows(lack, [1])
    if "bias" in ours and count > 1 and widespread(offsets := change.mean(1), 0.0):
        yield {"bias": ours["bias"] + offsets}
    varying = np.linalg.norm(change - change.mean(1, keepdims=True))
    only_offsets = varying < case.budget.error * np.linalg.norm(case.theirs.astype(np.float64))
    if only_offsets or unknowns > _MOST_UNKNOWNS or count < 1.5 * (unknowns + 1):
        return
    x = _patches(call.op, case.value(call.inputs[0]), bool(last)).reshape(groups, unknowns, count)
    kept = np.random.default_rng(0).permutation(count)[: 4 * unknowns + 64]
    x = np.concatenate([x[..., kept], np.ones((groups, 1, len(kept)))], 1)
    y = change.reshape(groups, -1, count)[..., kept]
    solved = np.concatenate([np.linalg.lstsq(a.T, b.T, rcond=None)[0].T for a, b in zip(x, y)])
    delta = solved[:, :-1].reshape(weight.shape)
    if _unrelated(weight, delta, 0.0):
        yield {"weight": weight + delta, "bias": ours.get("bias", 0.0) + solved[:, -1]}


def _patches(op: Op, x: Array, channels_last: bool) -> Array:
    """[inputs to one output, outputs of one channel]: what a filter is multiplied with."""
    shape = op.weights["weight"].shape
    if op.kind == "dense":
        return x.reshape(-1, shape[1]).T.astype(np.float64)
    channels, taps = x.shape[-1 if channels_last else 1], math.prod(shape[2:])
    picks = np.tile(np.eye(taps), (channels, 1)).reshape(-1, 1, *shape[2:])
    picker = Op("conv", {**op.settings, "groups": channels}, {"weight": picks})
    return rows(evaluate(picker, [x])[0], [x.ndim - 1 if channels_last else 1])
