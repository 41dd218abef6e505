"""What a wired trace reveals about a bare dump of the same model."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from paritylab.align.names import named_values, normalised
from paritylab.align.pairing import Target
from paritylab.graph import Trace
from paritylab.ops import evaluate


def in_running_order(dump: Trace, named: Trace, partners: Mapping[str, str]) -> Trace:
    """`partners` maps the dump's keys to the other's. An unpaired call stays after its neighbour."""
    places, place = {}, -1
    for call in dump.calls:
        if partner := partners.get(call.outputs[0]):
            place = named.position[named.producer[partner].name]
        places[call.name] = place
    return replace(dump, calls=tuple(sorted(dump.calls, key=lambda call: places[call.name])))


def overwritten_by(named: Trace, key: str, dump: Trace, other: str) -> str | None:
    """The activation whose result a hook holds for `key`, if it did not copy and that ran in place.

    The sign of it is that the dump has no value below the activation's least, while `key` has.
    """
    value, end = named.values[key], key
    while len(readers := named.consumers[end]) == 1 and readers[0].op.kind == "arithmetic":
        end = readers[0].outputs[0]
    if len(readers) != 1 or readers[0].op.kind != "activation" or readers[0].op.weights:
        return None
    floor = 1.01 * min(evaluate(readers[0].op, [np.linspace(-20, 20, 4001)])[0].min(), 0)
    ours = np.asarray(value.data if value.sample is None else value.sample)
    often_below = ours.size and np.count_nonzero(ours < floor) >= max(8, ours.size // 100)
    return readers[0].outputs[0] if often_below and (dump.load(other) >= floor).all() else None


def targets_by_name(ours: Trace, theirs: Trace) -> dict[str, Target]:
    """A dump has only names. A hook that saves by name leaves a repeated layer's last call."""
    named, dump = (ours, theirs) if ours.wired else (theirs, ours)
    exact, kept = named_values(named), named_values(dump)
    numbered = {name.partition("#")[0] for name in kept if "#" in name}
    latest = sorted(exact, key=lambda name: named.position[named.producer[exact[name]].name])
    exact |= {
        base: exact[name] for name in latest if (base := name.partition("#")[0]) not in numbered
    }
    loose = {normalised(name): key for name, key in exact.items()}
    targets: dict[str, Target] = {}
    for name, other in kept.items():
        if key := exact.get(name) or loose.get(normalised(name)):
            key, other = (key, other) if named is ours else (other, key)
            targets.setdefault(key, Target(other, "name" if name in exact else "normalised name"))
    for key, target in list(targets.items()) if named is ours and ours.wired else ():
        later = overwritten_by(ours, key, dump, target.key)
        rival = targets.get(later or "", target)
        if later and np.array_equal(dump.load(rival.key), dump.load(target.key)):
            targets[later] = rival
            del targets[key]
    return targets
