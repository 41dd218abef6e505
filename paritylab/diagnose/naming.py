"""Word what was found about a step in terms of A and B."""

from collections.abc import Sequence
from dataclasses import replace

from paritylab.align.nodes import unpadded
from paritylab.diagnose.search import Proof
from paritylab.diagnose.splice.lines import lines_of_layer
from paritylab.graph import Call, Op, Trace
from paritylab.isolate.links import Plan, oriented
from paritylab.isolate.main_calls import main_call
from paritylab.judge.case import Case, Guess
from paritylab.ops.kinds import LINEAR
from paritylab.registry import adapters
from paritylab.replay.steps import NOTHING, maker, starts
from paritylab.report.findings import Finding
from paritylab.sides.parts import parts


def located(
    case: Case, cause: str, ours: Call | None = None, theirs: Call | None = None
) -> Finding:
    """A finding that so far says only where it is."""
    plan, link = case.isolation.plan, case.link
    ours = ours or _culprit(plan.ours, case.step, link.key)
    a, b = oriented(plan, ours, theirs or _their_call(case, ours))
    lines = map(lines_of_layer, oriented(plan, plan.ours, plan.theirs), (a, b))
    return Finding(
        a.layer, b.layer, cause, False, source=b.source, error=link.gap.error,
        certain=link.isolated, code=dict(zip("ab", lines)),
    )  # fmt: skip


def _culprit(trace: Trace, step: Sequence[Call], end: str) -> Call:
    """Dropout at rest is never to blame, so the layer before it stands for it."""
    call = main_call(trace, step, end)
    return maker(trace, call.outputs[0]) if call.op.kind == "dropout" else call


def _their_call(case: Case, ours: Call) -> Call:
    """The call of theirs that stands where ours does or, if they lack it, the one before."""
    theirs, links = case.isolation.plan.theirs, case.isolation.links
    if ours.op.kind != "output" and (partner := case.partner(ours)):
        return partner
    if ours.op.kind == "input" and not case.isolation.plan.ours_is_a:
        return next(iter(theirs.of_kind("input")), theirs.calls[0])
    names = [call.name for call in case.step]
    later = case.step[names.index(ours.name) + 1 :] if ours.name in names else case.step
    if ours.op.kind not in LINEAR and any(call.op.kind in LINEAR for call in later):
        products = [call for call in case.their_step if call.op.kind in LINEAR]
        inputs = [unpadded(theirs, products[0])] if products else []
        inputs += [links[key].partner for key in starts(case.step) if key in links]
        if inputs and (theirs.wired or maker(theirs, inputs[0]).op.kind != "input"):
            return maker(theirs, inputs[0])
    if ours.op.is_random:  # theirs is at rest, and so is part of no step
        nearby = (theirs.producer[case.link.partner], *theirs.consumers.get(case.link.partner, ()))
        if idle := [call for call in nearby if call.op.kind == ours.op.kind]:
            return idle[0]
    return _culprit(theirs, case.their_step, case.link.partner)


def _added_call(case: Case, guess: Guess) -> Call | None:
    """Their own call for an op that the guess adds to our step, if it can be seen."""
    if not guess.ops or guess.ops[0] is not NOTHING:
        return None
    return next((call for call in case.their_step if _same(call.op, guess.ops[1])), None)


def _same(one: Op, other: Op) -> bool:
    return (one.kind, one.settings) == (other.kind, other.settings)


def proven(proof: Proof) -> Finding:
    first, *rest = (_worded(proof, guess) for guess in proof.guesses)
    return replace(first, further=tuple(rest))


def fix_in_b(plan: Plan, cause: str, wanted: Op, found: Op) -> str | None:
    """A line of B's own code, if its adapter knows one."""
    adapter = adapters().get(oriented(plan, plan.ours, plan.theirs)[1].framework)
    if not adapter or not adapter.has("fixes"):
        return None
    code: str | None = parts(adapter)["fixes"].fix(cause, wanted, found)
    return code


def _worded(proof: Proof, guess: Guess) -> Finding:
    case = proof.case
    plan = case.isolation.plan
    a, b = oriented(plan, *guess.values)
    clause_a, clause_b = oriented(plan, *guess.clauses)
    plain = oriented(plan, *guess.fix)[1] if guess.fix else f"Change B so that it {clause_a}."
    ops = oriented(plan, *_ops(proof, guess))
    wanted, found = (_in_layout_of_b(case, guess.call, op) for op in ops)
    if guess.call.inputs and (value := plan.ours.values.get(guess.call.inputs[0])):
        shape, is_last = value.shape, guess.call.op.settings.get("channels_last")
        first = (shape[0], shape[-1], *shape[1:-1]) if is_last else shape
        found = found.with_settings(input_shape=first)  # it tells BatchNorm1d from 2d, for one
    code = fix_in_b(plan, guess.cause, wanted, found)
    if code and guess.cause == "weight-layout":  # the adapter knows the right form, not the slip
        code = f"{plain} {code}."
    return replace(
        located(case, guess.cause, guess.call, _added_call(case, guess)),
        confirmed=True,
        a=a,
        b=b,
        fix=code or plain,
        explanation=f"A {clause_a}. B {clause_b}.",
        proof=proof.error,
    )


def _ops(proof: Proof, guess: Guess) -> tuple[Op, Op]:
    """The blamed op before all guesses and after them, so that no fix repeats another mistake."""
    before, after = (
        next((call.op for call in step if call.name == guess.call.name), guess.call.op)
        for step in (proof.case.step, proof.guesses[-1].step)
    )
    return guess.ops or (before, after)


def _in_layout_of_b(case: Case, call: Call, op: Op) -> Op:
    """A version of our call's op, with its axes counted as B counts them."""
    order, settings = case.link.view.order, op.settings
    if not case.isolation.plan.ours_is_a:
        return op
    if "stride" in settings:
        theirs = _their_call(case, call).op.settings
        return op.with_settings(channels_last=theirs.get("channels_last", True))
    if op.kind == "pad" and len(order) == len(settings["padding"]):
        return op.with_settings(
            padding=tuple(p for _, p in sorted(zip(order, settings["padding"])))
        )
    if not settings.get("axes") or len(order) != case.ours.ndim:
        return op
    return op.with_settings(axes=tuple(sorted(order[a % len(order)] for a in settings["axes"])))
