"""Say how a step's gradients differ, and which layer is responsible."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from paritylab.graph import Call, fingerprint
from paritylab.judge.measure import measure
from paritylab.report.model import Finding
from paritylab.training.gradients import Pair, Weights
from paritylab.training.pulls import Cut
from paritylab.training.steps import Step, Steps


@dataclass(frozen=True)
class Explanation:
    """What one side does to the other's gradient, proven by reproducing its own."""

    side: int  # 0 for A
    factor: float | None  # None if it hands on the gradient from its output unchanged
    proof: float = 0.0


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
    for side in (1, 0) if pair.start else ():
        if pair.budget.allows(gap := measure(end.gradient(), sides[side])):
            return Explanation(side, None, gap.error)
    return None


def blame(
    steps: Steps, found: Sequence[tuple[Pair, Explanation | None]], weights: Weights
) -> Finding:
    pair, why = next((each for each in found if not each[1]), found[0])
    finding = replace(pair.step.finding("gradient", "backward"), error=pair.gap.error)
    pairs = [each for each, other in found if (other and other.factor) == (why and why.factor)]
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
    elif all(each.start is None and _is_frozen(each, why.side, weights) for each in pairs):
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
    finding = replace(finding, confirmed=True, a=a, b=b, explanation=text, fix=fix, proof=why.proof)
    if len(found) == 1 and pair.start and why.factor is not None:
        return _at_pass_through(finding, pair.step, steps.all[pair.start])
    return finding


def _subject(pairs: Sequence[Pair]) -> str:
    names = [f"'{pair.names[0] or pair.names[1]}'" for pair in pairs if pair.start is None]
    parts = [f"of {', '.join(names)}"] * bool(names) + ["at the input"] * (len(names) < len(pairs))
    return " and ".join(parts)


def _is_frozen(pair: Pair, side: int, weights: Weights) -> bool:
    wanted = fingerprint([np.asarray(weights[1 - side][pair.names[1 - side]].value)])
    frozen = (weight.value for weight in weights[side].values() if not weight.trainable)
    return any(fingerprint([np.asarray(value)]) == wanted for value in frozen)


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


def _pass_through(step: Step, before: Step, side: int) -> Call | None:
    values, start = step.traces[side].values, before.ends[side]
    return next(
        (
            call
            for call in step.calls[side]
            if call.op.kind in ("opaque", "identity", "reshape")
            and not call.op.weights
            and call.inputs == (start,)
            and values[call.outputs[0]].shape == values[start].shape
        ),
        None,
    )
