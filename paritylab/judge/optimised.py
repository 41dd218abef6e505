"""Check a side whose runtime optimises the model: recording saw it only step by step."""

from collections.abc import Iterator, Sequence

import numpy as np

from paritylab.budgets.budget import allowance, cheap_budget, unit_of
from paritylab.budgets.masks import hidden_in, padding_masks
from paritylab.budgets.tolerances import Tolerance, rules_by_call
from paritylab.core.arrays import Array
from paritylab.core.gaps import Gap, measure
from paritylab.graph import Trace
from paritylab.replay.jitter import jitter_sizes, jittering
from paritylab.replay.rerun import rerun
from paritylab.report.findings import Finding
from paritylab.sides.base import Feed, Side
from paritylab.sides.hosts import Run

_MARGIN = 10  # the jitter is one random draw


def optimisation_faults(run: Run, tolerances: Sequence[Tolerance]) -> Iterator[Finding]:
    """A fault for each output that optimisation moves further than rounding can."""
    if not run.host.profile.runs_optimised:
        return
    role = run.host.role
    for key, error in run.host.submit(_moved, run.trace, run.feed, tolerances).result().items():
        name = run.trace.producer[key].op.settings["name"]
        yield Finding(
            key,
            key,
            "unknown",
            confirmed=False,
            explanation=(
                f"With its runtime's optimisations on, as it would be shipped, {role}'s output "
                f"'{name}' is {error:.0e} away from the same model run one step at a time."
            ),
            fix=f"Lower the graph optimisation level where {role} is run.",
            error=error,
            effect=error,
            certain=False,
        )


def _moved(
    side: Side, trace: Trace, feed: Feed, tolerances: Sequence[Tolerance]
) -> dict[str, float]:
    inputs = {c.op.settings["name"]: trace.load(c.outputs[0]) for c in trace.of_kind("input")}
    masks = padding_masks(inputs)

    def visible(key: str, array: Array) -> Array:
        recorded = trace.load(key)
        hidden = hidden_in(array.shape, masks) if array.shape == recorded.shape else None
        return array if hidden is None else np.where(hidden, recorded, array)

    def gap(key: str, array: Array) -> Gap:
        return measure(visible(key, array), trace.load(key))

    rules = rules_by_call(tolerances, trace)
    unit = unit_of(trace, trace.calls)
    budget = cheap_budget(unit, (allowance(call, trace, unit) for call in trace.calls))
    apart = {}
    for key, array in side.unobserved_outputs(feed).items():
        rule = rules.get(trace.producer[trace.producer[key].inputs[0]].name)
        if not (rule and rule.allows(trace.load(key), visible(key, array))):
            apart[key] = gap(key, array)
    if all(map(budget.allows, apart.values())):
        return {}
    shake = jittering(jitter_sizes(trace.calls, trace, unit))
    moved = rerun(side, feed, jitter=shake, collect=apart.keys(), into=gap)
    return {
        key: found.error
        for key, found in apart.items()
        if not budget.widened(moved[key]).times(_MARGIN).allows(found)
    }
