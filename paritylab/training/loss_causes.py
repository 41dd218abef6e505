"""Say why two losses differ, from their values, their gradients and their code."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from paritylab.budgets.budget import SINGLE
from paritylab.core.arrays import Array
from paritylab.core.errors import listing
from paritylab.core.gaps import measure
from paritylab.diagnose.splice.differences import Difference, splice
from paritylab.diagnose.splice.lines import code_lines
from paritylab.diagnose.splice.programs import Program
from paritylab.graph import Trace
from paritylab.report.findings import Finding
from paritylab.training.loss_forms import LossForm, loss_difference

_FEWEST_PER_WEIGHT = 3  # elements of a gradient, so that a fitted weight can fail to fit


def by_form(finding: Finding, forms: Sequence[LossForm | None]) -> Finding | None:
    """Both are usual losses, which differ in a setting."""
    traits = zip(*(form.traits() if form else () for form in forms))
    if not (found := [(first, second) for first, second in traits if first[0] != second[0]]):
        return None
    a, b = (" and ".join(each[side][1] for each in found) for side in (0, 1))
    return replace(
        finding,
        confirmed=True,
        a=found[0][0][0],
        b=found[0][1][0],
        explanation=f"A's loss {a}. B's {b}.",
        fix=f"Change B's loss so that it {a}.",
        proof=max(form.error for form in forms if form),
    )


def by_factor(finding: Finding, a: Array, b: Array, budget: float) -> Finding | None:
    """`a` and `b` are each a loss's value followed by its gradient."""
    factor = float(b[0] / a[0]) if a[0] else 0.0
    if not factor or not (proof := loss_difference(a * factor, b)) <= budget:
        return None
    text = f"B's loss and its gradient are {factor:.4g} times A's, as from another reduction."
    fix = f"Reduce B's loss as A's is reduced, or divide it by {factor:.4g}."
    return replace(finding, confirmed=True, a=1.0, b=factor, explanation=text, fix=fix, proof=proof)


def by_weights(finding: Finding, a: Array, b: Array, axis: int, budget: float) -> Finding | None:
    """The same terms, weighed otherwise for each item or position. `a` and `b` are the gradients."""
    for unit, count in (("item", len(a)), ("position", a.size // a.shape[axis])):
        first, second = (np.moveaxis(x, axis, -1).reshape(count, -1) for x in (a, b))
        if first.shape[1] < _FEWEST_PER_WEIGHT:
            continue
        in_a, in_b = first.any(1), second.any(1)
        both = in_a & in_b
        weights = (first * second).sum(1)[both] / (first * first).sum(1)[both]
        proof = (
            measure(first[both] * weights[:, None], second[both]).error if both.any() else np.inf
        )
        if not proof <= budget:
            continue
        if (in_a != in_b).any():
            text = f"Of {count} {unit}s, A's loss counts {in_a.sum()} and B's {in_b.sum()}."
            fix = f"Leave the same {unit}s out of B's loss, and divide by the number that is left."
        elif np.ptp(weights) > budget * np.abs(weights).max():
            shown = listing((f"{weight:.3g}" for weight in weights), 4)
            text = f"B weighs the loss of each {unit} by {shown} times what A does."
            fix = f"Weigh and reduce the {unit}s of B's loss as A does."
        else:
            return None  # one factor explains the gradients, but not the values
        return replace(finding, confirmed=True, explanation=text, fix=fix, proof=proof)
    return None


def by_splice(finding: Finding, differences: Sequence[Difference]) -> Finding | None:
    if not differences or not all(each.is_proven for each in differences):
        return None
    first, *further = (
        replace(
            finding,
            confirmed=True,
            a=each.wording.values[0],
            b=each.wording.values[1],
            explanation=each.wording.explanation,
            fix=each.wording.fix,
            proof=each.piece.left,
            code=each.code,
        )
        for each in differences
    )
    return replace(first, further=tuple(further))


def differences_between(traces: Sequence[Trace | None]) -> list[Difference]:
    """Where the recorded code of two losses parts, if each ends in one value of the same shape."""
    ends = [(t, c.inputs[0]) for t in traces if t for c in t.of_kind("output")]
    if len(ends) != 2 or ends[0][0] is ends[1][0] or len({t.values[k].shape for t, k in ends}) > 1:
        return []
    a, b = (Program(trace, tuple(trace.segment(end, ())), end, trace.load) for trace, end in ends)
    return splice(a, b, SINGLE)


def with_lines(
    finding: Finding, traces: Sequence[Trace | None], differences: Sequence[Difference]
) -> Finding:
    """With the lines where the losses part or, failing that, their last ones."""
    if differences:
        return replace(finding, code=differences[0].code)
    lines = (code_lines(call.line for call in reversed(t.calls if t else ())) for t in traces)
    return replace(finding, code={role: found for role, found in zip("ab", lines) if found})
