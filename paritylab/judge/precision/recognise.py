"""Decide whether arithmetic that is coarser than the tensors' type says explains a difference."""

from dataclasses import dataclass, replace

import numpy as np

from paritylab.budgets.budget import Budget
from paritylab.core.arrays import Array, rounded_to
from paritylab.graph import Call
from paritylab.judge.case import Case
from paritylab.judge.precision.arithmetic import HALVES, has_many_weights
from paritylab.judge.precision.halves import in_their_half
from paritylab.judge.precision.imitation import ImitatedCase, imitated, is_noise_sized
from paritylab.judge.precision.tables import rounded_table
from paritylab.replay.steps import Step


@dataclass(frozen=True)
class Precision:
    ours: str
    theirs: str
    error: float  # what is left once it is imitated
    calls: tuple[Call, ...] = ()  # ours, that either side ran coarsely


def coarser_arithmetic(case: Case, step: Step | None = None) -> Precision | None:
    """The arithmetic that explains the case; or, with a changed `step`, what is left of it."""
    changed, step = step is not None, step or case.step
    if type(case) is not Case or not (changed or is_noise_sized(case.distance.error)):
        return None  # the other kinds of case imitate an arithmetic already
    if not changed and (table := rounded_table(case)):
        return Precision(f"a {table[0]} table", f"a {table[1]} table", table[2])
    plain = case.replay(step) if case.link.unit else None  # no precision excuses other ids
    if plain is None:
        return None
    budget = case.budget_for(step, plain)
    theirs = _explain(replace(case, step=step), plain, budget)
    if changed:
        return theirs
    if theirs is None:
        return _our_weights_were_rounded(case)
    ours = _explain(replace(case, theirs=case.ours), plain, budget)
    if ours is None or not (ours.calls or theirs.calls):
        return None
    error = max(ours.error, theirs.error)
    return Precision(ours.theirs, theirs.theirs, error, theirs.calls or ours.calls)


def beside_noise(case: Case) -> Case:
    """The case in their arithmetic, if its noise shows beside the fault; otherwise as it is."""
    if rounded := in_their_half(case):
        return rounded
    plain = case.replay(case.step) if is_noise_sized(case.distance.error) else None
    if plain is None or case.budget.allows(case.gap(plain)):
        return case
    return imitated(case, plain, case.budget_for(case.step, plain)) or case


def _explain(case: Case, plain: Array, budget: Budget) -> Precision | None:
    """How `case.theirs` was computed, given the `plain` result of exact arithmetic."""
    stated, gap = _stated_type(case), case.gap(plain)
    if budget.allows(gap):
        return Precision(stated, stated, gap.error)
    best: ImitatedCase | None = imitated(case, plain, budget)
    # An error that the imitation does not lessen is no better explained than before.
    if best and best.budget.allows(best.distance) and best.distance.error < 1.1 * gap.error:
        calls = tuple(call for call in case.step if call.name in best.coarse)
        return Precision(stated, best.arithmetic.name, best.distance.error, calls)
    return None


def _stated_type(case: Case) -> str:
    return case.trace.values[case.link.key].dtype


def _our_weights_were_rounded(case: Case) -> Precision | None:
    """Rounding cannot be undone, but their side may show the weights as they were."""
    ours, theirs = (
        [c for c in step if c.op.weights and has_many_weights(c)]
        for step in (case.step, case.their_step)
    )
    if not ours or [c.op.weights.keys() for c in ours] != [c.op.weights.keys() for c in theirs]:
        return None
    pairs = [
        (np.asarray(weight), np.asarray(other.op.weights[role]))
        for call, other in zip(ours, theirs)
        for role, weight in call.op.weights.items()
    ]
    differing = [(mine, other) for mine, other in pairs if not np.array_equal(mine, other)]
    for dtype in HALVES if differing else ():
        if not all(np.array_equal(mine, rounded_to(other, dtype)) for mine, other in differing):
            continue
        wide = {call.name: other.op.weights for call, other in zip(ours, theirs)}
        step = tuple(
            replace(call, op=call.op.with_weights(**wide[call.name])) if call.name in wide else call
            for call in case.step
        )
        result = case.replay(step)
        if result is not None and case.budget_for(step, result).allows(gap := case.gap(result)):
            return Precision(f"{dtype} weights", _stated_type(case), gap.error, tuple(ours))
    return None
