"""Sort the pairs that exceeded their cheap budget into rounding, notes and faults."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from paritylab.diagnose.accounts import Account, explain, unknown
from paritylab.diagnose.attention.settling import settle_attention
from paritylab.diagnose.beneath import beneath_noise, beneath_pools, beneath_rounding
from paritylab.diagnose.case import Case
from paritylab.diagnose.effect import with_effects
from paritylab.diagnose.hidden import hidden_differences
from paritylab.diagnose.naming import main_calls
from paritylab.diagnose.outcome import Outcome
from paritylab.diagnose.overflow import began_out_of_range
from paritylab.diagnose.precision import coarser_arithmetic, summary
from paritylab.diagnose.rounding import full_budget
from paritylab.diagnose.search import prove_at_once
from paritylab.diagnose.steps import can_shake, downstream, is_random
from paritylab.diagnose.undoing import clear_undone
from paritylab.findings import Finding
from paritylab.isolate.links import Isolation, Link, oriented
from paritylab.isolate.sensitivity import step_sensitivity
from paritylab.sides.hosts import Host


def triage(host: Host, isolation: Isolation) -> Outcome:
    """`host` runs our side."""
    unjudged, links = isolation.links, dict(isolation.links)
    outcome = Outcome(replace(isolation, links=links))
    isolation = outcome.isolation
    opaque = [link for link in isolation.suspects if _needs_live_jitter(isolation, link)]
    moved = host.submit(step_sensitivity, isolation, opaque).result() if opaque else {}
    blamed: set[str] = set()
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
        links[link.key] = _examine(case, outcome)
        if link.key in outcome.faults:
            blamed |= _tainted(case, outcome.faults[link.key]) - vouched_for()
    for account in itertools.chain(
        beneath_rounding(outcome), beneath_pools(outcome), beneath_noise(host, outcome, unjudged)
    ):
        link = account.case.link
        outcome.file(link, [account])
        outcome.coarse.pop(link.key, None)
        links[link.key] = replace(link, passed=False)
    outcome.notes.extend(hidden_differences(isolation))
    clear_undone(host, outcome)
    settle_attention(host, isolation, outcome.faults)
    outcome.notes.extend(_precision_notes(outcome))
    ways = outcome.split_by_layer()
    outcome.faults = with_effects(host, isolation, outcome.faults, ways)
    return outcome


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


def _examine(case: Case, outcome: Outcome) -> Link:
    """File the case in `outcome`, and give its link as finally judged."""
    link = case.link
    if is_random(case.step) and is_random(case.their_step):
        return link  # neither side is wrong, and the verdict says that nothing can be told
    if link.isolated and (proof := prove_at_once(case, outcome.familiar)):
        outcome.file(link, [Account.of(proof, case)])
        return link
    if not link.rule:
        budget = full_budget(case)
        link = replace(link, budget=budget, passed=budget.allows(link.gap))
        if link.passed:
            return link
        if precision := coarser_arithmetic(case):
            outcome.coarse[link.key] = precision
            return replace(link, passed=True, rule=None, budget=budget.widened(link.gap))
    outcome.file(link, _diagnose(case, outcome))
    return link


def _diagnose(case: Case, outcome: Outcome) -> list[Account]:
    if not case.link.isolated or case.budget.allows(case.link.gap):
        return [Account(case, unknown(case))]
    return explain(case, outcome.familiar)


def _precision_notes(outcome: Outcome) -> Iterator[Finding]:
    isolation = outcome.isolation
    for key, precision, text in summary(outcome.coarse, isolation):
        a, b = oriented(isolation.plan, precision.ours, precision.theirs)
        layers = main_calls(isolation, isolation.links[key])
        yield Finding(
            layers[0].layer, layers[1].layer, "precision", True, a, b,
            explanation=text, source=layers[1].source, proof=precision.error,
        )  # fmt: skip
