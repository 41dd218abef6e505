"""How far a side's rounding, or a part of it, moves the model's output."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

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


def apart(ours: Mapping[str, Array], theirs: Mapping[str, Array]) -> float:
    """The largest relative error among the values that both have in one shape."""
    shared = (key for key in ours if key in theirs and ours[key].shape == theirs[key].shape)
    return max((measure(ours[key], theirs[key]).error for key in shared), default=0.0)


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
        own = apart({end: after[end]}, before) if end in after else 0.0
        found.append((apart({key: after[key] for key in outputs & after.keys()}, before), own))
    return found


def _values(side: Side, feed: Feed, calls: Replacements, keys: Collection[str]) -> dict[str, Array]:
    found: dict[str, Array] = {}

    def collect(key: str, array: Array) -> None:
        if key in keys:
            found[key] = np.array(array)

    rerun(side, feed, replacing(calls, collect))
    return found
