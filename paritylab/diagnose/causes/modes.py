"""A layer that is in training mode on one side."""

import math
from collections.abc import Iterator

import numpy as np

from paritylab.diagnose.fitting import tidy
from paritylab.graph import Op
from paritylab.judge.case import Case, Guess
from paritylab.replay.steps import NOTHING, inserted, is_random, maker

_PASSES = "passes every value on, as in inference"


def _statistics(op: Op) -> tuple[str, str]:
    if op.settings.get("running"):
        return "inference", "normalises with its running statistics, as in inference"
    return "training", "normalises with this batch's statistics, as in training"


def _drops(rate: float) -> str:
    return f"drops values at a rate of {rate:.3g}, as in training"


def train_mode(case: Case) -> Iterator[Guess]:
    for call in case.calls("norm"):
        theirs, running = case.counterpart(call), bool(call.op.settings.get("running"))
        op = call.op.with_settings(running=not running)
        if theirs and "mean" not in op.weights:
            op = op.with_weights(mean=theirs.weights.get("mean"), var=theirs.weights.get("var"))
        visible = theirs is not None and _statistics(theirs) == _statistics(op)
        if "mean" in op.weights and (visible or case.must_guess(call)):
            yield from case.vary("train-mode", call, op, _statistics, visible=visible)
    if random := [call for call in case.step if call.op.is_random]:
        call, calm = random[0], random[0].op.with_settings(active=False)
        clauses = _drops(call.op.settings["rate"]), _PASSES
        step = case.changed(call, calm)
        yield Guess("train-mode", call, step, ("training", "inference"), clauses, True)
    elif case.guessing:
        yield from _their_dropout(case)


def _their_dropout(case: Case) -> Iterator[Guess]:
    """Dropout shows as zeros at some rate p, with every other value divided by 1 - p."""
    if case.ours.shape != case.theirs.shape or not case.theirs.any():
        return
    is_declared = is_random(case.their_step)  # then it may well drop none of a few values
    if case.theirs.all() and not is_declared:
        return
    ours, theirs = (x.astype(np.float64) for x in (case.ours, case.theirs))
    kept, live = theirs != 0, ours != 0
    share = 1 - float(kept[live].mean()) if live.any() else 0.0
    factor = float(np.median(theirs[kept & live] / ours[kept & live])) if (kept & live).any() else 0
    if not (share or is_declared) or not factor > 1.001:
        return
    rate = tidy(1 - 1 / factor, 2 * case.link.unit)[0]
    # Whole channels may be dropped together, so there may be as few draws as there are of them.
    draws = min(int(live.sum()), len(ours) * ours.shape[case.channel_axis(case.key)])
    if not is_declared and abs(share - rate) > 4 * math.sqrt(rate * (1 - rate) / draws):
        return
    mask = Op("arithmetic", {"function": "mul"}, {"operand": kept * factor})
    idle = [call for call in case.step if call.op.kind == "dropout"]
    call = idle[-1] if idle else maker(case.trace, case.key)
    ops = call.op if idle else NOTHING, Op("dropout", {"rate": rate, "active": True})
    step = inserted(case.step, case.key, mask)
    yield Guess(
        "train-mode",
        call,
        step,
        ("inference", "training"),
        (_PASSES, _drops(rate)),
        ops=ops,
        loose=not is_declared,
    )
