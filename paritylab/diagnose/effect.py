"""What each fault does to the model's output when it is the only one."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from paritylab.core.arrays import Array, is_float
from paritylab.core.errors import RunError
from paritylab.core.gaps import measure
from paritylab.diagnose.explanations import Explanation
from paritylab.isolate.links import Isolation
from paritylab.ops import computable
from paritylab.replay import steps
from paritylab.replay.rerun import rerun
from paritylab.replay.steps import Step, starts
from paritylab.report.findings import Finding
from paritylab.sides.base import Side
from paritylab.sides.hosts import Host

_MOST_RUNS = 8


@dataclass(frozen=True)
class Imitation:
    """How to make our side commit one fault."""

    key: str  # the value to change
    step: Step = ()  # what they compute it with; if that is unknown, the observed change is added
    change: tuple[Array, Array] | None = None  # ours and theirs, if not those of the pair at `key`

    @classmethod
    def of(cls, explanation: Explanation, link: str, is_part: bool = False) -> "Imitation":
        """With `is_part`, the pair at `link` shows other faults too."""
        case, proof = explanation.case, explanation.proof
        step = proof.guesses[-1].step if proof and proof.case is case else ()
        # A fitted mask or map fits the observed input alone, but is still the best there is.
        if step and all(computable(call.op) for call in step):
            return cls(case.key, step)
        return cls(case.key, (), (case.ours, case.theirs)) if is_part else cls(link)


def imitations(explanation: Explanation, link: str, is_part: bool) -> dict[str, Imitation | None]:
    """By layer. None for a mistake that was only observed together with another layer's."""
    parts, proof = (explanation.finding, *explanation.finding.further), explanation.proof
    layers = [part.layer for part in parts]
    if len(set(layers)) == 1 or len({_mistake(replace(p, further=())) for p in parts}) == 1:
        return dict.fromkeys(layers, Imitation.of(explanation, link, is_part))
    ways: dict[str, Imitation | None] = dict.fromkeys(layers)
    if proof and Imitation.of(explanation, link).step and len(ways) == len(proof.guesses):
        original = {call.name: call for call in proof.case.step}
        earlier: set[int] = set()
        for layer, guess in zip(layers, proof.guesses):
            alone = (original.get(c.name) if id(c) in earlier else c for c in guess.step)
            step, earlier = tuple(filter(None, alone)), set(map(id, guess.step))
            if all(computable(call.op) for call in step):
                ways[layer] = Imitation(proof.case.key, step)
    return ways


def _mistake(fault: Finding) -> object:
    lines = repr(fault.code) if fault.cause == "code" else ""
    return fault.cause, repr(fault.a), repr(fault.b), fault.also, lines


def with_effects(
    host: Host, isolation: Isolation, faults: Mapping[str, Finding], ways: Mapping[str, Imitation]
) -> dict[str, Finding]:
    """Identical mistakes are one finding, so they are committed together and share an effect."""
    groups: dict[object, list[str]] = {}
    for key, fault in faults.items():
        groups.setdefault(_mistake(fault) if fault.confirmed else key, []).append(key)
    plan = isolation.plan
    effects: list[float | None] = []
    if len(groups) == 1:  # the two sides' own runs have shown it already
        ends = (
            key for call in plan.ours.of_kind("output") for key in (*call.outputs, *call.inputs)
        )
        drifts = (isolation.links[key].drift for key in ends if key in isolation.links)
        effects = [max((drift for drift in drifts if drift is not None), default=None)]
    if effects in ([], [None]) and groups and not plan.stuck:
        groups = {same: keys for same, keys in groups.items() if ways.keys() >= set(keys)}
        runs = [[ways[key] for key in keys] for keys in groups.values()][:_MOST_RUNS]
        effects = host.submit(_effects, isolation, runs).result()
    found = {key: effect for keys, effect in zip(groups.values(), effects) for key in keys}
    return {key: replace(fault, effect=found.get(key)) for key, fault in faults.items()}


def _effects(
    side: Side, isolation: Isolation, runs: Sequence[Sequence[Imitation]]
) -> list[float | None]:
    return [_effect(side, isolation, run) for run in runs]


def _effect(side: Side, isolation: Isolation, run: Sequence[Imitation]) -> float | None:
    trace = isolation.plan.ours
    ways = {way.key: way for way in run}
    needed = {key for way in run for key in starts(way.step)}
    outputs = {call.outputs[0] for call in trace.of_kind("output")}
    kept: dict[str, Array] = {}
    errors: list[float] = []

    def visit(key: str, ours: Array) -> Array | None:
        if key in needed:
            kept[key] = ours.copy()
        result = _committed(ways[key], isolation, kept, ours) if key in ways else None
        if result is not None and key in needed:
            kept[key] = result
        if key in outputs and trace.values[key].data is not None:
            errors.append(measure(trace.load(key), ours if result is None else result).error)
        return result

    try:
        rerun(side, isolation.plan.feed, visit)
    except RunError:  # the layers after it cannot take a value of another shape
        return None
    return max(errors) if errors and math.isfinite(max(errors)) else None


def _committed(
    way: Imitation, isolation: Isolation, kept: Mapping[str, Array], ours: Array
) -> Array:
    if not way.step:
        seen, theirs = way.change or (
            np.asarray(isolation.seen[way.key]),
            isolation.recorded(isolation.links[way.key]),
        )
        if not (ours.shape == seen.shape == theirs.shape and is_float(ours.dtype)):
            return theirs
        with np.errstate(invalid="ignore"):  # after an overflow
            return np.asarray(
                ours.astype(np.float64) - seen.astype(np.float64) + theirs.astype(np.float64)
            )
    return steps.run(way.step, kept, np.float64 if ours.dtype == np.float64 else np.float32)[
        way.key
    ]
