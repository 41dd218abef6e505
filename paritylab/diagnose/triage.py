"""Sort the pairs that exceeded their cheap budget into rounding, notes and faults."""

from dataclasses import dataclass, field, replace

from paritylab.diagnose.case import Case
from paritylab.diagnose.findings import located, main_call, oriented, proven, unknown
from paritylab.diagnose.precision import coarser_arithmetic
from paritylab.diagnose.search import prove
from paritylab.isolate.links import Isolation, Link
from paritylab.isolate.sensitivity import step_sensitivity
from paritylab.isolate.spans import undone_spans
from paritylab.report.model import Finding
from paritylab.sides.hosts import Host

# No later layer can undo these, so they are spared the run that looks for one.
_FINAL = {"norm-eps", "overflow", "train-mode"}


@dataclass
class Outcome:
    isolation: Isolation  # with the links that were cleared now passing
    faults: dict[str, Finding] = field(default_factory=dict)  # by our key
    notes: list[Finding] = field(default_factory=list)
    undone: set[str] = field(default_factory=set)


def triage(host: Host, isolation: Isolation) -> Outcome:
    """`host` runs our side."""
    links = dict(isolation.links)
    outcome = Outcome(isolation := replace(isolation, links=links))
    suspects = isolation.suspects
    opaque = [
        link for link in suspects if link.isolated and not Case.of(isolation, link).replayable
    ]
    moved = host.submit(step_sensitivity, isolation, opaque).result() if opaque else {}
    blamed: set[str] = set()
    for link in suspects:
        case = Case.of(isolation, link)
        if blamed.intersection(call.name for call in case.step):
            continue  # an unpaired faulty value that reached here by a second path
        if link.key in moved:
            case = replace(case, budget=link.budget.widened(moved[link.key]))
        links[link.key] = _examine(case, outcome)
        if link.key in outcome.faults:
            blamed.update(call.name for call in case.step if not call.op.only_moves and call.inputs)
    undoable = [key for key, fault in outcome.faults.items() if fault.cause not in _FINAL]
    if undoable := [key for key in undoable if links[key].isolated and not links[key].rule]:
        for span in host.submit(undone_spans, isolation, undoable).result():
            first = [outcome.faults.pop(key, None) for key in span.members][0]  # noqa: RUF015
            outcome.undone.update(span.members)
            if first:
                outcome.notes.append(_undone(first, isolation, links[span.end], span.error))
    return outcome


def _examine(case: Case, outcome: Outcome) -> Link:
    """File the case in `outcome`, and give its link as finally judged."""
    link = case.link
    if not link.rule:
        # No amount of cancellation explains an error as large as the values themselves.
        result = case.replay(case.step) if link.gap.error < 0.5 and case.replayable else None
        budget = case.budget if result is None else case.budget_for(case.step, result)
        link = replace(link, budget=budget, passed=budget.allows(link.gap))
        if link.passed:
            return link
        if precision := coarser_arithmetic(case):
            a, b = oriented(case.isolation.plan, precision.ours, precision.theirs)
            text = f"A computes this in {a} and B in {b}, which explains the difference."
            note = located(case, "precision")
            outcome.notes.append(
                replace(note, confirmed=True, a=a, b=b, explanation=text, proof=precision.error)
            )
            return replace(link, passed=True, rule=None, budget=budget.widened(link.gap))
    proof = prove(case) if link.isolated and not case.budget.allows(link.gap) else None
    outcome.faults[link.key] = proven(case, proof) if proof else unknown(case)
    return link


def _undone(fault: Finding, isolation: Isolation, end: Link, error: float) -> Finding:
    plan = isolation.plan
    ours = main_call(plan.ours, isolation.our_step(end), end.key)
    theirs = main_call(plan.theirs, isolation.their_step(end), end.partner)
    layer = oriented(plan, ours, theirs)[0].layer
    text = f"This layer differs, and '{layer}' undoes the difference: there the sides agree to {error:.0e}."
    cause = fault.cause if fault.confirmed else "undone"
    return replace(
        fault, cause=cause, confirmed=True, fix="", explanation=text, further=(), picture=None
    )
