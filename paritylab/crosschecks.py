"""Checks of the whole model, for what judging each layer alone cannot show."""

import math
from dataclasses import replace

import numpy as np

from paritylab.arrays import Array, roundoff, sample
from paritylab.diagnose.naming import main_calls
from paritylab.diagnose.outcome import Outcome
from paritylab.findings import Finding
from paritylab.graph import Trace
from paritylab.isolate.links import Isolation, Link
from paritylab.isolate.sensitivity import model_sensitivity
from paritylab.judge.measure import measure
from paritylab.recording import Run
from paritylab.sides.base import Feed, Side, Stop
from paritylab.sides.hosts import Host

_MARGIN = 30  # the jitter is one random draw, and a chaotic model amplifies each draw differently


def unrepeatable(run: Run) -> str | None:
    """Why this side cannot be trusted, if a second run on the same input gives other values."""
    layer = run.host.submit(_first_to_change, run.feed, run.trace).result()
    return layer and (
        f"{run.host.role} is not repeatable: two runs on one input first differ at "
        f"'{layer}'. Turn off its randomness, or pass the noise in as an input."
    )


def _first_to_change(side: Side, feed: Feed, trace: Trace) -> str | None:
    changed: list[str] = []

    def visit(key: str, array: Array) -> None:
        if value := trace.values.get(key):
            error = measure(value.sampled(), sample(array)).error
            if error > max(1e-4, 4 * roundoff(value.dtype)):
                changed.append(trace.producer[key].layer)
                raise Stop

    side.rerun(feed, visit)
    return next(iter(changed), None)


def left_random(a: Run, b: Run) -> str | None:
    """Dropout on both sides, which a fixed seed can make agree by accident."""
    active = [[call for call in run.trace.calls if call.op.is_random] for run in (a, b)]
    if not all(active):
        return None
    return (
        f"Both sides are not repeatable: dropout is active at '{active[0][0].layer}'. "
        "Put the models in inference mode, or compare them in training with --train."
    )


def add_amplified_fault(host: Host, outcome: Outcome) -> None:
    """Catch an error in values too faint to show in their own layer, which later layers amplify.

    Every layer passed, so the outputs may be no further apart than rounding can carry them.
    """
    isolation = outcome.isolation
    links = list(isolation.links.values())
    excused = any(link.rule or link.masked or not link.isolated for link in links)
    if outcome.faults or excused or not host.profile.live or isolation.plan.only is not None:
        return
    plain = math.hypot(*(link.budget.error for link in links))
    ends = [link for link in links if isolation.plan.ours.producer[link.key].op.kind == "output"]
    if not any((link.drift or 0) > _MARGIN * plain for link in ends):
        return
    moved = host.submit(model_sensitivity, isolation, max(link.unit for link in links)).result()
    beyond = [
        link
        for link in links
        if link.key not in outcome.undone
        and (link.drift or 0) > _MARGIN * max(plain, moved.get(link.key, 1))
    ]
    if any(link.key == end.key for link in beyond for end in ends):
        earlier = (
            link
            for link in links
            if link.key not in outcome.undone and _partly_apart(isolation, link)
        )
        link = min([*earlier, beyond[0]], key=links.index)
        outcome.faults[link.key] = replace(_located(isolation, link), effect=ends[0].drift)


def _partly_apart(isolation: Isolation, link: Link) -> bool:
    ours, theirs = isolation.plan.ours.values[link.key].sampled(), sample(isolation.recorded(link))
    return ours.shape == theirs.shape and bool(np.mean(~np.isclose(ours, theirs, 1e-2, 0)) > 0.01)


def _located(isolation: Isolation, link: Link) -> Finding:
    a, b = main_calls(isolation, link)
    text = "Values too faint to exceed this layer's budget differ, and later layers amplify them."
    return Finding(
        a.layer, b.layer, "unknown", False, explanation=text, source=b.source, certain=False
    )
