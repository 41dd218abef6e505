"""Compare what one batch does to each norm's running statistics."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from paritylab.core.arrays import Array, sample
from paritylab.core.gaps import measure
from paritylab.diagnose.naming import fix_in_b
from paritylab.diagnose.splice.lines import code_lines, lines_of_layer
from paritylab.graph import Call, Op
from paritylab.report.findings import CodeLine, Finding
from paritylab.training.results import Results
from paritylab.training.steps import BackwardRuns, Step, Steps

_SAME_UPDATE = 1e-3  # between the recording and the run on the other side's values
Updates = Mapping[str, tuple[Array, Array]]


class _Habit(NamedTuple):
    momentum: float  # the new batch's share
    unbiased: bool


@dataclass(frozen=True)
class _Batch:
    """One batch's mean and variance as two rows, the shape of all statistics here."""

    moments: Array
    count: int
    unit: float

    def target(self, unbiased: bool) -> Any:
        return self.moments * np.array([[1], [self.count / max(self.count - unbiased, 1)]])

    def slack(self, before: Array, momentum: float) -> Array:
        """The rounding allowed in each element. A variance may be taken as E[x^2] - E[x]^2."""
        squares = self.moments[1] + self.moments[0] ** 2
        summed = (8 + 1.2 * math.sqrt(self.count)) * np.stack([np.sqrt(squares), squares])
        return np.asarray(self.unit * (8 * np.abs(before) + momentum * summed) + 1e-30)

    def habit(self, before: Array, after: Array, declared: float | None) -> _Habit | None:
        """The momentum and the variance with which this batch turns `before` into `after`."""
        options = []
        for unbiased in (False, True):
            pull = self.target(unbiased) - before
            scaled = pull / self.slack(before, 1.0) ** 2
            fitted = float(np.vdot(scaled, after - before) / (np.vdot(scaled, pull) or 1))
            for rank, momentum in enumerate((declared, float(f"{fitted:.3g}"), fitted)):
                if momentum is not None:
                    miss = np.abs(before + momentum * pull - after) / self.slack(before, momentum)
                    options += [(rank, miss.max(), _Habit(momentum, unbiased))] * int(
                        miss.max() <= 1
                    )
        return min(options)[2] if options else None


def judge_statistics(steps: Steps, runs: BackwardRuns, results: Results) -> None:
    variances = []
    for key, step in steps.all.items():
        updates = [side.updates.get(key, {}) for side in runs.sides]
        if not any(updates):
            continue
        fault = steps.outcome.faults.get(key)
        if step.undone:
            _judge_as_declared(steps, step, results)
        elif step.judged or (fault and fault.cause in ("norm-eps", "norm-formula")):
            finding = _judge(steps, step, updates, results)
            variances += [finding] if finding else []
    if variances:
        largest = max(variances, key=lambda note: note.error or 0.0)
        extent = f" This is the largest of {len(variances)} such layers." * (len(variances) > 1)
        results.notes.append(replace(largest, explanation=largest.explanation + extent))


def _judge_as_declared(steps: Steps, step: Step, results: Results) -> None:
    """Where a later layer undoes a difference, the statistics differ by design."""
    declared = [m for call in step.of_kind("norm") if (m := call.op.settings.get("momentum"))]
    if len(declared) == 2 and not math.isclose(*declared):
        fault = _momentum_fault(steps, step.finding("", "statistics"), *declared)
        results.add(step.row("statistics", None, step.budget), fault)


def _judge(
    steps: Steps, step: Step, updates: Sequence[Updates], results: Results
) -> Finding | None:
    """File the step's row and any fault. Gives its note if only the kind of variance differs."""
    norms = [next((c for c in calls if c.op.kind == "norm"), None) for calls in step.calls]
    rows = [_as_rows(update, norm) for update, norm in zip(updates, norms)]
    if rows[0] is None or rows[1] is None:  # a side that keeps none, or leaves them alone
        known = rows[0] if rows[1] is None else rows[1]
        assert known is not None
        rows = [(known[0], known[0]) if each is None else each for each in rows]
    (before_a, after_a), (before_b, after_b) = filter(None, rows)
    finding = step.finding("unknown", "statistics")
    gap = measure(after_a, after_b)
    batch = _batch(steps, step, after_a.shape) if after_a.shape == after_b.shape else None
    rule, budget = step.link.rule, 2 * step.budget + 8 * step.link.unit
    habits = [
        batch and batch.habit(before, after, norm.op.settings.get("momentum") if norm else None)
        for (before, after), norm in zip(filter(None, rows), norms)
    ]
    a, b = habits
    note = None
    if rule and rule.allows(after_a, after_b):
        passed = True
    elif measure(before_a, before_b).error > budget:
        passed, text = False, "The running statistics differ before the batch is seen."
        finding = replace(
            finding, cause="weights-differ", confirmed=True, explanation=text, proof=0.0,
            fix="Copy A's running mean and variance to B.",
        )  # fmt: skip
    elif batch and a and b:
        pull = np.abs(batch.moments - before_a) * abs(a.momentum - b.momentum)
        passed = bool((pull <= 2 * batch.slack(before_a, a.momentum)).all())
        budget = float(np.linalg.norm(batch.slack(before_a, a.momentum)) / np.linalg.norm(after_a))
        with_b = before_a + b.momentum * (batch.target(b.unbiased) - before_a)
        finding = replace(finding, confirmed=True, proof=measure(with_b, after_b).error)
        if not (passed and a.unbiased != b.unbiased and gap.error > step.link.unit):
            finding = _momentum_fault(steps, finding, a.momentum, b.momentum)
        elif norms[1]:  # a library's layer has no setting for this
            note, gap = _variance_finding(finding, a, batch.count), measure(with_b, after_b)
        else:
            passed, finding = False, _variance_finding(finding, a, batch.count)
            fix = f"Update B's running variance with the {finding.a} variance of the batch."
            finding = replace(finding, fix=fix)
    else:
        passed = gap.error <= budget
        finding = replace(finding, explanation="The same batch updates the statistics differently.")
    fault = None if passed else replace(finding, error=gap.error, code=_lines(step, updates))
    results.add(step.row("statistics", gap.error, budget), fault)
    return note


