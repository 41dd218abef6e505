"""The right weights in the wrong place: other vectors, gates, projections or layers."""

import itertools
from collections import Counter
from collections.abc import Iterator

import numpy as np

from paritylab.diagnose.causes.stored import (
    Rearrangement,
    Weights,
    may_be_rearranged,
    rearrangements,
    their_weights,
    weights_of,
)
from paritylab.graph import Call
from paritylab.judge.case import Case, Guess
from paritylab.ops.kinds import LEARNED

_GATES = {"lstm": ("input", "forget", "cell", "output"), "gru": ("reset", "update", "new")}
_VECTORS = {"weight": "scale", "bias": "offset", "mean": "mean", "var": "variance"}
_NEAREST = 12  # layers with weights of the same shape, any of which they may have taken


def weight_order(case: Case) -> Iterator[Guess]:
    for call in case.calls(*LEARNED):
        within = _orders(call) if may_be_rearranged(case, call) else ()
        options = itertools.chain(within, _of_other_layers(case, call))
        yield from rearrangements(case, "weight-order", call, options)


def _orders(call: Call) -> Iterator[Rearrangement]:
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


def _blocks(ours: Weights, names: tuple[str, ...], what: str, axis: int) -> Iterator[Rearrangement]:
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


def _by_head(ours: Weights) -> Iterator[Rearrangement]:
    count, width = ours["weight"].shape[:2]
    for heads in (n for n in range(2, 65) if count == 3 * width and width % n == 0):
        index = np.arange(count).reshape(3, heads, -1).swapaxes(0, 1).ravel()
        for order in (index, np.argsort(index)):
            wrong = f"Q, K and V interleaved differently among {heads} heads"
            yield "interleaved by head", wrong, {role: w[order] for role, w in ours.items()}


def _of_other_layers(case: Case, call: Call) -> Iterator[Rearrangement]:
    def shapes(each: Call) -> dict[str, tuple[int, ...]]:
        return {role: w.shape for role, w in each.op.weights.items() if role != "bias"}

    place = case.trace.position
    others = [c for c in case.trace.of_kind(call.op.kind) if shapes(c) == shapes(call)]
    # Weights that several layers hold, as new norms do, came from no layer in particular.
    holders = Counter(each.fingerprint for each in others if "#" not in each.layer)
    others = [each for each in others if each.name != call.name and holders[each.fingerprint] < 2]
    others.sort(key=lambda each: abs(place[each.name] - place.get(call.name, 0)))
    for other in others if their_weights(case, call) is not None else others[:_NEAREST]:
        weights, wrong = weights_of(other.op), f"the weights of '{other.layer}' here"
        yield other.layer, wrong, weights
        if "bias" in weights and "weight" in weights:
            yield other.layer, wrong, {"weight": weights["weight"]}
