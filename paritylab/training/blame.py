"""Say how a step's gradients differ, and which layer is responsible."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from paritylab.core.gaps import measure
from paritylab.graph import Call, fingerprint
from paritylab.ops.kinds import LEARNED
from paritylab.report.findings import Finding
from paritylab.training.backward_runs import Cut
from paritylab.training.gradients import Pair, Weights
from paritylab.training.steps import Step, Steps


@dataclass(frozen=True)
class Explanation:
    """What one side does to the other's gradient, proven by reproducing its own."""

    side: int  # 0 for A
    factor: float | None  # None if it hands on the gradient from its output unchanged
    proof: float = 0.0
    share: float = 1.0  # of the elements that it affects


Found = Sequence[tuple[Pair, Explanation | None]]


def explain(pair: Pair, end: Cut) -> Explanation | None:
    sides = a, b = [x.astype(np.float64) for x in pair.arrays()]
    for side in (1, 0):
        if not sides[side].any():
            return Explanation(side, 0.0)
    if a.shape != b.shape or not np.isfinite(pair.gap.error):
        return None
    factor = float(np.vdot(a, b) / np.vdot(a, a))
    # Any two numbers differ by some factor, and so do two gradients that differ by rounding.
    if a.size > 1 and abs(factor - 1) > 1e-3 and pair.budget.allows(gap := measure(a * factor, b)):
        return Explanation(1, float(f"{factor:.4g}"), gap.error)
    for side in () if pair.start or pair.unordered else (1, 0):
        stopped = (sides[side] == 0) & (sides[1 - side] != 0)  # such as an embedding's padding row
        if pair.budget.allows(gap := measure(sides[1 - side] * ~stopped, sides[side])):
            return Explanation(side, 0.0, gap.error, float(stopped.mean()))
    for side in (1, 0) if pair.start else ():
        if pair.budget.allows(gap := measure(end.gradient(), sides[side])):
            return Explanation(side, None, gap.error)
    return None


def blame(steps: Steps, found: Found, weights: Weights) -> list[Finding]:
    """One finding for the step, and one for each detach or the like on the way into it."""
    moved, rest = [], []
    for pair, why in found:
        finding = elsewhere = _finding([(pair, why)], weights)
        if pair.start and why and why.factor is not None:
            before = steps.all[pair.start]
            elsewhere = _at_pass_through(_at_reader(finding, pair.step, before), pair.step, before)
            if pair.step.main[0].op.kind not in LEARNED:
                elsewhere = _at_learned_layer(elsewhere, steps)
        # A gradient that is wrong in the same way at the weights went wrong after them.
        alone = not any(
            p.start is None and _same(w, why) and not is_frozen(p, w, weights) for p, w in found
        )
        if elsewhere != finding and alone:
            moved.append(elsewhere)
        else:
            rest.append((pair, why))
    return moved + ([_finding(rest, weights)] if rest else [])


def _same(why: Explanation | None, other: Explanation | None) -> bool:
    return bool(why and other and why.factor == other.factor) or why is other


def _finding(found: Found, weights: Weights) -> Finding:
    pair, why = next((each for each in found if not each[1]), found[0])
    finding = replace(pair.step.finding("gradient", "backward"), error=pair.gap.error)
    pairs = [each for each, other in found if _same(other, why)]
    what = _subject(pairs)
    if why is None:
        text = f"The outputs agree, but from the same output gradient the gradient {what} differs."
        fix = "Check this layer's custom backward pass, and any gradient hook on it."
        return replace(finding, explanation=text, fix=fix)
    role = "AB"[why.side]
    if why.factor is None:
        values = "derivative", "straight through"
        text = f"{role} hands the output's gradient to the input unchanged, without the derivative."
        fix = "Give B's layer the backward pass of A's."
    elif why.factor:
        values = 1.0, why.factor  # type: ignore[assignment]
        text = f"B's gradient {what} is {why.factor:g} times A's."
        fix = f"Divide the gradient in B's backward pass by {why.factor:g}."
    elif why.share < 1:
        values = "flows", "partly cut"
        text = f"In {role}, {why.share:.0%} of the gradient {what} is held at zero."
        fix = "Hold the same elements fixed on both sides, such as an embedding's padding row."
    elif all(each.start is None for each in pairs) and _lacks_bias(pair.step, why.side):
        finding, values = replace(finding, cause="bias"), ("present", "absent")
        text = f"{role} has no bias here. The other side's changes nothing yet, but it is trained."
        fix = "Give B's layer a bias." if why.side else "Remove the bias from B's layer."
    elif all(is_frozen(each, why, weights) for each in pairs):
        values = "trainable", "frozen"
        text = f"{role} has frozen {what.removeprefix('of ')}, which the other side trains."
        fix = "Make it trainable in B." if why.side else "Freeze it in B too."
    else:
        values = "flows", "cut"
        text = f"In {role} there is no gradient {what}."
        fix = (
            "Remove the detach, stop_gradient or no_grad in B."
            if why.side
            else "Stop the gradient here in B too."
        )
    a, b = values if why.side else values[::-1]
    return replace(finding, confirmed=True, a=a, b=b, explanation=text, fix=fix, proof=why.proof)


