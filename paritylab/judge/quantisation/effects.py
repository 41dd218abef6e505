"""How far a side's rounding, or a part of it, moves the model's output."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from paritylab.budgets.masks import hidden_in, padding_masks
from paritylab.core.arrays import Array, is_float
from paritylab.core.gaps import measure
from paritylab.graph import Trace
from paritylab.judge.quantisation.unrounded import Replacements, replacing
from paritylab.replay.rerun import rerun
from paritylab.sides.base import Feed, Side


def outputs_of(trace: Trace) -> dict[str, Array]:
    """The model's floating-point outputs, by key."""
    keys = (key for call in trace.of_kind("output") for key in call.outputs)
    values = ((key, trace.values[key]) for key in keys)
    return {k: trace.load(k) for k, v in values if v.data is not None and is_float(v.dtype)}


def apart(ours: Mapping[str, Array], theirs: Mapping[str, Array], trace: Trace) -> float:
    """The largest relative error among the values that both have, outside the trace's padding."""
    inputs = {c.op.settings["name"]: trace.load(c.outputs[0]) for c in trace.of_kind("input")}
    masks, errors = padding_masks(inputs), [0.0]
    for key in ours.keys() & theirs.keys():
        x, y = ours[key], theirs[key]
        hidden = hidden_in(x.shape, masks)
        if x.shape == y.shape:
            errors.append(measure(*((x, y) if hidden is None else (x[~hidden], y[~hidden]))).error)
    return max(errors)


def effects(
    side: Side, trace: Trace, feed: Feed, usual: Replacements, trials: Sequence[Replacements]
) -> list[tuple[float, float]]:
    """For each trial: how far it moves the outputs from `usual`'s, and its own last result.

    A trial's calls that are usually replaced are run by the side itself. Its others are replaced.
    """
    outputs = outputs_of(trace).keys()
    ends = [list(trial.values())[-1].outputs[0] for trial in trials]
    before = _values(side, feed, usual, {*outputs, *ends})
    found = []
    for trial, end in zip(trials, ends):
        own_kernels = trial.keys() & usual.keys()
        calls = {name: call for name, call in {**usual, **trial}.items() if name not in own_kernels}
        after = _values(side, feed, calls, {*outputs, end})
        groups = set(outputs), {end}
        effect, own = (
            apart({k: after[k] for k in keys & after.keys()}, before, trace) for keys in groups
        )
        found.append((effect, own))
    return found


def _values(side: Side, feed: Feed, calls: Replacements, keys: Collection[str]) -> dict[str, Array]:
    found: dict[str, Array] = {}

    def collect(key: str, array: Array) -> None:
        if key in keys:
            found[key] = np.array(array)

    rerun(side, feed, replacing(calls, collect))
    return found
