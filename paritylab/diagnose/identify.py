"""Recognise, by its behaviour, a norm or an activation that is opaque or spelled out in plain ops."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from paritylab.core.arrays import Array, Shape, is_float
from paritylab.core.gaps import measure
from paritylab.diagnose.causes.activations import activation
from paritylab.diagnose.causes.norms import formulas, norm_eps
from paritylab.diagnose.causes.scales import times
from paritylab.diagnose.fitting import tidy
from paritylab.graph import Call, Op
from paritylab.judge.case import Case
from paritylab.ops.kinds import LIGHT
from paritylab.replay.steps import NOTHING, Step, starts, working

_SEEDS = 3  # of the likeliest norms, whose eps is then fitted
_MARGIN = 6  # times what a factor leaves, or a half type's budget would admit any slight change


def identified(case: Case) -> Case:
    """The case with each such run of calls replaced by the one op that reproduces its result."""
    layers: dict[str, list[Call]] = {}
    for call in case.step:
        layers.setdefault(call.layer, []).append(call)
    inline = list(itertools.takewhile(lambda call: call.op.kind in LIGHT, case.step))
    step = case.step
    for calls in [*layers.values(), inline]:
        names = {call.name for call in calls}
        if not names <= {call.name for call in step if call.op.kind in LIGHT}:
            continue
        if merged := _as_one(case, calls, [call for call in step if call.name not in names]):
            kept = (call for call in step if call.name not in names or call.name == merged.name)
            step = tuple(merged if call.name == merged.name else call for call in kept)
    return case if step is case.step else replace(case, step=step, observed=step)


def _as_one(case: Case, calls: Sequence[Call], others: Sequence[Call]) -> Call | None:
    if len(working(calls)) < 2 and not any(call.op.kind == "opaque" for call in calls):
        return None
    inputs, end = starts(calls), calls[-1]
    inner = {key for call in calls[:-1] for key in call.outputs}
    if len(inputs) != 1 or len(end.outputs) != 1 or not inner.isdisjoint(starts(others)):
        return None
    x, y = case.value(inputs[0]), case.value(end.outputs[0])
    if x.shape != y.shape or not is_float(x.dtype) or not x.ndim or np.array_equal(x, y):
        return None
    merged = replace(end, op=NOTHING, inputs=tuple(inputs))
    constants = (np.asarray(w) for call in calls for w in call.op.weights.values())
    vectors = [weight.reshape(-1) for weight in constants if weight.size > 1]
    # To ask what we do is to diagnose a case in which "their" result is our own.
    question = replace(case, their_step=(), observed=(), key=end.outputs[0], ours=x, theirs=y)
    wide = x.astype(np.float64)
    factor = tidy(float(np.vdot(wide, y.astype(np.float64)) / (np.vdot(wide, wide) or 1)), 0.0)[0]
    change, left = measure(x, y), measure(wide * factor, y)
    explains = _MARGIN * left.error < change.error or case.budget.allows(change)
    # On a single row a norm is just a factor too, so a factor is the safer explanation.
    if case.budget.allows(left) and explains and not vectors:
        return replace(merged, op=times(factor)) if factor else None
    best, least = None, change.error / 100
    added = (
        call.op.weights.get("operand")
        for call in calls
        if call.op.settings.get("function") == "add"
    )
    numbers = [
        tidy(np.asarray(w).real.item(), 0.0)[0]
        for w in added
        if w is not None and math.prod(w.shape) == 1
    ]
    eps = min((number for number in numbers if 0 < number < 1), default=None)
    for step in _candidates(question, merged, vectors, eps):
        gap = question.gap(question.replay(step))
        if gap.error < least and case.budget.times(4).allows(gap):
            best, least = step[0], 0.7 * gap.error
    return best


def _candidates(
    question: Case, call: Call, vectors: list[Array], eps: float | None
) -> Iterator[Step]:
    """`eps` is the small number that the calls are seen to add. If there is none, it is fitted."""

    def asking(op: Op) -> Case:
        step = (replace(call, op=op),)
        return replace(question, step=step)

    if not vectors:
        linear = asking(Op("activation", {"function": "linear"}))
        yield from (guess.step for guess in activation(linear) if len(guess.step) == 1)

    def error(op: Op) -> float:
        return question.gap(question.trial(asking(op).step)).error

    seeds = sorted(_norms(question.theirs.shape, vectors, eps or 1e-5), key=error)[:_SEEDS]
    for seed in (seed for seed in seeds if error(seed) < 0.5):
        forms = [asking(op) for op in (seed, *formulas(seed)) if error(op) < 0.5]
        # On few rows a fitted eps can imitate another formula, so the formulas come first.
        yield from (form.step for form in forms)
        yield from (guess.step for form in forms if not eps for guess in norm_eps(form))


def _norms(shape: Shape, vectors: list[Array], eps: float) -> Iterator[Op]:
    sizes = {vector.size for vector in vectors}
    if len(sizes) > 1 or len(vectors) not in (0, 1, 2, 4):
        return
    last = len(shape) - 1
    spans = [(last,), (1,), *(tuple(range(first, last + 1)) for first in range(1, last))]
    for axes in dict.fromkeys(spans if last else spans[:1]):
        if not sizes <= {math.prod(shape[axis] for axis in axes)}:
            continue
        running = len(vectors) == 4
        forms = (
            ["batch"]
            if running
            else ["layer", "rms", *["instance"] * (last > 1 and len(axes) == 1)]
        )
        for form, order in itertools.product(forms, itertools.permutations(vectors)):
            settings = {"form": form, "axes": axes, "eps": eps, "running": running}
            op = Op("norm", settings, dict(zip(("weight", "bias", "mean", "var"), order)))
            yield op
            if 0 < len(vectors) < 4:
                yield op.with_settings(weight_offset=1.0)
