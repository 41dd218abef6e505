"""Pair a mark or a dumped tensor that has no name or place to go by, once it no longer agrees.

Such values are paired by agreeing with ours, which a fault ends. The first of our unpaired values
that one of them closely resembles is where the fault shows; pairing it lets the rest agree again.
"""

import itertools

import numpy as np

from paritylab.align.names import named_values, normalised
from paritylab.align.pairing import Target
from paritylab.align.views import views
from paritylab.core.arrays import is_float, sample
from paritylab.core.gaps import measure
from paritylab.graph import Trace, Value
from paritylab.isolate.links import Isolation
from paritylab.ops.kinds import LINEAR

_RESEMBLES = 0.9  # unrelated tensors are about 1.4 apart
_MOST_VALUES = 400


def likeliest_pair(isolation: Isolation) -> dict[str, Target]:
    plan = isolation.plan
    ours = _unpaired(plan.ours, set(isolation.links))
    theirs = _unpaired(plan.theirs, isolation.partners)
    if not plan.theirs.wired:  # a name that we know stands for a value that is paired already
        known = set(map(normalised, named_values(plan.ours)))
        theirs = [key for key in theirs if not plan.ours.wired or normalised(key) not in known]
    ends = [key for call in plan.ours.of_kind("output") for key in (*call.outputs, *call.inputs)]
    if isolation.suspects and plan.theirs.wired:  # only what lies within a step that differs
        within = {
            key
            for link in isolation.suspects
            for call in isolation.their_step(link)
            for key in call.outputs
        }
        theirs = [key for key in theirs if key in within]
    elif not isolation.suspects and not isolation.links.keys().isdisjoint(ends):
        return {}
    ours = [key for key in ours if key in isolation.seen][:_MOST_VALUES]
    errors = {
        (key, other): _distance(isolation, key, plan.theirs.values[other])
        for key, other in itertools.product(ours, theirs[:_MOST_VALUES])
        if plan.ours.values[key].size == plan.theirs.values[other].size
        and (_is_bare(plan.ours, key) or _is_bare(plan.theirs, other))
    }
    closest: dict[str, str] = {}
    taken: set[str] = set()
    for (key, other), error in sorted(errors.items(), key=lambda item: item[1]):
        if error < _RESEMBLES and key not in closest and other not in taken:
            closest[key] = other
            taken.add(other)
    first = next((key for key in ours if key in closest), None)
    return {first: Target(closest[first], "likeness", tentative=True)} if first else {}


def lacking_step(isolation: Isolation) -> dict[str, Target]:
    """The pairs that would hold if a dump's model lacked the step after our last pair."""
    ours, links = isolation.plan.ours, isolation.links
    last = next(reversed(list(links.values())), None)
    if isolation.plan.theirs.wired or not last or not last.passed:
        return {}
    for call in ours.consumers[last.key]:
        keeps_shape = ours.values[call.outputs[0]].shape == ours.values[last.key].shape
        if len(call.inputs) == 1 and keeps_shape and call.op.kind not in (*LINEAR, "output"):
            return {
                last.key: Target(last.partner, last.how),
                call.outputs[0]: Target(last.partner, "likeness", tentative=True),
            }
    return {}


def _is_bare(trace: Trace, key: str) -> bool:
    op = trace.producer[key].op
    return op.kind in ("opaque", "mark") and not op.settings and not op.weights


def _unpaired(trace: Trace, paired: set[str]) -> list[str]:
    computed = (key for call in trace.calls if not call.op.only_moves for key in call.outputs)
    return [key for key in computed if key not in paired and is_float(trace.values[key].dtype)]


def _distance(isolation: Isolation, key: str, other: Value) -> float:
    if other.data is None:
        return np.inf
    ours, theirs = sample(np.asarray(isolation.seen[key])), np.asarray(other.data)
    options = views(other, isolation.plan.ours.values[key])[:4]
    errors = (measure(ours, sample(view.turned(theirs))).error for view in options)
    return min(errors, default=np.inf)
