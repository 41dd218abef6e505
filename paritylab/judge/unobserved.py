"""Check the recorder: a side that runs as its user runs it must give the recorded outputs.

Recording sees a model step by step, so it never sees compiled code or a fast path.
"""

from collections.abc import Mapping

import numpy as np

from paritylab.budgets.budget import Budget, allowance, cheap_budget, unit_of
from paritylab.budgets.masks import hidden_in
from paritylab.budgets.tolerances import rules_by_call
from paritylab.core.arrays import Array
from paritylab.core.gaps import Gap, measure
from paritylab.graph import Trace
from paritylab.isolate.links import Isolation, Plan, oriented
from paritylab.replay.jitter import jitter_sizes, jittering
from paritylab.replay.rerun import rerun
from paritylab.replay.steps import is_random
from paritylab.report.findings import Finding
from paritylab.sides.base import Feed, Side
from paritylab.sides.hosts import Run

Moved = Mapping[str, tuple[Array, float]]
"""By an output's key: its value in the unobserved run, and how far that is from the recorded."""
_MARGIN = 10  # the jitter is one random draw


def moved_outputs(run: Run, plan: Plan) -> Moved:
    """The outputs that differ from the recorded ones by more than rounding, outside padding."""
    if is_random(run.trace.calls):
        return {}  # no two runs agree, and active dropout is a finding of its own
    return run.host.submit(_moved, run.trace, run.feed, plan).result()


def compiled_findings(a: Run, b: Run, isolation: Isolation) -> tuple[list[Finding], list[Finding]]:
    """Faults and notes. If optimising moves both sides alike, the port is still right."""
    plan = isolation.plan
    moved = [moved_outputs(run, plan) if run.host.profile.runs_optimised else {} for run in (a, b)]
    if all(moved) and _agree(isolation, *oriented(plan, *moved)):
        text = (
            "Both sides give other outputs when they run optimised than step by step, and the two "
            "optimised runs agree. The layers were compared step by step."
        )
        return [], [Finding("", "", "compiled", True, explanation=text)]
    return [_fault(run, found) for run, found in zip((a, b), moved) if found], []


def _agree(isolation: Isolation, ours: Moved, theirs: Moved) -> bool:
    def agrees(key: str) -> bool:
        link = isolation.links.get(key)
        if not link or link.partner not in theirs:
            return False
        other, shape = theirs[link.partner][0], isolation.plan.theirs.values[link.partner].shape
        gap = measure(ours[key][0], link.view(other) if other.shape == shape else other)
        return _whole_budget(isolation.plan.ours).times(_MARGIN).allows(gap)

    return len(ours) == len(theirs) and all(map(agrees, ours))


def _fault(run: Run, moved: Moved) -> Finding:
    role, trace = run.host.role, run.trace
    key, (_, error) = max(moved.items(), key=lambda item: item[1][1])
    budget = _whole_budget(trace).times(_MARGIN)
    part = run.host.submit(_miscompiled_part, run.feed, budget).result()
    name = trace.producer[key].op.settings["name"]
    output = f"output '{name}'" if name else "output"
    text = (
        f"With its optimisations on, as it would be shipped, {role}'s {output} is {error:.0e} away "
        "from the same model run one step at a time."
    )
    fix = f"Run {role} uncompiled, off its fast path, or at a lower graph optimisation level."
    if part:
        text += f" Compiling '{part}' alone changes its result."
        fix = f"Leave '{part}' out of the compiled code."
    layer = part or key
    return Finding(
        layer, layer, "compiled", True, fix=fix, explanation=text, error=error, effect=error
    )


def _miscompiled_part(side: Side, feed: Feed, budget: Budget) -> str | None:
    return side.miscompiled_part(feed, lambda one, other: not budget.allows(measure(one, other)))


def _whole_budget(trace: Trace) -> Budget:
    unit = unit_of(trace, trace.calls)
    return cheap_budget(unit, (allowance(call, trace, unit) for call in trace.calls))


def _moved(side: Side, trace: Trace, feed: Feed, plan: Plan) -> Moved:
    def visible(key: str, array: Array) -> Array:
        recorded = trace.load(key)
        hidden = hidden_in(array.shape, plan.masks) if array.shape == recorded.shape else None
        return array if hidden is None else np.where(hidden, recorded, array)

    def gap(key: str, array: Array) -> Gap:
        return measure(visible(key, array), trace.load(key))

    def is_tolerated(key: str, array: Array) -> bool:
        rule = rules.get(trace.producer[trace.producer[key].inputs[0]].name)
        return rule is not None and rule.allows(trace.load(key), visible(key, array))

    rules, budget = rules_by_call(plan.tolerances, trace), _whole_budget(trace)
    outputs = {
        key: array
        for key, array in side.unobserved_outputs(feed).items()
        if key in trace.values and not is_tolerated(key, array)
    }
    apart = {key: found for key, x in outputs.items() if not budget.allows(found := gap(key, x))}
    if not apart:
        return {}
    shake = jittering(jitter_sizes(trace.calls, trace, unit_of(trace, trace.calls)))
    jittered = rerun(side, feed, jitter=shake, collect=apart.keys(), into=gap)
    return {
        key: (outputs[key], found.error)
        for key, found in apart.items()
        if not budget.widened(jittered.get(key, Gap(0.0, 0.0))).times(_MARGIN).allows(found)
    }
