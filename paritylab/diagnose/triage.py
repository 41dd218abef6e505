"""Sort the pairs that exceeded their cheap budget into rounding, notes and faults."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from paritylab.diagnose.accounts import Account, explain, single_cause, unknown
from paritylab.diagnose.attention.settling import settle_attention
from paritylab.diagnose.case import Case
from paritylab.diagnose.effect import Imitation, with_effects
from paritylab.diagnose.hidden import hidden_differences
from paritylab.diagnose.joining import joined_cases
from paritylab.diagnose.naming import main_calls
from paritylab.diagnose.overflow import began_out_of_range
from paritylab.diagnose.picture import picture
from paritylab.diagnose.precision import (
    Precision,
    coarser_arithmetic,
    hidden_by_rounding,
    summary,
)
from paritylab.diagnose.search import prove_at_once, prove_one, signature
from paritylab.diagnose.steps import is_random
from paritylab.findings import Finding
from paritylab.isolate.links import Isolation, Link, oriented
from paritylab.isolate.sensitivity import step_sensitivity
from paritylab.isolate.spans import undone_spans
from paritylab.ops import computable
from paritylab.sides.hosts import Host

_MOST_JOINS = 4
# No later layer can undo these, so they are spared the run that looks for one.
_FINAL = {"dilation", "norm-eps", "overflow", "pad-value", "pool-count", "train-mode"}


@dataclass
class Outcome:
    isolation: Isolation  # with the links that were cleared now passing
    faults: dict[str, Finding] = field(default_factory=dict)  # by our key
    notes: list[Finding] = field(default_factory=list)
    undone: set[str] = field(default_factory=set)
    coarse: dict[str, Precision] = field(default_factory=dict)  # what only precision explains
    imitations: dict[str, Imitation] = field(default_factory=dict)  # of each fault
    familiar: set[tuple[Any, ...]] = field(default_factory=set)  # the mistakes proven so far


def triage(host: Host, isolation: Isolation) -> Outcome:
    """`host` runs our side."""
    links = dict(isolation.links)
    outcome = Outcome(replace(isolation, links=links), notes=list(hidden_differences(isolation)))
    isolation = outcome.isolation
    opaque = [link for link in isolation.suspects if _needs_live_jitter(isolation, link)]
    moved = host.submit(step_sensitivity, isolation, opaque).result() if opaque else {}
    blamed: set[str] = set()
    for link in isolation.suspects:
        case = Case.of(isolation, link)
        if blamed.intersection(call.name for call in case.step):
            continue  # an unpaired faulty value that reached here by a second path
        if outcome.faults and began_out_of_range(case):
            continue
        if link.key in moved:
            case = replace(case, budget=link.budget.widened(moved[link.key]))
        links[link.key] = _examine(case, outcome)
        if link.key in outcome.faults:
            blamed.update(call.name for call in case.step if not call.op.only_moves and call.inputs)
    _look_beneath_rounding(outcome, links)
    _clear_undone(host, outcome)
    _join_across_cancelling_layers(outcome)
    settle_attention(host, isolation, outcome.faults)
    outcome.notes.extend(_precision_notes(outcome))
    outcome.faults = with_effects(host, isolation, outcome.faults, outcome.imitations)
    _split_by_layer(outcome.faults)
    return outcome


def _needs_live_jitter(isolation: Isolation, link: Link) -> bool:
    step = isolation.our_step(link)
    replayable = all(computable(call.op) for call in step)
    return link.isolated and not replayable and not is_random(step)


def _examine(case: Case, outcome: Outcome) -> Link:
    """File the case in `outcome`, and give its link as finally judged."""
    link = case.link
    if is_random(case.step) and is_random(case.their_step):
        return link  # neither side is wrong, and the verdict says that nothing can be told
    if link.isolated and (proof := prove_at_once(case, outcome.familiar)):
        outcome.faults[link.key] = _record(Account.of(proof, case), link.key, outcome)
        return link
    if not link.rule:
        # No amount of cancellation explains an error as large as the values themselves.
        result = case.replay(case.step) if link.gap.error < 0.5 and case.replayable else None
        budget = case.budget if result is None else case.budget_for(case.step, result)
        link = replace(link, budget=budget, passed=budget.allows(link.gap))
        if link.passed:
            return link
        if precision := coarser_arithmetic(case):
            outcome.coarse[link.key] = precision
            return replace(link, passed=True, rule=None, budget=budget.widened(link.gap))
    outcome.faults[link.key] = replace(_diagnose(case, outcome), error=link.gap.error)
    return link


def _diagnose(whole: Case, outcome: Outcome) -> Finding:
    key = whole.link.key
    if not whole.link.isolated or whole.budget.allows(whole.link.gap):
        return _record(Account(whole, unknown(whole)), key, outcome)
    first, *rest = explain(whole, outcome.familiar)
    found = _record(first, key, outcome)
    later = [_record(each, key, outcome) for each in rest]
    if later:
        outcome.imitations[key] = Imitation.of(key, key, ())
    flat = (part for each in later for part in (replace(each, further=()), *each.further))
    return replace(found, further=(*found.further, *flat))


def _record(account: Account, key: str, outcome: Outcome) -> Finding:
    case, proof = account.case, account.proof
    if proof:
        outcome.familiar.update(signature(proof.case, guess) for guess in proof.guesses)
    step = proof.guesses[-1].step if proof and proof.case is case else ()
    outcome.imitations[key] = Imitation.of(key, case.key, step)
    return replace(account.finding, picture=picture(case))


def _look_beneath_rounding(outcome: Outcome, links: dict[str, Link]) -> None:
    """These pairs passed, so they become faults only where a cause is proven."""
    for case in hidden_by_rounding(outcome.isolation):
        if case.key not in outcome.coarse and (proof := prove_one(case, outcome.familiar)):
            outcome.faults[case.key] = _record(Account.of(proof, case), case.key, outcome)
            links[case.key] = replace(case.link, passed=False)


def _precision_notes(outcome: Outcome) -> Iterator[Finding]:
    isolation = outcome.isolation
    for key, precision, text in summary(outcome.coarse, isolation):
        a, b = oriented(isolation.plan, precision.ours, precision.theirs)
        layers = main_calls(isolation, isolation.links[key])
        yield Finding(
            layers[0].layer, layers[1].layer, "precision", True, a, b,
            explanation=text, source=layers[1].source, proof=precision.error,
        )  # fmt: skip


def _clear_undone(host: Host, outcome: Outcome) -> None:
    isolation, links = outcome.isolation, outcome.isolation.links
    undoable = [key for key, fault in outcome.faults.items() if fault.cause not in _FINAL]
    if undoable := [key for key in undoable if links[key].isolated and not links[key].rule]:
        for span in host.submit(undone_spans, isolation, undoable).result():
            first = [outcome.faults.pop(key, None) for key in span.members][0]  # noqa: RUF015
            outcome.undone.update(span.members)
            if first:
                outcome.notes.append(_undone(first, isolation, links[span.end], span.error))


def _undone(fault: Finding, isolation: Isolation, end: Link, error: float) -> Finding:
    layer = main_calls(isolation, end)[0].layer
    text = f"This layer differs, and '{layer}' undoes the difference: there the sides agree to {error:.0e}."
    cause = "undone" if fault.cause in ("unknown", "weights-differ") else fault.cause
    return replace(
        fault, cause=cause, confirmed=True, fix="", explanation=text, further=(), picture=None
    )


def _join_across_cancelling_layers(outcome: Outcome) -> None:
    """A fault beside two layers that undo each other keeps them from agreeing, so all stand out."""
    isolation, faults = outcome.isolation, outcome.faults
    for keys, case in itertools.islice(joined_cases(isolation, faults), _MOST_JOINS):
        if faults.keys() >= set(keys) and (account := single_cause(case, outcome.familiar)):
            for key in keys:
                del faults[key]
            outcome.undone.update(keys[:-1])
            faults[case.key] = _record(account, case.key, outcome)


def _split_by_layer(faults: dict[str, Finding]) -> None:
    """One step may span several layers, and a mistake in another of them is a fault of its own."""
    for key, fault in list(faults.items()):
        for other in fault.further:
            if other.layer != fault.layer:
                faults[f"{key} {other.layer} {other.cause}"] = replace(other, effect=fault.effect)
        same = tuple(other for other in fault.further if other.layer == fault.layer)
        faults[key] = replace(fault, further=same)
