"""Choose between what the splice reads and what the catalogue guesses.

The splice says which lines differ. A catalogued cause is the better name for them if it fits with
plain values; one that needs fitted numbers gives way to code that can be read.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from paritylab.diagnose.explanations import Explanation, Familiar, from_catalogue, unknown
from paritylab.diagnose.splice.cases import Splicer, finding, narrowed_to
from paritylab.diagnose.splice.differences import Difference
from paritylab.diagnose.splice.names import OF_MODULES
from paritylab.judge.case import Case
from paritylab.ops.kinds import LEARNED
from paritylab.replay.steps import working
from paritylab.report.findings import Finding

_LONGEST_STEP = 24  # calls that compute; in more, the catalogue sees only what the splice left
_MOST_PARTS = 4


def found_by_splice(fault: Finding) -> tuple[Any, ...]:
    """What one mistake in shared code has in common in every layer that runs it."""
    return fault.cause, repr(fault.code), repr(fault.a), repr(fault.b)


def explain(case: Case, familiar: Familiar, splicer: Splicer) -> list[Explanation]:
    """In our order. There are several if the step holds several mistakes."""
    found = splicer.differences(case)
    if found and all(_is_settled(case, each, familiar) for each in found):
        return [_read(case, each, len(found) > 1) for each in found]
    longest = max(len(working(case.step)), len(working(case.their_step)))
    if longest > _LONGEST_STEP and _is_narrowed(found):
        return _apart(case, found, familiar)
    first, *rest = from_catalogue(case, familiar)
    if _blames_too_much(case, [first, *rest], found):
        return _apart(case, found, familiar)
    if not rest:
        return _improved(first, found, familiar)
    parts = first, *rest
    return [e for each in parts for e in _improved(each, splicer.differences(each.case), familiar)]


def _is_narrowed(found: Sequence[Difference]) -> bool:
    return bool(found) and all(each.is_short and each.piece.left is not None for each in found)


def _blames_too_much(
    case: Case, guessed: Sequence[Explanation], found: Sequence[Difference]
) -> bool:
    """Several causes may only undo each other, where fewer splices leave nothing but rounding."""
    causes = [cause for each in guessed for cause in (each.finding.cause, *each.finding.also)]
    most = min(len(set(causes)), sum(len(each.piece.splices) for each in found))
    if len(causes) <= most or not _is_narrowed(found):
        return False
    return all(each.is_proven and (each.piece.left or 0) <= case.budget.error for each in found)


def _is_settled(case: Case, found: Difference, familiar: Familiar) -> bool:
    """Whether the catalogue has no better name for it, or had none in an earlier layer."""
    if not (found.is_short and found.is_readable):
        return False
    is_named = found.wording.cause in OF_MODULES
    was_seen = (found.wording.cause, repr(found.code), *map(repr, found.wording.values)) in familiar
    return (is_named or was_seen) and found.is_proven


def _improved(
    guessed: Explanation, found: Sequence[Difference], familiar: Familiar
) -> list[Explanation]:
    """The catalogue's answer with the splice's lines, or the splice's own if that is better."""
    case, fault = guessed.case, guessed.finding
    if not found:
        return [guessed]
    calls = [call for each in found for stretch in each.sides for call in stretch.working]
    only_layers = all(call.op.kind in LEARNED for call in calls)  # there is no code to read
    is_kept = (
        guessed.is_plain or fault.cause == "preprocessing" or (fault.confirmed and only_layers)
    )
    if _contradicts(guessed, found):
        return _apart(case, found, familiar)
    if is_kept or (fault.cause != "unknown" and not all(each.is_proven for each in found)):
        is_one = len(found) == 1 and found[0].is_short and not fault.further
        return [_with_lines(guessed, found[0]) if is_one else guessed]
    if len(found) == 1 and not found[0].is_proven and found[0].piece.left is None:
        return [replace(guessed, finding=replace(fault, code=found[0].code))]
    return _apart(case, found, familiar)


def _contradicts(guessed: Explanation, found: Sequence[Difference]) -> bool:
    """Whether a factor or an offset was fitted, where both sides are seen to run the same ops."""
    guesses = guessed.proof.guesses if guessed.proof else ()
    is_fitted = any(guess.cause in ("bias", "scale") and not guess.visible for guess in guesses)
    return is_fitted and all(not any(each.wording.own) and each.is_proven for each in found)


def _with_lines(guessed: Explanation, found: Difference) -> Explanation:
    fault = guessed.finding
    code = {side: found.code[side] or lines for side, lines in fault.code.items()}
    return replace(guessed, finding=replace(fault, code=code))


def _apart(case: Case, found: Sequence[Difference], familiar: Familiar) -> list[Explanation]:
    """Each difference under a catalogued name, if its own calls fit one, or else as it reads."""
    explanations = []
    for each in found:
        is_new = each.piece.left is not None and each.wording.cause == "code"
        parts = (each.piece.parts or [each.piece]) if is_new else []
        cases = [narrowed_to(case, each, part) for part in parts[:_MOST_PARTS]]
        named = [e for part in cases if part and all(cases) for e in from_catalogue(part, familiar)]
        trusted = all(e.is_plain or (e.finding.confirmed and not each.is_proven) for e in named)
        mistakes = {(e.finding.cause, repr(e.finding.a), repr(e.finding.b)) for e in named}
        if named and trusted and (len(parts) == 1 or len(mistakes) == 1):
            explanations += [_with_lines(e, each) if each.is_short else e for e in named]
        else:
            explanations.append(_read(case, each, len(found) > 1))
    return explanations


def _read(case: Case, found: Difference, is_part: bool) -> Explanation:
    fault = finding(case, found)
    if is_part and not found.piece.parts:  # so that its effect is its own
        case = narrowed_to(case, found, found.piece) or case
    if not fault.confirmed:
        fault = replace(fault, explanation=unknown(case).explanation)
    return Explanation(case, fault)
