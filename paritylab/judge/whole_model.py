"""Catch an error in values too faint to show in their own layer, which later layers amplify."""

import math
from collections.abc import Container
from dataclasses import replace

import numpy as np

from paritylab.core.arrays import sample
from paritylab.isolate.links import Isolation, Link
from paritylab.isolate.main_calls import main_calls
from paritylab.judge.sensitivity import model_sensitivity
from paritylab.report.findings import Finding
from paritylab.sides.hosts import Host

_MARGIN = 30  # the jitter is one random draw, and a chaotic model amplifies each draw differently


def amplified_fault(host: Host, isolation: Isolation, undone: Container[str]) -> dict[str, Finding]:
    """Where the sides part, if every pair passed and yet rounding cannot explain the outputs."""
    links = list(isolation.links.values())
    excused = any(link.rule or link.masked or not link.isolated for link in links)
    if excused or not host.profile.live or isolation.plan.only is not None:
        return {}
    plain = math.hypot(*(link.budget.error for link in links))
    ends = [link for link in links if isolation.plan.ours.producer[link.key].op.kind == "output"]
    if not any((link.drift or 0) > _MARGIN * plain for link in ends):
        return {}
    moved = host.submit(model_sensitivity, isolation, max(link.unit for link in links)).result()
    beyond = [
        link
        for link in links
        if link.key not in undone
        and (link.drift or 0) > _MARGIN * max(plain, moved.get(link.key, 1))
    ]
    if any(link.key == end.key for link in beyond for end in ends):
        earlier = (
            link for link in links if link.key not in undone and _partly_apart(isolation, link)
        )
        link = min([*earlier, beyond[0]], key=links.index)
        return {link.key: replace(_located(isolation, link), effect=ends[0].drift)}
    return {}


def _partly_apart(isolation: Isolation, link: Link) -> bool:
    ours, theirs = isolation.plan.ours.values[link.key].sampled(), sample(isolation.recorded(link))
    return ours.shape == theirs.shape and bool(np.mean(~np.isclose(ours, theirs, 1e-2, 0)) > 0.01)


def _located(isolation: Isolation, link: Link) -> Finding:
    a, b = main_calls(isolation, link)
    text = "Values too faint to exceed this layer's budget differ, and later layers amplify them."
    return Finding(
        a.layer, b.layer, "unknown", False, explanation=text, source=b.source, certain=False
    )
