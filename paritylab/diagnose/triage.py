"""Sort the pairs that exceeded their cheap budget into rounding, notes and faults."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from paritylab.diagnose.attention.settling import settle_attention
from paritylab.diagnose.case import Case
from paritylab.diagnose.effect import Imitation, with_effects
from paritylab.diagnose.hidden import hidden_differences
from paritylab.diagnose.identify import identified
from paritylab.diagnose.naming import located, main_calls, proven
from paritylab.diagnose.overflow import began_out_of_range, overflow
from paritylab.diagnose.pattern import describe_pattern
from paritylab.diagnose.picture import picture
from paritylab.diagnose.precision import (
    Precision,
    beside_noise,
    coarser_arithmetic,
    hidden_by_rounding,
    in_their_half,
    summary,
)
from paritylab.diagnose.reframe import mirrored, narrowed
from paritylab.diagnose.search import Proof, prove, prove_at_once, prove_one, signature
from paritylab.diagnose.steps import is_random
from paritylab.findings import Finding
from paritylab.isolate.links import Isolation, Link, oriented
from paritylab.isolate.sensitivity import step_sensitivity
from paritylab.isolate.spans import undone_spans
from paritylab.ops import computable
from paritylab.sides.hosts import Host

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
    _drop_partial_accounts(outcome.faults)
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
        outcome.faults[link.key] = _record(proof, case, link.key, outcome)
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
    outcome.imitations[key] = Imitation.of(key, key, ())
    if not whole.link.isolated or whole.budget.allows(whole.link.gap):
        return _unknown(whole)
    case = narrowed(whole)
    mirror = mirrored(case)
    broken = overflow(case, mirror)
    if broken and broken.confirmed:
        return replace(broken, picture=picture(case))
    views = [identified(view) for view in (case, mirror) if view]
    if mirror:
        views = [replace(a, their_step=b.step) for a, b in zip(views, views[::-1])]
    if (sharp := in_their_half(views[0])) and (proof := prove_one(sharp, outcome.familiar)):
        return _record(proof, sharp, key, outcome)
    proof = prove(views, outcome.familiar)
    if not proof and (noisy := beside_noise(views[0])) is not views[0]:
        views = [noisy]
        proof = prove(views, outcome.familiar)
    if not proof or (broken and any(guess.loose for guess in proof.guesses)):
        return replace(broken, picture=picture(case)) if broken else _unknown(case)
    return _record(proof, views[0], key, outcome)


def _record(proof: Proof, case: Case, key: str, outcome: Outcome) -> Finding:
    """`case` is the view from our side."""
    outcome.familiar.update(signature(proof.case, guess) for guess in proof.guesses)
    step = proof.guesses[-1].step if proof.case is case else ()
    outcome.imitations[key] = Imitation.of(key, case.key, step)
    return replace(proven(proof), picture=picture(case))


def _unknown(case: Case) -> Finding:
    text = describe_pattern(case)
    for side, step in zip("AB", oriented(case.isolation.plan, case.step, case.their_step)):
        if is_random(step):
            text += f" {side}'s dropout is active here: put it in inference mode first."
    return replace(located(case, "unknown"), explanation=text, picture=picture(case))


def _look_beneath_rounding(outcome: Outcome, links: dict[str, Link]) -> None:
    """These pairs passed, so they become faults only where a cause is proven."""
    for case in hidden_by_rounding(outcome.isolation):
        if case.key not in outcome.coarse and (proof := prove_one(case, outcome.familiar)):
            outcome.faults[case.key] = _record(proof, case, case.key, outcome)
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


def _drop_partial_accounts(faults: dict[str, Finding]) -> None:
    """A factor within a layer that is unexplained as a whole may be one step of that unknown code."""
    unexplained = {fault.layer: fault for fault in faults.values() if fault.cause == "unknown"}
    for key, fault in faults.items():
        if fault.cause == "scale" and fault.layer in unexplained:
            faults[key] = unexplained[fault.layer]


def _split_by_layer(faults: dict[str, Finding]) -> None:
    """One step may span several layers, and a mistake in another of them is a fault of its own."""
    for key, fault in list(faults.items()):
        for other in fault.further:
            if other.layer != fault.layer:
                faults[f"{key} {other.layer} {other.cause}"] = replace(other, effect=fault.effect)
        same = tuple(other for other in fault.further if other.layer == fault.layer)
        faults[key] = replace(fault, further=same)
