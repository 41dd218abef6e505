"""Try each cause's guesses, and keep only what reproduces their output."""

from dataclasses import dataclass

from paritylab.diagnose.case import Case, Guess
from paritylab.diagnose.causes import CAUSES

_NEAR = 1e3  # a guess this many cheap budgets away may still be within the full budget


@dataclass(frozen=True)
class Proof:
    guesses: tuple[Guess, ...]  # applied together
    error: float


def prove(case: Case) -> Proof | None:
    for cause in CAUSES:
        for guess in cause(case):
            result = case.replay(guess.step)
            gap = case.gap(result)
            if result is None or gap.error > _NEAR * case.budget.error:
                continue
            if case.budget.allows(gap) or case.budget_for(guess.step, result).allows(gap):
                return Proof((guess,), gap.error)
    return None
