"""Try each cause's guesses, and keep only what reproduces their output."""

import math
from collections import Counter
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from paritylab.core.arrays import Array
from paritylab.core.gaps import measure
from paritylab.diagnose.causes import CAUSES, LAST_RESORTS, SUBTLE, Cause
from paritylab.diagnose.cropping import cropped_for, rules_out
from paritylab.graph import Call
from paritylab.judge.case import Case, Guess
from paritylab.judge.precision import coarser_arithmetic
from paritylab.replay.steps import changed

_NEAR = 1e3  # a guess this many cheap budgets away may still be within the full budget
_FINE, _COARSE = 1e-5, 0.03  # between these, what is left may be TF32's doing, or the like
_GROSS = 30
_MOST_DECLARED = 3  # mistakes in one step whose settings can be read
_DECISIVE = 1e3  # no rival is sought for a guess that explains this much more than it leaves
_BETTER = 0.7  # a later cause must leave less than this of what an earlier one does
_LIKELIEST = 8  # a cause's first guesses for each call, which are tried whatever they cost
_CAUSE_EFFORT = 2e8  # for the rest of them
_PAIR_EFFORT = 6e8  # a case that has cost this much is not searched further for two mistakes
_FIRST_GUESSES = 5
_HELPS = 0.95  # the most that a first guess may leave, to be worth that much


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
    attempts: tuple[Callable[[Case], Proof | None], ...] = (
        partial(_declared, causes=CAUSES),
        _repeated,
        partial(_guessed, causes=CAUSES, familiar=familiar),
        partial(_declared, causes=(*CAUSES, *LAST_RESORTS)),
        partial(_guessed, causes=LAST_RESORTS, familiar=familiar),
        partial(_two, familiar=familiar),
    )
    fallback = None
    for attempt in attempts:
        for proof in filter(None, map(attempt, views)):
            if fallback and _BETTER * proof.error > fallback.error + proof.case.link.unit / 8:
                continue
            if not any(guess.loose for guess in proof.guesses):
                return proof
            fallback = fallback or proof
        # Many numbers that were solved for give way to any other explanation; one does not.
        if fallback and fallback.guesses[0].cause not in ("weights-differ", "preprocessing"):
            break
    return fallback


def prove_at_once(case: Case, familiar: Container[tuple[Any, ...]]) -> Proof | None:
    """A gross difference in one layer, whose cause can be read or has been met before."""
    if len(case.step) != 1 or case.link.gap.error < _GROSS * case.budget.error:
        return None
    for guess in _guesses(replace(case, guessing=bool(familiar)), SUBTLE):
        if guess.visible or signature(case, guess) in familiar:
            gap = case.gap(case.replay(guess.step))
            if case.budget.allows(gap) and _GROSS * gap.error < case.unexplained.error:
                return Proof(case, (guess,), gap.error)
    return None


def prove_one(case: Case, familiar: Container[tuple[Any, ...]] = ()) -> Proof | None:
    """A single mistake with plain values, for when there may be no mistake at all."""
    proof = _guessed(case, SUBTLE, familiar)
    return None if not proof or proof.guesses[0].loose else proof


def prove_single(views: Sequence[Case], familiar: Container[tuple[Any, ...]]) -> Proof | None:
    """A single mistake with plain values, of any cause but the last resorts."""
    proofs = (_guessed(view, CAUSES, familiar) for view in views)
    return next((proof for proof in proofs if proof and not proof.guesses[0].loose), None)


def _guesses(case: Case, causes: Sequence[Cause]) -> Iterator[Guess]:
    for cause in causes:
        began, counts = case.effort.spent, Counter[str]()
        for guess in case.remembered.get(cause) or cause(case):
            counts[guess.call.name] += 1
            is_due = (
                counts[guess.call.name] <= _LIKELIEST or case.effort.spent - began < _CAUSE_EFFORT
            )
            if (guess.visible or (case.guessing and is_due)) and guess.values[0] != guess.values[1]:
                yield guess


