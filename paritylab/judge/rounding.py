"""Whether rounding explains a step that exceeded its cheap budget, once cancellation counts."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from paritylab.budgets.budget import HALF, SINGLE, Budget, underflow
from paritylab.core.arrays import Array
from paritylab.isolate.links import Link
from paritylab.judge.cancelling import formula_noise, kernel_noise
from paritylab.judge.case import Case
from paritylab.judge.exact import ExactSpan
from paritylab.judge.reframe import mirrored
from paritylab.judge.summing import is_one_pass_variance
from paritylab.ops import evaluate
from paritylab.ops.kinds import GENERIC, LEARNED
from paritylab.replay.steps import can_shake, starts, working

_MOST_NOISE = 4  # times the typical error, in any one element
_WIDEST = 1e-3  # in float32, a jittered budget past this proves nothing


def full_budget(case: Case) -> Budget:
    """What rounding can explain: by jitter or, where both sides can be read, by float64."""
    link, budget = case.link, _jittered_budget(case)
    if budget.allows(link.gap) and not _is_doubtful(link, budget):
        return budget
    span = ExactSpan.of(case.isolation, link)
    if span and span.is_rounding():
        return replace(link.budget.widened(link.gap), exact=True)
    if span and span.differs():
        return link.budget if _is_doubtful(link, budget) else budget
    if not budget.allows(link.gap) and link.unit < HALF:
        budget = _with_their_jitter(case, budget)
    if not _is_doubtful(link, budget):
        return budget
    return replace(budget, doubtful=budget.allows(link.gap))


def _is_doubtful(link: Link, budget: Budget) -> bool:
    return link.unit < HALF and budget.error > _WIDEST and link.isolated


def _with_their_jitter(case: Case, budget: Budget) -> Budget:
    """The terms that cancel may be on their side only."""
    view = mirrored(replace(case, budget=budget)) if case.link.gap.error < 0.5 else None
    result = view.replay(view.step) if view and len(working(view.step)) > 1 else None
    return budget if not view or result is None else view.budget_for(view.step, result)


def _jittered_budget(case: Case) -> Budget:
    if any(_is_within(case, typical) for typical in _noises(case) if typical is not None):
        return case.budget.widened(case.link.gap)
    if smallest := underflow(case.link.unit):
        case = replace(case, budget=case.budget.near_zero(smallest, case.ours, case.theirs))
    # Jitter cannot be told from an error as large as the values themselves.
    result = case.replay(case.step) if case.link.gap.error < 0.5 and can_shake(case.step) else None
    if result is None:
        return case.budget
    budget = case.budget_for(case.step, result)
    if budget.allows(case.link.gap):
        return budget
    if _has_one_pass_norm(case, result, budget):
        return budget.widened(case.link.gap)
    return budget


def _noises(case: Case) -> Iterator[Array | None]:
    """Each element's typical error, by each explanation of an activation that cancels."""
    ours, theirs, inputs = working(case.step), working(case.their_step), starts(case.step)

    def is_elementwise(key: str) -> bool:
        return case.shape(key) == case.ours.shape == case.theirs.shape

    # Either side may be the one that names the activation, and the other spell it out.
    ends = [(call.op, call.inputs[0]) for call in ours[-1:] if call.op.kind == "activation"]
    if len(theirs) == 1 and theirs[0].op.kind == "activation":
        ends += [(theirs[0].op, key) for key in inputs[:1]]
    for op, key in ends:
        if is_elementwise(key):
            yield kernel_noise(op, [case.value(key)], case.link.unit)
    if len(inputs) == 1 and all(c.op.kind not in LEARNED for c in ours) and is_elementwise(*inputs):
        for step, result in ((ours, case.ours), (theirs, case.theirs)):
            if len(step) > 1 or any(call.op.kind in GENERIC for call in step):
                yield formula_noise(case.value(*inputs), result, case.link.unit)


def _is_within(case: Case, typical: Array) -> bool:
    mine, other = (each.astype(np.float64) for each in (case.ours, case.theirs))
    allowed = _MOST_NOISE * typical + case.budget.spike * np.abs(mine)
    return bool((np.abs(other - mine) <= allowed).all())


def _has_one_pass_norm(case: Case, result: Array, budget: Budget) -> bool:
    """Fused kernels, such as Candle's, take the variance so, and nothing recorded says it."""
    norm = case.step[-1]
    is_single_norm = norm.op.kind == "norm" and case.link.unit == SINGLE
    if not is_single_norm or (error := case.residual(result)) is None:
        return False
    unshifted = replace(norm.op, weights={r: w for r, w in norm.op.weights.items() if r != "bias"})
    x = case.value(norm.inputs[0])
    scaled = evaluate(unshifted, [x], np.float64)[0]
    return is_one_pass_variance(norm.op, x, scaled, error, budget)
