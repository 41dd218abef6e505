"""Run isolation, and again wherever its result suggests better pairs."""

from dataclasses import replace

from paritylab.isolate.likeness import likeliest_pair
from paritylab.isolate.links import Isolation, Link, Plan
from paritylab.isolate.substitution import isolate
from paritylab.sides.hosts import Host

_MOST_RERUNS = 8
_NEAR = 1e-3  # an error this small is not what a change of shape leaves


def run_isolation(host: Host, plan: Plan) -> Isolation:
    isolation = _without_misfits(host, _run(host, plan))
    for _ in range(_MOST_RERUNS):
        if plan.only is not None or not (found := likeliest_pair(isolation)):
            break
        isolation = _run(host, replace(isolation.plan, targets={**isolation.plan.targets, **found}))
    return isolation


def _run(host: Host, plan: Plan) -> Isolation:
    return Isolation(plan, *host.submit(isolate, plan).result())


def _without_misfits(host: Host, isolation: Isolation) -> Isolation:
    """Two formulas for one result have steps that position pairs, though their shapes differ.

    If the sides agree without such a pair, it was no true one.
    """
    best, dropped = isolation, set[str]()
    for _ in range(_MOST_RERUNS):
        if not (misfits := _misfits(isolation) - dropped):
            break
        dropped |= misfits
        targets = {key: each for key, each in isolation.plan.targets.items() if key not in dropped}
        isolation = _run(host, replace(isolation.plan, targets=targets))
        if _agrees_after(isolation, dropped):
            best = isolation
    return best


def _misfits(isolation: Isolation) -> set[str]:
    """Doubtful pairs of two shapes, inside a layer or in a run that they may have ended."""
    trace = isolation.plan.ours
    return {
        link.key
        for link in isolation.suspects
        if link.tentative and link.drift is None
        for reader in trace.consumers[link.key]
        if isolation.failure or reader.layer == trace.producer[link.key].layer
    }


def _agrees_after(isolation: Isolation, dropped: set[str]) -> bool:
    def follows(link: Link) -> bool:
        return any(dropped.intersection(call.outputs) for call in isolation.our_step(link))

    after = list(filter(follows, isolation.links.values()))
    return bool(after) and all(link.passed or link.gap.error < _NEAR for link in after)
