"""An activation that only one side applies before a max-pool, where the pools still agree."""

from dataclasses import replace

from paritylab.budgets.budget import SINGLE
from paritylab.core.gaps import measure
from paritylab.diagnose.causes.activations import activation, function_of
from paritylab.diagnose.explanations import Explanation
from paritylab.diagnose.naming import fix_in_b
from paritylab.diagnose.search import Proof
from paritylab.graph import Op
from paritylab.isolate.links import Isolation, Link, oriented
from paritylab.judge.case import Case
from paritylab.judge.reframe import mirrored
from paritylab.replay.steps import NOTHING
from paritylab.report.findings import Finding


def is_max_pool(op: Op) -> bool:
    return op.kind == "pool" and op.settings["function"] == "max"


def _lone_activation(isolation: Isolation, link: Link) -> tuple[Op, Op] | None:
    """Our op and theirs, one of which is nothing. None if it was merely moved past the pool."""
    ends = (isolation.plan.ours, link.key), (isolation.plan.theirs, link.partner)
    if not link.passed or not all(is_max_pool(trace.producer[key].op) for trace, key in ends):
        return None
    steps = isolation.our_step(link), isolation.their_step(link)
    ours, theirs = ([c.op for c in step if c.op.kind in ("activation", "opaque")] for step in steps)
    if [op.kind for op in (*ours, *theirs)] != ["activation"]:
        return None
    trace, key = ends[bool(ours)]
    if any(call.op.kind in ("activation", "opaque") for call in trace.consumers[key]):
        return None
    return next(iter(ours), NOTHING), next(iter(theirs), NOTHING)


def shrunk_by_pool(isolation: Isolation, link: Link) -> Explanation | None:
    """A fault, if the activation changes the pool's result, by however little."""
    if link.rule or not (ops := _lone_activation(isolation, link)):
        return None
    case = Case.of(isolation, link)
    view = mirrored(case) if ops[0] is NOTHING else case
    if not view or (applied := view.replay(view.step)) is None:
        return None
    for guess in activation(replace(view, guessing=False)):
        left_out = view.replay(guess.step) if guess.visible else None
        changes = left_out is not None and measure(left_out, applied).error > 4 * SINGLE
        if changes and view.budget.allows(gap := view.gap(left_out)):
            return Explanation.of(Proof(view, (guess,), gap.error), case)
    return None


def hidden_by_pool(isolation: Isolation, link: Link) -> Finding | None:
    """A note, for when it changes nothing on this input."""
    if not (ops := _lone_activation(isolation, link)):
        return None
    plan = isolation.plan
    a, b = oriented(plan, plan.ours.producer[link.key], plan.theirs.producer[link.partner])
    wanted, found = oriented(plan, *ops)
    (value_a, clause_a), (value_b, clause_b) = function_of(wanted), function_of(found)
    when = "It would matter if a whole window were negative."
    text = f"Before this pool, A {clause_a} and B {clause_b}. {when}"
    fix = fix_in_b(plan, "activation", wanted, found) or ""
    return Finding(a.layer, b.layer, "activation", True, value_a, value_b, fix, text, b.source)
