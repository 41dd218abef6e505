"""Whether rounding explains a step that exceeded its cheap budget, once cancellation counts."""

from dataclasses import replace

import numpy as np

from paritylab.diagnose.case import Case
from paritylab.diagnose.reframe import mirrored
from paritylab.diagnose.steps import PRODUCTS, starts, working
from paritylab.graph import Op
from paritylab.judge.budget import Budget
from paritylab.judge.cancelling import kernel_noise

_MOST_NOISE = 4  # times the typical error, in any one element


def full_budget(case: Case) -> Budget:
    if _is_kernel_noise(case):
        return case.budget.widened(case.link.gap)
    # Jitter cannot be told from an error as large as the values themselves.
    result = case.replay(case.step) if case.link.gap.error < 0.5 and case.replayable else None
    if result is None:
        return case.budget
    budget = case.budget_for(case.step, result)
    return budget if budget.allows(case.link.gap) else _unfolded_budget(case, budget)


def _is_kernel_noise(case: Case) -> bool:
    """Either side may be the one that names the activation, and the other spell it out."""
    ours, theirs = working(case.step), working(case.their_step)
    ends = [(call.op, call.inputs[0]) for call in ours[-1:] if call.op.kind == "activation"]
    if len(theirs) == 1 and theirs[0].op.kind == "activation":
        ends += [(theirs[0].op, key) for key in starts(case.step)[:1]]
    for op, key in ends:
        x = case.value(key)
        if not x.shape == case.ours.shape == case.theirs.shape:
            continue
        if (typical := kernel_noise(op, x, case.link.unit)) is not None:
            mine, other = (each.astype(np.float64) for each in (case.ours, case.theirs))
            allowed = _MOST_NOISE * typical + case.budget.spike * np.abs(mine)
            if (np.abs(other - mine) <= allowed).all():
                return True
    return False


def _unfolded_budget(case: Case, budget: Budget) -> Budget:
    """If they keep apart what we fold into one layer, only they round the terms that cancel."""
    ours, theirs = working(case.step), working(case.their_step)
    if len(theirs) <= len(ours) or not all(_is_affine(call.op) for call in theirs):
        return budget
    view = mirrored(replace(case, budget=budget))
    result = view.replay(view.step) if view else None
    return view.budget_for(view.step, result) if view and result is not None else budget


def _is_affine(op: Op) -> bool:
    return op.scales_or_shifts or op.kind in PRODUCTS or bool(op.settings.get("running"))
