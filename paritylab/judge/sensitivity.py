"""Measure how far rounding moves a result, by running our side with its values jittered."""

from collections.abc import Mapping, Sequence

import numpy as np

from paritylab.budgets.budget import underflow
from paritylab.core.arrays import sample
from paritylab.core.gaps import Gap, measure
from paritylab.isolate.links import Isolation, Link
from paritylab.replay.jitter import jitter_sizes, jittering
from paritylab.replay.rerun import rerun
from paritylab.sides.base import Side


def step_sensitivity(side: Side, isolation: Isolation, suspects: Sequence[Link]) -> dict[str, Gap]:
    """For each suspect, with its step run alone. This serves steps that NumPy cannot replay."""
    sizes: dict[str, float] = {}
    for link in suspects:
        for key, size in jitter_sizes(
            isolation.our_step(link), isolation.plan.ours, link.unit
        ).items():
            sizes[key] = max(size, sizes.get(key, 0.0))
    moved = _moved(side, isolation, suspects, sizes)
    # A random layer moves by itself, which must not be taken for rounding.
    sensitive = [
        link
        for link in suspects
        if link.key in moved and not link.budget.times(4).allows(moved[link.key])
    ]
    for key, gap in _moved(side, isolation, sensitive, {}).items() if sensitive else ():
        if not isolation.links[key].budget.allows(gap):
            del moved[key]
    return moved


def _moved(
    side: Side, isolation: Isolation, links: Sequence[Link], sizes: Mapping[str, float]
) -> dict[str, Gap]:
    wanted = {link.key for link in links}
    irrelevant = isolation.irrelevant_to(wanted)
    smallest = max((underflow(link.unit) for link in links), default=0.0)
    return rerun(
        side,
        isolation.plan.feed,
        isolation.substituting(leaving=irrelevant),
        jitter=jittering({k: size for k, size in sizes.items() if k not in irrelevant}, smallest),
        collect=wanted,
        into=lambda key, ours: measure(ours, np.asarray(isolation.seen[key])),
    )


def model_sensitivity(side: Side, isolation: Isolation, unit: float) -> dict[str, float]:
    """For each pair, the error that rounding at `unit` builds up from the model's input."""
    ours = isolation.plan.ours
    return rerun(
        side,
        isolation.plan.feed,
        jitter=jittering(jitter_sizes(ours.calls, ours, unit)),
        collect=isolation.links.keys(),
        into=lambda key, array: measure(sample(array), ours.values[key].sampled()).error,
    )
