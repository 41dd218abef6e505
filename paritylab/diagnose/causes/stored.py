"""Read their weights in our terms."""

import math

import numpy as np

from paritylab.arrays import Array
from paritylab.diagnose.case import Case
from paritylab.diagnose.steps import PRODUCTS
from paritylab.graph import Call, Op
from paritylab.ops import computable

Weights = dict[str, Array]


def weights_of(op: Op) -> Weights:
    return {role: np.asarray(weight) for role, weight in op.weights.items() if role != "mask"}


def their_weights(case: Case, call: Call) -> Weights | None:
    """None if they cannot be read, or are not comparable since one side folds a norm into them."""
    if call.op.kind in PRODUCTS and is_folded(case):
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
