"""Splice the two steps of a `Case`, and make findings and narrower cases of the result."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from paritylab.core.arrays import Array
from paritylab.core.errors import RunError
from paritylab.core.gaps import measure
from paritylab.diagnose.naming import fix_in_b, located
from paritylab.diagnose.splice.differences import MOST_EFFORT, Difference, splice
from paritylab.diagnose.splice.matching import Reading, Tolerance, difference
from paritylab.diagnose.splice.names import OF_MODULES
from paritylab.diagnose.splice.opening import unopened
from paritylab.diagnose.splice.pieces import Piece, Stretch, line_of
from paritylab.diagnose.splice.programs import Program, rearranges, unported
from paritylab.diagnose.splice.uses import following
from paritylab.graph import Call, weight_size
from paritylab.isolate.links import Isolation
from paritylab.judge.case import Case, Effort
from paritylab.judge.reframe import mirrored
from paritylab.ops.kinds import LEARNED
from paritylab.replay.rerun import rerun
from paritylab.replay.steps import Step, maker
from paritylab.report.findings import Finding
from paritylab.sides.base import Side
from paritylab.sides.hosts import Host

_LEAST_EFFORT = MOST_EFFORT / 12  # what is left for each span once many have been searched


@dataclass
class Splicer:
    """Splices the spans of one diff, which share an allowance of effort."""

    host: Host
    spent: float = 0.0

    def differences(self, case: Case) -> list[Difference]:
        """None are found where a side is a dump, or the step cannot be run on the other's values."""
        plan, mirror = case.isolation.plan, mirrored(case)
        if not (mirror and plan.ours.wired and case.link.isolated):
            return []
        effort = Effort(start := -max(MOST_EFFORT - self.spent / 2, _LEAST_EFFORT))
        live = partial(self._run_live, case.isolation, effort)
        ours = Program(plan.ours, case.step, case.key, case.value, live, {case.key: case.ours})
        theirs = Program(plan.theirs, case.their_step, mirror.key, mirror.value)
        ways = [(case, ours, theirs), (mirror, theirs, ours)]
        if mirror.replayable and not case.replayable:
            ways.reverse()  # a replay costs far less than a run of the model
        found = _spliced(*ways[0], effort)
        if not all(each.is_short for each in found) and effort.spent < 0:
            found = min(found, _spliced(*ways[1], effort), key=_length)
        self.spent += effort.spent - start
        return found

    def _run_live(
        self, isolation: Isolation, effort: Effort, call: Call, inputs: Sequence[Array]
    ) -> list[Array] | None:
        trace = isolation.plan.ours
        if call.guessed or call.name in isolation.plan.stuck or call.op.is_random:
            return None
        for each in trace.calls[: trace.position[call.name] + 1]:
            effort.spent += 1e5 + weight_size(each) + 4 * trace.values[each.outputs[0]].size
        given = dict(zip(map(unported, call.inputs), inputs))
        return self.host.submit(_run_call, isolation, given, call.outputs).result()


def _run_call(
    side: Side, isolation: Isolation, given: dict[str, Array], outputs: Sequence[str]
) -> list[Array] | None:
    """Run the model as isolation did, as far as one call, which gets these inputs."""
    usual = isolation.substituting()

    def substitute(key: str, ours: Array) -> Array | None:
        return np.asarray(given[key], order="C") if key in given else usual(key, ours)

    with suppress(RunError, KeyError):  # the call cannot take these values, or is not reached
        found: dict[str, Array] = rerun(side, isolation.plan.feed, substitute, collect=outputs)
        return [found[key] for key in outputs]
    return None


def _spliced(case: Case, ours: Program, theirs: Program, effort: Effort) -> list[Difference]:
    before = min(difference(case.ours, case.theirs), case.distance.error)
    allowed = Tolerance(case.link.unit).within(before)

    def error_at_end(result: Array | None) -> float:
        gap = case.gap(result)
        error = min(gap.error, difference(result, case.theirs))
        agrees = error <= allowed or (case.budget.allows(gap) and error < before / 2)
        return error if agrees else math.inf

    end = Reading(theirs.end, case.theirs, case.theirs.shape, before, case.link.view)
    ours_is_a = case.isolation.plan.ours_is_a
    return splice(
        ours, theirs, case.link.unit,
        ours_is_a=ours_is_a, end=end, error_at_end=error_at_end, effort=effort,
    )  # fmt: skip


