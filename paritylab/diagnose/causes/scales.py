"""One constant factor on a whole tensor."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from paritylab.core.arrays import is_float
from paritylab.core.errors import number
from paritylab.diagnose.fitting import fit, tidy
from paritylab.graph import Call, Op
from paritylab.judge.case import Case, Guess
from paritylab.ops.kinds import LEARNED
from paritylab.replay.steps import Step, inserted, maker, starts

_LEAST = 1e-12  # a smaller factor only stands for zeros


def times(factor: float) -> Op:
    return Op("arithmetic", {"function": "mul"}, {"operand": np.array(factor)})


def factor_of(op: Op) -> float | None:
    """What an op multiplies by, if that is all it does."""
    operand, function = op.weights.get("operand"), op.settings.get("function")
    if op.kind != "arithmetic" or operand is None or math.prod(operand.shape) != 1:
        return None
    if np.iscomplexobj(np.asarray(operand)) or not np.isfinite(np.asarray(operand, np.float64)):
        return None
    value = float(np.asarray(operand).item())
    divides = function == "div" and not op.settings.get("reverse") and value
    return (
        tidy(value if function == "mul" else 1 / value, 0.0)[0]
        if function == "mul" or divides
        else None
    )


def _scaled(call: Call, step: Step, ours: float, theirs: float, **marks: bool) -> Guess:
    first, second = (
        f"multiplies by {number(f)}" if f != 1 else "applies no factor" for f in (ours, theirs)
    )
    fixes = (
        f"Multiply B's result here by {number(a / b)}." for a, b in ((theirs, ours), (ours, theirs))
    )
    cause = "preprocessing" if call.op.kind == "input" else "scale"
    return Guess(
        cause, call, step, (ours, theirs), (first, second), ops=(times(ours), times(theirs)),
        fix=(next(fixes), next(fixes)), **marks,
    )  # fmt: skip


def scale(case: Case) -> Iterator[Guess]:
    ours = [(call, f) for call in case.calls("arithmetic") if (f := factor_of(call.op))]
    theirs = [f for call in case.their_step if (f := factor_of(call.op))]
    for call, factor in ours:
        for other in theirs if len(theirs) >= len(ours) else [1.0] * case.shown:
            if other != factor:
                step = _as_factor(case, call, other)
                yield _scaled(_blamed(case, call), step, factor, other, visible=True)
    if not case.guessing:
        return
    for call, factor in ours:
        for value, loose in fit(case, partial(_as_factor, case, call), factor, 2 * factor):
            if abs(value) > _LEAST:
                step = _as_factor(case, call, value)
                yield _scaled(_blamed(case, call), step, factor, value, loose=loose)
    inner = (call.outputs[0] for call in case.calls(*LEARNED))
    unseen = [] if case.shown else [*starts(case.step)[:2], *inner]
    for key in dict.fromkeys([case.key, *unseen]):
        build = partial(_with_factor, case, key)
        for value, loose in fit(case, build, 1.0, 1.1) if is_float(case.value(key).dtype) else ():
            if abs(value) > _LEAST:
                yield _scaled(maker(case.trace, key), build(value), 1.0, value, loose=loose)


def _blamed(case: Case, factor: Call) -> Call:
    """A factor on the model's input prepares that input."""
    source = maker(case.trace, factor.inputs[0])
    return source if source.op.kind == "input" else factor


def _as_factor(case: Case, call: Call, factor: float) -> Step:
    return case.changed(call, times(factor))


def _with_factor(case: Case, key: str, factor: float) -> Step:
    return inserted(case.step, key, times(factor))
