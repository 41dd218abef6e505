"""Run isolation, and again wherever its result suggests better pairs."""

from collections.abc import Mapping
from dataclasses import replace

from paritylab.align.pairing import Target
from paritylab.isolate.likeness import lacking_step, likeliest_pair
from paritylab.isolate.links import Isolation, Plan
from paritylab.isolate.substitution import isolate
from paritylab.sides.hosts import Host

_MOST_FRUITLESS = 8  # guesses after which no more values agreed
_MOST_GUESSES = 128


def run_isolation(host: Host, plan: Plan) -> Isolation:
    isolation, fruitless = run_plan(host, plan), 0
    for _ in range(_MOST_GUESSES if plan.only is None else 0):
        if fruitless == _MOST_FRUITLESS or not (found := likeliest_pair(isolation)):
            break
        before, isolation = isolation, _with(host, isolation, found)
        # Where the other side lacks a step, our next layer resembles theirs, and would be blamed.
        if lacking := lacking_step(before):
            isolation = max(isolation, _with(host, before, lacking), key=_agreeing)
        fruitless += _agreeing(isolation) <= _agreeing(before)
    return isolation


def _with(host: Host, isolation: Isolation, targets: Mapping[str, Target]) -> Isolation:
    return run_plan(host, replace(isolation.plan, targets={**isolation.plan.targets, **targets}))


def _agreeing(isolation: Isolation) -> int:
    return sum(link.passed for link in isolation.links.values())


def run_plan(host: Host, plan: Plan) -> Isolation:
    return Isolation(plan, *host.submit(isolate, plan).result())
