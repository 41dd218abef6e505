"""Read their weights in our terms, and try rearrangements of ours against them."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from paritylab.core.arrays import Array, sample
from paritylab.graph import Call, Op
from paritylab.judge.case import Case, Guess
from paritylab.ops import computable
from paritylab.ops.kinds import LINEAR
from paritylab.replay.steps import Step, changed

Weights = dict[str, Array]


def weights_of(op: Op) -> Weights:
    return {role: np.asarray(weight) for role, weight in op.weights.items() if role != "mask"}


def with_weights(step: Step, call: Call, weights: Weights) -> Step:
    """The step with these weights in place of all of one call's."""
    removed: dict[str, Array | None] = dict.fromkeys(weights_of(call.op))
    return changed(step, call, call.op.with_weights(**removed | weights))


def their_weights(case: Case, call: Call) -> Weights | None:
    """None if they cannot be read, or are not comparable since one side folds a norm into them."""
    if call.op.kind in LINEAR and is_folded(case):
        return None
    partner = case.partner(call)
    if not partner and call.op.kind in ("conv", "dense"):  # a 1x1 convolution is a dense layer
        partner = next((c for c in case.their_step if c.op.kind in ("conv", "dense")), None)
    if not partner or not computable(partner.op):
        return None
    found = weights_of(partner.op)
    if partner.op.kind != call.op.kind:
        shape = call.op.weights["weight"].shape
        pointwise = all(n == 1 for each in (shape, found["weight"].shape) for n in each[2:])
        if not pointwise or found["weight"].size != math.prod(shape):
            return None
        found["weight"] = found["weight"].reshape(shape)
    elif call.op.kind == "dense" and (columns := _flattening(case, call, partner)) is not None:
        found["weight"] = found["weight"][:, columns]
    elif call.op.kind == "activation" and "weight" in found and "weight" in call.op.weights:
        shape = call.op.weights["weight"].shape
        found = (
            {"weight": found["weight"].reshape(shape)}
            if found["weight"].size == math.prod(shape)
            else found
        )
    return found


def is_folded(case: Case) -> bool:
    ours, theirs = (
        any(call.op.settings.get("running") for call in step)
        for step in (case.step, case.their_step)
    )
    return ours != theirs


def _flattening(case: Case, ours: Call, theirs: Call) -> Array | None:
    """For each of our features, its place among theirs, if the sides flatten in other orders."""
    x = case.value(ours.inputs[0])
    recorded = case.isolation.plan.theirs.values[theirs.inputs[0]].data
    flattens = any(call.op.kind == "reshape" for call in case.step)
    if not flattens or x.ndim != 2 or recorded is None or recorded.shape != x.shape:
        return None
    y, count = np.asarray(recorded), x.shape[1]
    source = next(call for call in case.step if call.op.kind == "reshape").inputs[0]
    shape = case.shape(source)[1:]
    for first in {shape[0], count // shape[-1]} if shape and math.prod(shape) == count else ():
        columns = np.arange(count).reshape(-1, first).T.ravel()
        if case.alike(x, y[:, columns]) and not case.alike(x, y):
            return columns
    return None


Rearrangement = tuple[
    str, str, Weights
]  # a short name, what is wrong with them, and the changed weights
_UNDO = {
    "flipped": "Flip B's kernel back.",
    "axes swapped": "Swap those axes of B's kernel back.",
    "transposed": "Transpose B's matrix.",
    "reshaped": "Transpose the weights for B; do not reshape them.",
}


def rearrangements(
    case: Case, cause: str, call: Call, options: Iterable[Rearrangement]
) -> Iterator[Guess]:
    """Where their weights can be read, only an option that matches them is worth running."""
    ours, theirs = weights_of(call.op), their_weights(case, call)

    def same(weights: Weights, others: Weights) -> bool:
        # Biases may be summed or split, so the result will judge those.
        compared = [role for role in weights if call.op.kind == "norm" or "bias" not in role]
        return all(
            role in others
            and weights[role].shape == others[role].shape
            and case.alike(sample(weights[role]), sample(others[role]))
            for role in compared
        )

    if same(ours, theirs) if theirs is not None else not case.guessing:
        return
    for name, wrong, weights in options:
        if not same(weights, ours) and (theirs is None or same(weights, theirs)):
            step = case.changed(call, call.op.with_weights(**weights))
            # Which side's order is the odd one cannot be known, so A's is taken as right.
            values, clauses = ("as in A", name), ("has the weights in order", f"has {wrong}")
            if not case.isolation.plan.ours_is_a:
                values, clauses = values[::-1], clauses[::-1]
            fix = _UNDO.get(name, f"Load B's weights as A has them: now it has {wrong}.")
            yield Guess(cause, call, step, values, clauses, theirs is not None, fix=(fix, fix))


def may_be_rearranged(case: Case, call: Call) -> bool:
    """A cheap test that spares rearranging large weights: no order changes a sum of squares."""
    theirs = their_weights(case, call)
    if theirs is None or "weight" not in theirs or call.op.kind == "norm":
        return True
    flat = (np.asarray(w["weight"], np.float32).ravel("K") for w in (call.op.weights, theirs))
    return math.isclose(*(float(x @ x) for x in flat), rel_tol=max(1e-4, 4 * case.link.unit))
