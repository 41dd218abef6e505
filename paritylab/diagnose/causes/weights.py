"""The right weights, arranged wrongly or put in the wrong place."""

import itertools
import math
from collections.abc import Iterable, Iterator

import numpy as np

from paritylab.arrays import Array, sample
from paritylab.diagnose.case import Case, Guess
from paritylab.diagnose.causes.stored import Weights, their_weights, weights_of
from paritylab.diagnose.steps import PRODUCTS
from paritylab.graph import LEARNED, Call

Option = tuple[str, str, Weights]  # a short name, what is wrong with them, and the changed weights
_GATES = {"lstm": ("input", "forget", "cell", "output"), "gru": ("reset", "update", "new")}
_VECTORS = {"weight": "scale", "bias": "offset", "mean": "mean", "var": "variance"}
_UNDO = {
    "flipped": "Flip B's kernel back.",
    "axes swapped": "Swap those axes of B's kernel back.",
    "transposed": "Transpose B's matrix.",
    "reshaped": "Transpose the weights for B; do not reshape them.",
}
_NEAREST = 12  # layers with weights of the same shape, any of which they may have taken


def _guesses(case: Case, cause: str, call: Call, options: Iterable[Option]) -> Iterator[Guess]:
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


def weight_layout(case: Case) -> Iterator[Guess]:
    for call in case.calls(*PRODUCTS, "embedding", "rnn"):
        if _may_be_rearranged(case, call):
            yield from _guesses(case, "weight-layout", call, _layouts(case, call))


def _may_be_rearranged(case: Case, call: Call) -> bool:
    """A cheap test that spares rearranging large weights: no order changes a sum of squares."""
    theirs = their_weights(case, call)
    if theirs is None or "weight" not in theirs or call.op.kind == "norm":
        return True
    flat = (np.asarray(w["weight"], np.float32).ravel("K") for w in (call.op.weights, theirs))
    return math.isclose(*(float(x @ x) for x in flat), rel_tol=max(1e-4, 4 * case.link.unit))


def _layouts(case: Case, call: Call) -> Iterator[Option]:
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


def weight_order(case: Case) -> Iterator[Guess]:
    for call in case.calls(*LEARNED):
        within = _orders(call) if _may_be_rearranged(case, call) else ()
        options = itertools.chain(within, _of_other_layers(case, call))
        yield from _guesses(case, "weight-order", call, options)


def _orders(call: Call) -> Iterator[Option]:
    ours = weights_of(call.op)
    if call.op.kind == "norm":
        roles = [role for role in _VECTORS if role in ours]
        for order in itertools.permutations(roles):
            moved = (
                f"the {_VECTORS[b]} as its {_VECTORS[a]}" for a, b in zip(roles, order) if a != b
            )
            name = ", ".join(_VECTORS[role] for role in order)
            yield name, " and ".join(moved), {a: ours[b] for a, b in zip(roles, order)}
    elif call.op.kind == "rnn":
        yield from _blocks(ours, _GATES.get(call.op.settings["cell"], ()), "gates", axis=1)
        yield (
            "backward, forward",
            "the two directions exchanged",
            {r: w[::-1] for r, w in ours.items()},
        )
        if ours["weight"].shape == ours["recurrent"].shape:
            swapped = {"weight": ours["recurrent"], "recurrent": ours["weight"]}
            yield "recurrent, input", "the input and recurrent matrices exchanged", swapped
    elif call.op.kind in ("dense", "conv"):
        yield from _blocks(ours, ("Q", "K", "V"), "fused projections", axis=0)
        yield from _blocks(ours, ("first half", "second half"), "outputs", axis=0)
        yield from _by_head(ours)


def _blocks(ours: Weights, names: tuple[str, ...], what: str, axis: int) -> Iterator[Option]:
    count = ours["weight"].shape[axis]
    if not names or count % len(names):
        return
    for order in itertools.permutations(range(len(names))):
        index = np.arange(count).reshape(len(names), -1)[list(order)].ravel()
        name = ", ".join(names[each] for each in order)
        wrong = f"its {what} in the order {name}, against {', '.join(names)}"
        moved = {role: weight.take(index, axis) for role, weight in ours.items()}
        yield name, wrong, moved
        yield name, wrong, {role: w for role, w in moved.items() if "bias" not in role}


def _by_head(ours: Weights) -> Iterator[Option]:
    count, width = ours["weight"].shape[:2]
    for heads in (n for n in range(2, 65) if count == 3 * width and width % n == 0):
        index = np.arange(count).reshape(3, heads, -1).swapaxes(0, 1).ravel()
        for order in (index, np.argsort(index)):
            wrong = f"Q, K and V interleaved differently among {heads} heads"
            yield "interleaved by head", wrong, {role: w[order] for role, w in ours.items()}


def _of_other_layers(case: Case, call: Call) -> Iterator[Option]:
    def shapes(each: Call) -> dict[str, tuple[int, ...]]:
        return {role: w.shape for role, w in each.op.weights.items() if role != "bias"}

    place = case.trace.position
    others = [c for c in case.trace.of_kind(call.op.kind) if shapes(c) == shapes(call)]
    others = [each for each in others if each.name != call.name]
    others.sort(key=lambda each: abs(place[each.name] - place.get(call.name, 0)))
    for other in others if their_weights(case, call) is not None else others[:_NEAREST]:
        weights, wrong = weights_of(other.op), f"the weights of '{other.layer}' here"
        yield other.layer, wrong, weights
        if "bias" in weights and "weight" in weights:
            yield other.layer, wrong, {"weight": weights["weight"]}
