"""Move a pair that was made a step too early or too late, before a fault is blamed on it.

A layer is paired together with the factors and offsets after it, or with one of several branches
that the other side has merged. In a correct port the next pair shows that this did no harm. With a
fault before that pair, both would differ, for two causes that undo each other. A guess inside a
formula that differs, and leaves the next pair differing too, is dropped: the splice needs no guess.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from paritylab.align.pairing import Target
from paritylab.align.views import views
from paritylab.core.arrays import Array, sample
from paritylab.core.gaps import measure
from paritylab.graph import Value
from paritylab.isolate.links import Isolation, Link
from paritylab.isolate.passes import run_plan
from paritylab.judge.case import Case
from paritylab.ops.kinds import GENERIC, LEARNED
from paritylab.replay.steps import Step, downstream, fold_padding, starts, working
from paritylab.sides.hosts import Host

_MOST_RERUNS = 3
_MOST_VIEWS = 6
_NEAR = 0.1  # values this close stand for the same thing
_OF_FORMULAS = {"arithmetic", "attention", "concat", "matmul"} | GENERIC - {"opaque"}
_LONGEST_STEP = 64
_SLACK = 4  # budgets, since the two values are a few steps from where the pair's was made for


def with_pairs_moved(host: Host, isolation: Isolation) -> Isolation:
    plan = isolation.plan
    if plan.only is not None or isolation.untrusted or not (plan.ours.wired and plan.theirs.wired):
        return isolation
    for _ in range(_MOST_RERUNS):
        if not (moves := _moves(isolation)):
            break
        targets = {key: each for key, each in isolation.plan.targets.items() if key not in moves}
        for old, pair in moves.items():
            targets |= {pair[0]: Target(pair[1], isolation.links[old].how)} if pair else {}
        moved = run_plan(host, replace(isolation.plan, targets=targets))
        if moved.failure and not isolation.failure:
            break  # our own value does not fit theirs on another path
        isolation = moved
    return isolation


def _moves(isolation: Isolation) -> dict[str, tuple[str, str] | None]:
    """For each misplaced pair, the true one, or None if it is better to have no pair there."""
    suspects = {link.key: link for link in isolation.suspects if link.isolated and not link.rule}
    moves: dict[str, tuple[str, str] | None] = {}
    for later in suspects.values():
        read = _read_by(isolation, later)
        for link in (suspects[key] for key in sorted(read & suspects.keys() - moves.keys())):
            if link.how != "map" and (pair := next(_true_pairs(isolation, link, later), None)):
                moves[link.key] = pair
            elif link.tentative and link.gap.error > _NEAR and _lies_inside_code(isolation, link):
                moves[link.key] = None
    # A guess may differ only because of a misplaced pair before it, so those move first.
    return {key: pair for key, pair in moves.items() if pair} or moves


def _read_by(isolation: Isolation, link: Link) -> set[str]:
    """The pairs before this one, looking through those that only rearrange another."""
    read = set(starts(isolation.our_step(link)))
    for before in [isolation.links[key] for key in read if key in isolation.links]:
        if before.passed and isolation.plan.ours.producer[before.key].op.only_moves:
            read |= (
                _read_by(isolation, before) if not working(isolation.our_step(before)) else set()
            )
    return read


def _lies_inside_code(isolation: Isolation, link: Link) -> bool:
    """Whether nothing but position pairs the two: they are not like layers, nor what layers read."""
    plan = isolation.plan
    sides = (plan.ours, link.key), (plan.theirs, link.partner)
    readers = [[call.op.kind in LEARNED for call in trace.consumers[key]] for trace, key in sides]
    if all(map(any, readers)) or any(trace.producer[key].guessed for trace, key in sides):
        return False
    ours, theirs = (
        [call.op.kind for call in working(fold_padding(step))]
        for step in (isolation.our_step(link), isolation.their_step(link))
    )
    is_one_op = ours == theirs and len(ours) == 1 and ours != ["attention"]
    return not is_one_op and not {*ours, *theirs}.isdisjoint(_OF_FORMULAS)


def _true_pairs(isolation: Isolation, link: Link, later: Link) -> Iterator[tuple[str, str]]:
    """Values that agree, of which one is in the pair and the other a few plain steps from it."""
    theirs = isolation.plan.theirs
    ours, partner = np.asarray(isolation.seen[link.key]), isolation.recorded(link)
    for call in _tail(tuple(isolation.their_step(link))):
        key = call.inputs[0]
        if theirs.values[key].data is not None and _agree(link, ours, theirs.load(key)):
            yield link.key, key
    for call in _tail(tuple(isolation.our_step(link))):
        key = call.inputs[0]
        if key in isolation.seen and _agree(link, np.asarray(isolation.seen[key]), partner):
            yield key, link.partner
    for key in _sums(tuple(isolation.their_step(later)), link.partner, later.partner):
        if theirs.values[key].data is not None and _agree(link, ours, theirs.load(key)):
            yield link.key, key
    for key, value in _own_sums(isolation, link, later).items():
        if _agree(link, value, partner):
            yield key, link.partner


def _tail(step: Step) -> Step:
    """The factors and offsets that end a step, the last first."""
    calls = working(step)[::-1]
    plain = (
        i for i, call in enumerate(calls) if not call.op.scales_or_shifts or len(call.inputs) > 1
    )
    return tuple(calls[: next(plain, 0)])


def _sums(step: Step, start: str, end: str) -> list[str]:
    """The values on the way from one pair to the next that add something to the first."""
    later = downstream(step, {start}) - {end}
    adding = (call for call in step if call.op.settings.get("function") == "add")
    return [key for call in adding for key in call.outputs if key in later][:_MOST_VIEWS]


def _own_sums(isolation: Isolation, link: Link, later: Link) -> Mapping[str, Array]:
    """Those sums of ours, had we gone on with our own value."""
    step = tuple(isolation.our_step(later))
    if len(step) > _LONGEST_STEP or not (keys := _sums(step, link.key, later.key)):
        return {}
    own = {link.key: np.asarray(isolation.seen[link.key])}
    changed = downstream(step, {link.key})
    calls = tuple(call for call in step if changed.intersection(call.inputs))
    case = Case.of(isolation, later).over(calls, (), own)
    return {key: case.value(key) for key in keys} if case else {}


def _agree(link: Link, ours: Array, theirs: Array) -> bool:
    budget, part = link.budget.times(_SLACK), sample(ours)
    options = views(Value(theirs.shape, ""), Value(ours.shape, ""))[:_MOST_VIEWS]
    near = (view for view in options if measure(part, sample(view.turned(theirs))).error < _NEAR)
    gaps = (measure(ours, view(theirs)) for view in near)
    return any(
        budget.allows(gap) and gap.peak and _SLACK * gap.error < link.gap.error for gap in gaps
    )
