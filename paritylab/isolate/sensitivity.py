"""Measure how far rounding moves a result, by running our side with its values jittered."""

from collections.abc import Mapping, Sequence

import numpy as np

from paritylab.arrays import Array, sample
from paritylab.isolate.links import Isolation, Link
from paritylab.judge.budget import jitter, jitter_sizes, underflow
from paritylab.judge.measure import Gap, measure
from paritylab.sides.base import Side, Stop


def step_sensitivity(side: Side, isolation: Isolation, suspects: Sequence[Link]) -> dict[str, Gap]:
    """For each suspect, with its step run alone. This serves steps that NumPy cannot replay."""
    sizes: dict[str, float] = {}
    for link in suspects:
        for key, size in jitter_sizes(
            isolation.our_step(link), isolation.plan.ours, link.unit
        ).items():
            sizes[key] = max(size, sizes.get(key, 0.0))
    moved = _rerun(side, isolation, suspects, sizes)
    # A random layer moves by itself, which must not be taken for rounding.
    sensitive = [
        link
        for link in suspects
        if link.key in moved and not link.budget.times(4).allows(moved[link.key])
    ]
    for key, gap in _rerun(side, isolation, sensitive, {}).items() if sensitive else ():
        if not isolation.links[key].budget.allows(gap):
            del moved[key]
    return moved


def _rerun(
    side: Side, isolation: Isolation, links: Sequence[Link], sizes: Mapping[str, float]
) -> dict[str, Gap]:
    wanted = {link.key for link in links}
    moved: dict[str, Gap] = {}
    rng, irrelevant = np.random.default_rng(0), isolation.irrelevant_to(wanted)
    smallest = max((underflow(link.unit) for link in links), default=0.0)

    def visit(key: str, ours: Array) -> Array | None:
        if key in irrelevant:
            return None
        if key in wanted:
            moved[key] = measure(ours, np.asarray(isolation.seen[key]))
            if len(moved) == len(wanted):
                raise Stop
        link = isolation.links.get(key)
        value = isolation.substitute(link, ours) if link else None
        if key not in sizes:
            return value
        return jitter(ours if value is None else value, sizes[key], rng, smallest)

    side.rerun(isolation.plan.feed, visit)
    return moved


def model_sensitivity(side: Side, isolation: Isolation, unit: float) -> dict[str, float]:
    """For each pair, the error that rounding at `unit` builds up from the model's input."""
    ours = isolation.plan.ours
    sizes = jitter_sizes(ours.calls, ours, unit)
    moved: dict[str, float] = {}
    rng = np.random.default_rng(0)

    def visit(key: str, array: Array) -> Array | None:
        if key not in sizes:
            return None
        array = jitter(array, sizes[key], rng)
        if key in isolation.links:
            moved[key] = measure(sample(array), ours.values[key].sampled()).error
        return array

    side.rerun(isolation.plan.feed, visit)
    return moved
