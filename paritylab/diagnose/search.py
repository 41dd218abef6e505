"""Try each cause's guesses, and keep only what reproduces their output."""

import math
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from paritylab.arrays import Array
from paritylab.diagnose.case import Case, Guess
from paritylab.diagnose.causes import CAUSES, LAST_RESORTS, Cause
from paritylab.judge.measure import Gap

_NEAR = 1e3  # a guess this many cheap budgets away may still be within the full budget
_MOST_DECLARED = 3  # mistakes in one step whose settings can be read
_DECISIVE = 1e3  # no rival is sought for a guess that explains this much more than it leaves
_BETTER = 0.7  # a later cause must leave less than this of what an earlier one does
_PAIR_WORK = 200_000  # elements times first guesses, when two mistakes have to be guessed


@dataclass(frozen=True)
class Proof:
    case: Case  # the view in which it was found
    guesses: tuple[Guess, ...]  # applied together
    error: float


def signature(case: Case, guess: Guess) -> tuple[Any, ...]:
    """What identical mistakes in different layers share."""
    return guess.cause, repr(guess.values), case.isolation.plan.ours_is_a


def prove(views: Sequence[Case], familiar: Container[tuple[Any, ...]] = ()) -> Proof | None:
    """The best explanation in any view of one case. `familiar` mistakes were found before."""
    attempts = (
        (lambda case: _declared(case, CAUSES)),
        (lambda case: _guessed(case, CAUSES, familiar)),
        (lambda case: _declared(case, (*CAUSES, *LAST_RESORTS))),
        (lambda case: _two(case, familiar)),
        (lambda case: _guessed(case, LAST_RESORTS, familiar)),
    )
    for attempt in attempts:
        best = None
        for case in views:
            proof = attempt(case)  # type: ignore[no-untyped-call]
            if proof and not any(guess.loose for guess in proof.guesses):
                return proof
            best = best or proof
        if best:
            return best
    return None


def _guesses(case: Case, causes: Sequence[Cause]) -> Iterator[Guess]:
    for cause in causes:
        yield from (guess for guess in cause(case) if case.guessing or guess.visible)


def _left(case: Case, guess: Guess, trial: Array | None) -> Gap | None:
    """The error that a guess leaves, if that is only rounding and far less than it explains."""
    margin = 2 if guess.visible else 6
    gap, before = case.gap(trial), case.distance
    # The trial's own rounding may be as large as what is to be explained.
    if gap.error > max(min(_NEAR * case.budget.error, before.error), 2 * case.budget.error):
        return None
    result = case.replay(guess.step)
    gap = case.gap(result)
    explains = margin * gap.error < before.error or margin * gap.spike < before.spike / 4
    if result is None or not explains:
        return None
    fits = case.budget.allows(gap) or case.budget_for(guess.step, result).allows(gap)
    return gap if fits else None


def _declared(case: Case, causes: Sequence[Cause]) -> Proof | None:
    """The fewest differences between the two sides' settings that explain everything."""
    level: list[tuple[Case, tuple[Guess, ...]]] = [(replace(case, guessing=False), ())]
    tried: set[frozenset[tuple[str, str]]] = set()
    for _ in range(_MOST_DECLARED):
        deeper = []
        for state, taken in level:
            for guess in _guesses(state, causes):
                chain = (*taken, guess)
                names = frozenset((each.cause, each.call.name) for each in chain)
                if len(names) < len(chain) or names in tried:
                    continue
                result = state.trial(guess.step)
                if left := _left(state, guess, result):
                    return Proof(case, chain, left.error)
                if result is not None:
                    deeper.append((names, state.after(guess, result), chain))
        tried.update(names for names, _, _ in deeper)
        level = list({names: (state, chain) for names, state, chain in deeper}.values())[:8]
    return None


def _guessed(
    case: Case, causes: Sequence[Cause], familiar: Container[tuple[Any, ...]]
) -> Proof | None:
    """The first guess that is proven, unless a later one is plainly better."""
    best: tuple[Guess, float] | None = None
    for guess in _guesses(case, causes):
        if not (left := _left(case, guess, case.trial(guess.step))):
            continue
        if best:
            plainer = best[0].loose and not guess.loose and _BETTER * left.error < best[1]
            if not plainer and left.error >= _BETTER * best[1] - case.link.unit / 8:
                continue
        best = guess, left.error
        decisive = _DECISIVE * left.error < case.distance.error and not guess.loose
        if decisive or signature(case, guess) in familiar:
            break
    return Proof(case, (best[0],), best[1]) if best else None


def _two(case: Case, familiar: Container[tuple[Any, ...]]) -> Proof | None:
    """Take up each of the most promising guesses, and explain what it leaves."""
    promising: dict[tuple[str, str], tuple[float, Guess, Array]] = {}
    for guess in _guesses(case, CAUSES):
        result = case.trial(guess.step)
        error = case.gap(result).error
        rank = 0.0 if guess.visible else error
        slot = guess.cause, guess.call.name
        is_best = rank < promising.get(slot, (math.inf,))[0]
        if result is not None and is_best and not guess.loose:
            promising[slot] = rank, guess, result
    count = min(max(_PAIR_WORK // max(case.theirs.size, 1), 1), 5)
    for _, first, result in sorted(promising.values(), key=lambda entry: entry[0])[:count]:
        proof = _guessed(case.after(first, result), CAUSES, familiar)
        # Only the second is known to be needed, until it is seen to leave little of the whole.
        if (
            proof
            and proof.guesses[0].cause != first.cause
            and 6 * proof.error < case.distance.error
        ):
            return Proof(case, (first, *proof.guesses), proof.error)
    return None