def _left(case: Case, guess: Guess, trial: Array | None) -> float | None:
    """The error that a guess leaves, if that is only rounding and far less than it explains."""
    if case.is_blank and not guess.visible:
        return None
    is_solved = guess.loose and guess.cause == "weights-differ"  # so it could fit much else
    margin = 2 if guess.visible else 30 if is_solved else 6
    gap, before = case.gap(trial), case.distance
    near = _NEAR * case.budget.error
    # The trial's own rounding may be as large as what is to be explained.
    if gap.error > max(min(max(near, _COARSE), 0.9 * before.error), 2 * case.budget.error):
        return None
    result = case.replay(guess.step)
    gap, before = case.gap(result), case.unexplained
    explains = margin * gap.error < before.error or margin * gap.spike < before.spike / 4
    if result is None:
        return None
    if explains and case.budget.allows(gap):
        return gap.error
    if explains and gap.error < near and case.budget_for(guess.step, result).allows(gap):
        return gap.error
    may_be_noise = gap.error > _FINE and (explains or gap.error < before.error / 2)
    precision = coarser_arithmetic(case, guess.step) if may_be_noise else None
    is_noise = precision and precision.calls and margin * precision.error < before.error
    return precision.error if precision and is_noise else None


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
                if (left := _left(state, guess, result)) is not None:
                    return Proof(case, chain, left)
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
        if rules_out(case, guess.step):
            continue
        if (left := _left(case, guess, case.trial(guess.step))) is None:
            continue
        if best:
            plainer = best[0].loose and not guess.loose and _BETTER * left < best[1]
            if not plainer and left >= _BETTER * best[1] - case.link.unit / 8:
                continue
        best = guess, left
        decisive = _DECISIVE * left < case.distance.error and not guess.loose
        if decisive or signature(case, guess) in familiar:
            break
    return Proof(case, (best[0],), best[1]) if best else None


def _repeated(case: Case) -> Proof | None:
    """One wrong setting in several like layers of a long step, as a wrong default gives."""
    kinds = Counter(call.op.kind for call in case.calls("norm", "activation"))
    if max(kinds.values(), default=0) < 2:
        return None
    case.remembered.update({cause: list(cause(case)) for cause in SUBTLE})
    tried = set()
    for guess in _guesses(case, SUBTLE):
        others = [
            c for c in case.calls(guess.call.op.kind) if c.op.settings == guess.call.op.settings
        ]
        is_new = signature(case, guess) not in tried and len(guess.step) == len(case.step)
        if len(others) < 2 or guess.loose or not is_new:
            continue
        tried.add(signature(case, guess))
        whole = _in_each(case, guess, others)
        if rules_out(case, whole.step) or _left(case, whole, case.trial(whole.step)) is None:
            continue
        for call in list(others):  # name only the layers in which the mistake shows
            fewer = _in_each(case, guess, [each for each in others if each is not call])
            if _left(case, fewer, case.trial(fewer.step)) is not None:
                whole, others = fewer, [each for each in others if each is not call]
        if len(others) > 1:
            guesses = tuple(replace(whole, call=call) for call in others)
            return Proof(case, guesses, case.gap(case.replay(whole.step)).error)
    return None


def _in_each(case: Case, guess: Guess, calls: Sequence[Call]) -> Guess:
    wrong = next(call.op for call in guess.step if call.name == guess.call.name)
    step = case.step
    for call in calls:
        step = changed(step, call, replace(wrong, weights=call.op.weights))
    return replace(guess, step=step)


def _two(case: Case, familiar: Container[tuple[Any, ...]]) -> Proof | None:
    """Take up each of the most promising guesses, and explain what it leaves."""
    if case.effort.spent > _PAIR_EFFORT:
        return None
    promising: dict[tuple[str, str], tuple[float, Guess]] = {}
    for guess in _guesses(case, CAUSES):
        judge = cropped_for(case, guess.step) or case
        share = judge.gap(judge.trial(guess.step)).error / min(judge.distance.error or 1, 2)
        rank = 0.0 if guess.visible else share
        slot = guess.cause, guess.call.name
        if rank < promising.get(slot, (math.inf,))[0] and not guess.loose:
            promising[slot] = rank, guess
    for rank, first in sorted(promising.values(), key=lambda entry: entry[0])[:_FIRST_GUESSES]:
        patience = 2 * _PAIR_EFFORT if rank < _HELPS else _PAIR_EFFORT / 6
        if case.effort.spent > patience and not first.visible:
            break
        result = case.trial(first.step)
        # One that changes nothing would only lend the second guess its share of the budget.
        if result is None or case.budget.allows(measure(result, case.ours)):
            continue
        proof = _guessed(case.after(first, result), CAUSES, familiar)
        if not proof or (second := proof.guesses[0]).cause == first.cause:
            continue
        # Fitted numbers could make up for a wrong first guess; a bias alone cannot.
        trusted = first.visible or not second.loose or second.cause == "bias"
        if trusted and 6 * proof.error < case.distance.error:
            return Proof(case, (first, second), proof.error)
    return None
