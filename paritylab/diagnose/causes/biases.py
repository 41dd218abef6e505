"""A bias that is missing, extra or doubled."""

from collections.abc import Iterator

import numpy as np

from paritylab.core.arrays import Array, rows
from paritylab.diagnose.causes.stored import Weights, their_weights, weights_of
from paritylab.diagnose.fitting import EVIDENCE, widespread
from paritylab.graph import Call
from paritylab.judge.case import Case, Guess
from paritylab.ops.kinds import LINEAR
from paritylab.replay.steps import NOTHING

_ROLES = ("bias", "recurrent_bias")
_CLAUSES = {
    "present": "adds a bias",
    "none": "adds no bias",
    "once": "adds its bias once",
    "twice": "adds its bias twice",
    "both": "adds an input bias and a recurrent bias",
    "one": "adds only one of the two biases",
    "as stored": "uses its bias as stored",
    "forget + 1": "adds 1 to the forget gate's bias",
}


def _guess(
    case: Case, call: Call, biases: Weights, values: tuple[str, str], **marks: bool
) -> Guess:
    op = call.op.with_weights(**{role: biases.get(role) for role in _ROLES})
    clauses = _CLAUSES[values[0]], _CLAUSES[values[1]]
    return Guess("bias", call, case.changed(call, op), values, clauses, **marks)  # type: ignore[arg-type]


def _biases(weights: Weights) -> Weights:
    return {r: w.astype(np.float64) for r, w in weights.items() if r in _ROLES and w.any()}


def _total(biases: Weights) -> Array:
    return np.asarray(sum(biases.values()), np.float32)


def _mistakes(call: Call, ours: Weights) -> Iterator[tuple[Weights, tuple[str, str]]]:
    yield {}, ("present", "none")
    yield {role: 2 * bias for role, bias in ours.items()}, ("once", "twice")
    yield {role: bias / 2 for role, bias in ours.items()}, ("twice", "once")
    for role, bias in ours.items() if len(ours) > 1 else ():
        yield {role: bias}, ("both", "one")
        yield {**ours, role: 2 * bias}, ("once", "twice")
    if call.op.settings.get("cell") == "lstm" and "bias" in ours:
        forget = np.repeat([0, 1, 0, 0], ours["bias"].shape[-1] // 4)
        yield {**ours, "bias": ours["bias"] + forget}, ("as stored", "forget + 1")
        yield {**ours, "bias": ours["bias"] - forget}, ("forget + 1", "as stored")


def bias(case: Case) -> Iterator[Guess]:
    for call in case.calls(*LINEAR, "norm", "rnn"):
        ours, declared = _biases(weights_of(call.op)), their_weights(case, call)
        theirs = _biases(declared or {})
        if (
            declared
            and not case.value(call.inputs[0]).any()
            and _other_matrix(case, call, declared)
        ):
            continue  # on zeros, other weights show only in their bias
        for biases, values in _mistakes(call, ours) if ours else ():
            visible = declared is not None and case.alike(_total(biases), _total(theirs))
            if visible or (case.guessing and (declared is None or len(case.their_step) > 1)):
                yield _guess(case, call, biases, values, visible=visible)
        if theirs and not ours:
            yield _guess(case, call, theirs, ("none", "present"), visible=True)
        elif theirs and len(ours) < sum(role in call.op.weights for role in _ROLES):
            yield _guess(case, call, theirs, ("one", "both"), visible=True)
        elif not ours and declared is None and case.guessing and call.outputs[0] == case.key:
            yield from _fitted(case, call)
    yield from _added_apart(case)


def _other_matrix(case: Case, call: Call, theirs: Weights) -> bool:
    ours = weights_of(call.op)
    return "weight" in ours.keys() & theirs.keys() and not case.alike(
        ours["weight"], theirs["weight"]
    )


def _fitted(case: Case, call: Call) -> Iterator[Guess]:
    lack = case.residual(case.ours)
    if lack is None or call.op.kind == "rnn":
        return
    axes = call.op.settings.get("axes") or [case.channel_axis(case.key)]
    by_channel = rows(lack, axes)
    offsets = by_channel.mean(1)
    enough = by_channel.shape[1] >= EVIDENCE // 2
    if enough and widespread(offsets, case.budget.error * case.distance.peak / 4):
        yield _guess(case, call, {"bias": offsets}, ("none", "present"), loose=True)


def _added_apart(case: Case) -> Iterator[Guess]:
    """A bias that is added by a call of its own, straight after the layer."""
    for call in case.calls("arithmetic"):
        operand, layer = call.op.weights.get("operand"), case.trace.producer[call.inputs[0]]
        if operand is None or call.op.settings["function"] != "add":
            continue
        vector = np.asarray(operand, np.float64).squeeze()
        if layer.op.kind in LINEAR and vector.ndim == 1 and widespread(vector, 0.0):
            own = _biases(weights_of(layer.op)).get("bias")
            twice = own is not None and case.alike(own, vector)
            values = ("twice", "once") if twice else ("present", "none")
            clauses = _CLAUSES[values[0]], _CLAUSES[values[1]]
            ops = call.op, NOTHING
            yield Guess("bias", layer, case.changed(call, NOTHING), values, clauses, True, ops)