def _subject(pairs: Sequence[Pair]) -> str:
    names = [f"'{pair.names[0] or pair.names[1]}'" for pair in pairs if pair.start is None]
    parts = [f"of {', '.join(names)}"] * bool(names) + ["at the input"] * (len(names) < len(pairs))
    return " and ".join(parts)


def _lacks_bias(step: Step, side: int) -> bool:
    without, other = step.main[side].op, step.main[1 - side].op
    return without.kind == other.kind and "bias" in other.weights and "bias" not in without.weights


def is_frozen(pair: Pair, why: Explanation | None, weights: Weights) -> bool:
    if pair.start or not why or why.factor != 0 or why.share < 1:
        return False
    side = why.side
    wanted = fingerprint([np.asarray(weights[1 - side][pair.names[1 - side]].value)])
    frozen = (weight.value for weight in weights[side].values() if not weight.trainable)
    return any(fingerprint([np.asarray(value)]) == wanted for value in frozen)


def _at_reader(finding: Finding, step: Step, before: Step) -> Finding:
    """In a step without weights, the call that reads the input is nearer than the last one."""
    readers = (c for c in step.calls[0] if before.ends[0] in c.inputs and not c.op.only_moves)
    reader = next((call for call in readers if call.op.kind != "pad"), step.main[0])
    return finding if step.main[0].op.weights else replace(finding, layer=reader.layer)


def _at_pass_through(finding: Finding, step: Step, before: Step) -> Finding:
    """Move the blame to a call that changes no value, such as a detach, if one side has one."""
    in_a, in_b = (_pass_through(step, before, side) for side in (0, 1))
    a, b = step.traces
    if in_a and not in_b:
        return replace(finding, layer=in_a.layer)
    if in_a or not in_b:
        return finding
    finding = replace(finding, layer_b=in_b.layer, source=in_b.source)
    ended = next((name for name in b.ancestry(in_b) if in_b.outputs == b.scopes[name].outputs), "")
    if ended in a.scopes:
        return replace(finding, layer=ended)
    if ended in b.ancestry(b.producer[before.ends[1]]):
        return replace(finding, layer=before.main[0].layer)
    idle = (n for n, s in a.scopes.items() if ended and s.inputs == s.outputs == before.ends[:1])
    return replace(finding, layer=next(idle, finding.layer))


def _at_learned_layer(finding: Finding, steps: Steps) -> Finding:
    """Code at the start of B's learned layer may share a step with nothing but A's padding."""
    mains = (step.main for step in steps.all.values())
    owners = (a.layer for a, b in mains if b.layer == finding.layer_b and b.op.kind in LEARNED)
    return replace(finding, layer=next(owners, finding.layer))


def _pass_through(step: Step, before: Step, side: int) -> Call | None:
    values, start = step.traces[side].values, before.ends[side]
    return next(
        (
            call
            for call in step.calls[side]
            if call.op.kind in ("opaque", "identity", "reshape")
            and not call.op.weights
            and (call.inputs == (start,) or (call.op.kind == "identity" and call.inputs))
            and values[call.outputs[0]].shape == values[start].shape
        ),
        None,
    )
