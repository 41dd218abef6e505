"""Run isolation, and again wherever its result suggests better pairs."""

from dataclasses import replace

from paritylab.isolate.likeness import likeliest_pair
from paritylab.isolate.links import Isolation, Plan
from paritylab.isolate.substitution import isolate
from paritylab.sides.hosts import Host

_MOST_RERUNS = 8


def run_isolation(host: Host, plan: Plan) -> Isolation:
    isolation = run_plan(host, plan)
    for _ in range(_MOST_RERUNS):
        if plan.only is not None or not (found := likeliest_pair(isolation)):
            break
        isolation = run_plan(
            host, replace(isolation.plan, targets={**isolation.plan.targets, **found})
        )
    return isolation


def run_plan(host: Host, plan: Plan) -> Isolation:
    return Isolation(plan, *host.submit(isolate, plan).result())
