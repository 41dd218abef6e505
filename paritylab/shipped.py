"""Check a side whose runtime optimises the model: recording saw it only step by step."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from paritylab.arrays import Array
from paritylab.findings import Finding
from paritylab.graph import Trace
from paritylab.judge.budget import allowance, cheap_budget, jitter, jitter_sizes, unit_of
from paritylab.judge.masks import hidden_in, padding_masks
from paritylab.judge.measure import Gap, measure
from paritylab.judge.tolerances import Tolerance, rules_by_call
from paritylab.recording import Recording
from paritylab.report.model import Report
from paritylab.sides.base import Feed, Side

_MARGIN = 10  # the jitter is one random draw


def check_shipped(
    recording: Recording, report: Report, tolerances: Sequence[Tolerance] = ()
) -> Report:
    """Add a fault for each output that optimisation moves further than rounding can."""
    faults: dict[str, Finding] = {}
    for run in (recording.a, recording.b):
        if not run.host.profile.ships_optimised:
            continue
        role = run.host.role
        for key, error in run.host.submit(_moved, run.trace, run.feed, tolerances).result().items():
            name = run.trace.producer[key].op.settings["name"]
            faults[key] = Finding(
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
    return replace(report, faults=(*report.faults, *faults.values()))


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
    for key, array in side.shipped(feed).items():
        rule = rules.get(trace.producer[trace.producer[key].inputs[0]].name)
        if not (rule and rule.allows(trace.load(key), visible(key, array))):
            apart[key] = gap(key, array)
    if all(map(budget.allows, apart.values())):
        return {}
    budgets = {
        k: budget.widened(gap(k, x)).times(_MARGIN) for k, x in _jittered(side, trace, feed, unit)
    }
    return {key: found.error for key, found in apart.items() if not budgets[key].allows(found)}


def _jittered(side: Side, trace: Trace, feed: Feed, unit: float) -> Iterator[tuple[str, Array]]:
    """The outputs when every value on the way is moved as far as rounding may move it."""
    sizes, rng = jitter_sizes(trace.calls, trace, unit), np.random.default_rng(0)
    outputs: dict[str, Array] = {}

    def visit(key: str, array: Array) -> Array:
        if trace.producer[key].op.kind == "output":
            outputs[key] = array.copy()
        return jitter(array, sizes[key], rng)

    side.rerun(feed, visit)
    yield from outputs.items()
