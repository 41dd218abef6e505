"""Word what was found about a step in terms of A and B."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from paritylab.diagnose.case import Case, Guess
from paritylab.diagnose.search import Proof
from paritylab.graph import LEARNED, Call, Trace
from paritylab.isolate.links import Plan
from paritylab.registry import adapters
from paritylab.report.model import Finding

T = TypeVar("T")


def oriented(plan: Plan, ours: T, theirs: T) -> tuple[T, T]:
    """A's and then B's."""
    return (ours, theirs) if plan.ours_is_a else (theirs, ours)


def main_call(trace: Trace, step: Sequence[Call], end: str) -> Call:
    """The call that stands for a step: the one that computes, not its padding."""
    learned = (call for call in step if call.op.kind in LEARNED)
    computing = (
        call for call in reversed(step) if not call.op.only_moves and call.op.kind != "pad"
    )
    others = (call for call in reversed(step) if call.op.kind != "output")
    last = trace.producer[end]
    before = trace.producer[last.inputs[0]] if last.op.kind == "output" else last
    return next(learned, None) or next(computing, None) or next(others, before)


def located(case: Case, cause: str, ours: Call | None = None) -> Finding:
    """A finding that so far says only where it is."""
    plan, link = case.isolation.plan, case.link
    ours = ours or main_call(plan.ours, case.step, link.key)
    alike = (call for call in case.their_step if call.op.kind == ours.op.kind != "output")
    theirs = next(alike, None) or main_call(plan.theirs, case.their_step, link.partner)
    a, b = oriented(plan, ours, theirs)
    return Finding(
        a.layer, b.layer, cause, False, source=b.source, error=link.gap.error, certain=link.isolated
    )


def proven(case: Case, proof: Proof) -> Finding:
    first, *rest = (_worded(case, guess, proof) for guess in proof.guesses)
    return replace(first, further=tuple(rest))


def unknown(case: Case) -> Finding:
    shapes = oriented(case.isolation.plan, case.ours.shape, case.theirs.shape)
    text = (
        "The shapes differ: {} in A and {} in B.".format(*shapes) if shapes[0] != shapes[1] else ""
    )
    return replace(located(case, "unknown"), explanation=text)


def _worded(case: Case, guess: Guess, proof: Proof) -> Finding:
    plan = case.isolation.plan
    a, b = oriented(plan, *guess.values)
    changed = next((call.op for call in guess.step if call.name == guess.call.name), guess.call.op)
    wanted, found = oriented(plan, guess.call.op, changed)
    adapter = adapters().get(oriented(plan, plan.ours, plan.theirs)[1].framework)
    fix = (
        adapter.part("fixes").fix(guess.cause, wanted, found)
        if adapter and adapter.has("fixes")
        else None
    )
    clause_a, clause_b = oriented(plan, *guess.clauses)
    return replace(
        located(case, guess.cause, guess.call),
        confirmed=True,
        a=a,
        b=b,
        fix=fix or f"Change B so that it {clause_a}.",
        explanation=f"A {clause_a}. B {clause_b}.",
        proof=proof.error,
    )
