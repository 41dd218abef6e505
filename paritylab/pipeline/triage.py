"""Sort the pairs that exceeded their cheap budget into rounding, notes and faults."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

from paritylab.core.errors import ParityError
from paritylab.diagnose.attention.explaining import explain_attention
from paritylab.diagnose.choosing import explain
from paritylab.diagnose.effect import with_effects
from paritylab.diagnose.explanations import Explanation, unknown
from paritylab.diagnose.latent import latent_differences
from paritylab.diagnose.naming import located
from paritylab.diagnose.overflow import began_out_of_range
from paritylab.diagnose.search import prove_at_once
from paritylab.diagnose.splice.cases import Splicer
from paritylab.diagnose.subtle_faults import (
    mistaken_for_noise,
    shrunk_by_pools,
    smaller_than_rounding,
)
from paritylab.diagnose.undoing import cancellations
from paritylab.isolate.links import Isolation, Link, oriented
from paritylab.isolate.main_calls import main_calls
from paritylab.judge.case import Case
from paritylab.judge.misplaced_pairs import with_pairs_moved
from paritylab.judge.precision import coarser_arithmetic, summary
from paritylab.judge.rounding import full_budget
from paritylab.judge.sensitivity import step_sensitivity
from paritylab.judge.whole_model import amplified_fault
from paritylab.pipeline.outcome import Outcome
from paritylab.replay.steps import can_shake, downstream, is_random
from paritylab.report.findings import Finding
from paritylab.sides.hosts import Host


def triage(host: Host, isolation: Isolation, earlier: Sequence[Isolation] = ()) -> Outcome:
    """`host` runs our side. `earlier` are the decoding steps before this one."""
    isolation = with_pairs_moved(host, isolation)
    outcome, unjudged = Outcome(isolation), isolation.links
    isolation = outcome.isolation
    _examine_suspects(host, outcome)
    for explanation in itertools.chain(
        smaller_than_rounding(isolation, outcome.coarse, outcome.familiar),
        shrunk_by_pools(isolation),
        mistaken_for_noise(host, isolation, outcome.coarse, unjudged),
    ):
        outcome.blame(explanation.case.link, [explanation])
    outcome.notes.extend(latent_differences(isolation))
    for cancellation in cancellations(host, isolation, outcome.faults, outcome.familiar):
        outcome.cancel(cancellation)
    attention = explain_attention(host, isolation, outcome.faults, earlier)
    outcome.name_faults(attention.causes)
    for key, budget in attention.rounding.items():
        outcome.set_budget(key, budget, passed=True)
    outcome.notes.extend(_precision_notes(outcome))
    ways = outcome.split_by_layer()
    outcome.name_faults(with_effects(host, isolation, outcome.faults, ways))
    if not outcome.faults:
        outcome.name_faults(amplified_fault(host, isolation, outcome.undone))
    return outcome


def _examine_suspects(host: Host, outcome: Outcome) -> None:
    isolation, links = outcome.isolation, outcome.isolation.links
    opaque = [link for link in isolation.suspects if _needs_live_jitter(isolation, link)]
    moved = host.submit(step_sensitivity, isolation, opaque).result() if opaque else {}
    blamed, splicer = set[str](), Splicer(host)
    passed = [link for link in links.values() if link.passed and link.isolated]
    vouched_for = cache(lambda: {call.name for each in passed for call in isolation.our_step(each)})
    for link in isolation.suspects:
        case = Case.of(isolation, link)
        if blamed.intersection(call.name for call in case.step):
            continue  # an unpaired faulty value that reached here by a second path
        if outcome.faults and began_out_of_range(case):
            continue
        if link.key in moved:
            case = replace(case, budget=link.budget.widened(moved[link.key]))
        _examine(case, outcome, splicer)
        if link.key in outcome.faults:
            blamed |= _tainted(case, outcome.faults[link.key]) - vouched_for()


def _tainted(case: Case, fault: Finding) -> set[str]:
    """The step's calls that may hold a wrong value: from the faulty one on, where that is known."""
    parts = (fault, *fault.further)
    layers = {oriented(case.isolation.plan, part.layer, part.layer_b)[0] for part in parts}
    first = {key for call in case.step if call.layer in layers for key in call.outputs}
    known = first and all(part.confirmed for part in parts)
    wrong = downstream(case.step, first)
    return {
        call.name
        for call in case.step
        if call.inputs and not call.op.only_moves and not (known and wrong.isdisjoint(call.outputs))
    }


def _needs_live_jitter(isolation: Isolation, link: Link) -> bool:
    step = isolation.our_step(link)
    return link.isolated and not can_shake(step) and not is_random(step)


def _examine(case: Case, outcome: Outcome, splicer: Splicer) -> None:
    link = case.link
    if is_random(case.step) and is_random(case.their_step):
        return  # neither side is wrong, and the verdict says that nothing can be told
    if link.isolated and (proof := prove_at_once(case, outcome.familiar)):
        outcome.blame(link, [Explanation.of(proof, case)])
        return
    if not link.rule:
        budget = full_budget(case)
        if not budget.allows(link.gap) and (precision := coarser_arithmetic(case)):
            outcome.coarse[link.key] = precision
            outcome.set_budget(link.key, budget.widened(link.gap), passed=True)
            return
        outcome.set_budget(link.key, budget, budget.allows(link.gap))
        if budget.allows(link.gap):
            return
    outcome.blame(link, _diagnose(case, outcome, splicer))


def _diagnose(case: Case, outcome: Outcome, splicer: Splicer) -> list[Explanation]:
    if not case.link.isolated or case.budget.allows(case.link.gap):
        return [Explanation(case, unknown(case))]
    try:
        return explain(case, outcome.familiar, splicer)
    except ParityError:
        raise
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        # The fault stands without a cause, and the other layers are still worth judging.
        text = f"paritylab's own search for the cause failed here ({error!r}). Please report that."
        return [Explanation(case, replace(located(case, "unknown"), explanation=text))]


def _precision_notes(outcome: Outcome) -> Iterator[Finding]:
    isolation = outcome.isolation
    for key, precision, text in summary(outcome.coarse, isolation):
        a, b = oriented(isolation.plan, precision.ours, precision.theirs)
        layers = main_calls(isolation, isolation.links[key])
        yield Finding(
            layers[0].layer, layers[1].layer, "precision", True, a, b,
            explanation=text, source=layers[1].source, proof=precision.error,
        )  # fmt: skip