def _length(differences: Sequence[Difference]) -> int:
    stretches = (stretch for each in differences for stretch in each.sides)
    return max(len({line_of(call) or call.name for call in s.working}) for s in stretches)


def narrowed_to(case: Case, found: Difference, part: Piece) -> Case | None:
    """The case for one splice of a difference. None if it lies inside an op that was opened."""
    ((key, reading),) = part.splices.items()
    (ours, theirs), view = (part.ours, part.theirs), reading.view
    key, partner = unported(key), reading.key
    if not view or not all(map(_is_recorded, (ours, theirs))):
        return None
    if found.ours_is_a != case.isolation.plan.ours_is_a:
        view = view.inverse(theirs.program.value(partner).shape)
        ours, theirs, key, partner = theirs, ours, partner, key
    step, their_step = _recorded(ours, case.step), _recorded(theirs, case.their_step)
    mine, other = (
        ours.program.value(key),
        np.asarray(view(theirs.program.value(partner)), order="C"),
    )
    link = replace(case.link, key=key, partner=partner, view=view, gap=measure(mine, other))
    return replace(
        case, link=link, key=key, step=step, observed=step, their_step=their_step,
        ours=mine, theirs=other, effort=Effort(),
    )  # fmt: skip


def _is_recorded(stretch: Stretch) -> bool:
    program = stretch.program
    keys = (*stretch.ends, *program.activations.intersection(stretch.reads))
    return all(key in program.trace.values for key in keys)


def _recorded(stretch: Stretch, step: Step) -> Step:
    names = {unopened(stretch.program, call).name for call in stretch.calls}
    return tuple(call for call in step if call.name in names)


def _blamed(stretch: Stretch, own: Step) -> Call:
    """The first call that differs. If there is none: the layer that reads a table, or the one before."""
    program = stretch.program
    is_table = program.activations.isdisjoint(stretch.ends)
    users = following(program, stretch.ends, rearranges) if is_table else ()
    layers = (call for _, call in users if call.op.kind in LEARNED)
    main = (call for call in own if program.activations.intersection(call.outputs))
    for call in (*main, *own, *stretch.working, *layers, *stretch.calls):
        if call.op.kind != "output":
            return call
    key = stretch.ends[0]
    return maker(program.trace, key) if key in program.trace.producer else program.maker(key)


def _module(stretch: Stretch, call: Call) -> str:
    scope = stretch.program.trace.scopes.get(call.parent)
    return scope.name if scope and scope.outputs else call.layer


def finding(case: Case, found: Difference) -> Finding:
    """Confirmed if the splice is a proof. Otherwise it shows where the difference starts."""
    wording = found.wording
    calls = list(map(_blamed, found.sides, wording.own))
    layers = [call.layer for call in calls]
    if wording.cause in OF_MODULES:
        layers = list(map(_module, found.sides, calls))
    elif wording.cause == "missing-layer":
        layers = [next(iter(side.modules), layer) for side, layer in zip(found.sides, layers)]
    place = replace(
        located(case, "unknown"),
        layer=layers[0],
        layer_b=layers[1],
        source=line_of(calls[1]),
        code=found.code,
    )
    if not found.is_proven:
        return place
    ops = wording.ops if wording.cause in ("code", "resize", "rope") else None
    own_fix = fix_in_b(case.isolation.plan, wording.cause, *ops) if ops else None
    return replace(
        place,
        cause=wording.cause,
        confirmed=True,
        a=wording.values[0],
        b=wording.values[1],
        explanation=wording.explanation,
        fix=own_fix or wording.fix,
        proof=found.piece.left,
    )