def _lines(step: Step, updates: Sequence[Updates]) -> dict[str, tuple[CodeLine, ...]]:
    """Where each side's norm is made or, if it is written by hand, computes its new statistics."""
    found = {}
    for role, trace, main, update in zip("ab", step.traces, step.main, updates):
        beside = (call for call in trace.calls if call.parent == main.parent and call.outputs)
        updating = [
            call
            for call in beside
            for _, after in update.values()
            if trace.values[call.outputs[0]].shape == after.shape
            and measure(trace.values[call.outputs[0]].sampled(), sample(after)).error < _SAME_UPDATE
        ]
        found[role] = code_lines(c.line for c in updating) or lines_of_layer(trace, main)
    return found


def _as_rows(update: Updates, norm: Call | None) -> tuple[Array, Array] | None:
    """Before and after, with the mean first. A statistic that did not change is its op's."""
    by_role = {"var" if "var" in name[-12:].lower() else "mean": x for name, x in update.items()}
    if len(by_role) < len(update):
        ordered = list(update.values())
    else:
        held = norm.op.weights if norm else {}
        same = {role: (np.asarray(held[role]),) * 2 for role in ("mean", "var") if role in held}
        ordered = [x for _, x in sorted((same | by_role).items())]
    if not ordered:
        return None
    before, after = (np.concatenate(part).astype(np.float64) for part in zip(*ordered))
    count = 2 if len(ordered) == 2 and ordered[0][0].size == ordered[1][0].size else 1
    return before.reshape(count, -1), after.reshape(count, -1)


def _batch(steps: Steps, step: Step, shape: tuple[int, ...]) -> _Batch | None:
    """The moments of the norm's input, from the side whose values were all kept."""
    theirs = step.calls[1 if steps.plan.ours_is_a else 0]
    ours = step.calls[0 if steps.plan.ours_is_a else 1]
    links = steps.outcome.isolation.links
    for call in (call for call in (*theirs, *ours) if call.op.settings.get("form") == "batch"):
        if any(call is each for each in theirs):
            x = steps.plan.theirs.load(call.inputs[0])
        elif call.inputs[0] in links:
            x = steps.outcome.isolation.recorded(links[call.inputs[0]])
        else:
            continue
        x = np.moveaxis(x, call.op.settings["axes"][0], -1)
        over = tuple(range(x.ndim - 1))
        moments = np.stack([x.mean(over, np.float64), x.var(over, np.float64)])
        if moments.shape == shape:
            return _Batch(moments, x.size // x.shape[-1], step.link.unit)
    return None


def _momentum_fault(steps: Steps, finding: Finding, a: float, b: float) -> Finding:
    text = f"Each batch makes up {a:g} of A's running statistics, and {b:g} of B's."
    if math.isclose(a + b, 1, rel_tol=1e-3):
        text += " The frameworks mean opposite things by momentum."
    wanted, found = (Op("norm", {"form": "batch", "momentum": each}) for each in (a, b))
    fix = fix_in_b(steps.plan, "bn-momentum", wanted, found) or (
        f"Set B's momentum to {1 - a:g} if it is the old value's share, "
        f"or to {a:g} if it is the batch's."
    )
    return replace(finding, cause="bn-momentum", a=a, b=b, explanation=text, fix=fix)


def _variance_finding(finding: Finding, a: _Habit, count: int) -> Finding:
    kinds = ("unbiased", "biased") if a.unbiased else ("biased", "unbiased")
    size = 1 / max(count - 1, 1)
    text = (
        "A updates its running variance with the {} variance of the batch, and B with the {}: "
        f"over {count} values a channel, they are {100 * size:.2g}% apart."
    ).format(*kinds)
    return replace(
        finding, cause="norm-formula", a=kinds[0], b=kinds[1], explanation=text, error=size
    )
