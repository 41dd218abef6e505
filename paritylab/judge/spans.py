"""Differences that a later layer undoes.

A layer with permuted features and the layer that expects them both stand out when taken alone.
So our side runs again and keeps its own values from such a layer onwards. If the two sides agree
again on every path, far better than either difference would allow, the span is one correct step.
"""

import contextlib
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import numpy as np

from paritylab.budgets.budget import HALF
from paritylab.core.arrays import Array, sample
from paritylab.core.errors import RunError
from paritylab.core.gaps import Gap, measure
from paritylab.graph import Call
from paritylab.isolate.links import Isolation, Link
from paritylab.judge.exact import ExactSpan
from paritylab.ops.kinds import CONTRACTS, LEARNED
from paritylab.replay.rerun import rerun
from paritylab.replay.steps import starts
from paritylab.sides.base import Side, Stop

_WAVES = 8  # a true fault can swallow a span that begins just after it, which is then tried again
_INNOCENT_LAYERS = 2  # learned layers, equal on both sides, that a span may cross

_FAR_BELOW = 10
_FAR_BELOW_IN_HALF = 2  # rounding leaves no more room below a difference of a few percent


def far_below(error: float, link: Link) -> bool:
    """Whether this little is left of what the pair showed alone."""
    return error * (_FAR_BELOW if link.unit < HALF else _FAR_BELOW_IN_HALF) <= link.gap.error


@dataclass
class Span:
    members: list[str]  # the suspects in it
    end: str = ""
    error: float = 0.0  # at its end
    failed: bool = False


@dataclass(frozen=True)
class _Open:
    """What is known of a value inside one or more spans."""

    roots: frozenset[str] = frozenset()
    variance: float = 0.0  # of the rounding allowed so far
    innocents: int = 0
    error: float = 0.0  # at the last pair


@dataclass
class _Wave:
    isolation: Isolation
    trying: Collection[str]
    spans: dict[str, Span] = field(default_factory=dict)
    inside: dict[str, _Open] = field(default_factory=dict)
    busy_until: int = 0

    def __post_init__(self) -> None:
        self.irrelevant = self.isolation.irrelevant_to(self.trying)

    def visit(self, key: str, ours: Array) -> Array | None:
        trace = self.isolation.plan.ours
        if key not in trace.producer or key in self.irrelevant:
            return None
        call = trace.producer[key]
        position = trace.position[call.name]
        if position > self.busy_until:
            raise Stop
        sources = [self.inside[k] for k in call.inputs if k in self.inside]
        state = _Open(
            frozenset(r for source in sources for r in source.roots if not self.spans[r].failed),
            max((source.variance for source in sources), default=0.0),
            max((source.innocents for source in sources), default=0),
            max((source.error for source in sources), default=0.0),
        )
        if link := self.isolation.links.get(key):
            theirs = self.isolation.substitute(link, ours)
            gap = measure(ours, theirs)
            if call.guessed and link.passed and gap.error == link.gap.error and not call.op.weights:
                return theirs  # exactly as before, so it does not depend on the span
            if call.op.kind == "softmax" and state.roots and link.budget.times(4).allows(gap):
                self._fail_unless_equal_in_logs(state.roots, ours, theirs)
            if state.roots and is_level(ours, link) and is_level(theirs, link):
                self._fail([root for root in state.roots if not self.spans[root].end])
            next_state = self._at_pair(link, call, state, gap, bool(sources))
            if next_state is None:
                return theirs
            state = next_state
        if sources or state.roots:
            self.inside[key] = state
            readers = (trace.position[reader.name] for reader in trace.consumers[key])
            self.busy_until = max(self.busy_until, *readers, 0)
            if call.op.kind == "output":
                self._fail(state.roots)
        return None

    def _at_pair(
        self, link: Link, call: Call, state: _Open, gap: Gap, disturbed: bool
    ) -> _Open | None:
        """The state to go on with, or None to go on with their value."""
        variance = state.variance + link.budget.error**2
        if not disturbed and link.passed and not link.budget.times(2).allows(gap) and not link.rule:
            # Unhooked code carried a difference here along an edge that we cannot see.
            state = _Open(frozenset(r for r, span in self.spans.items() if not span.failed))
        if not state.roots:
            if link.key not in self.trying or disturbed:
                return None
            self.spans[link.key] = Span([link.key])
            return _Open(frozenset([link.key]), variance, error=gap.error)
        spans = [self.spans[root] for root in state.roots]
        step = self.isolation.our_step(link)
        for span in spans if not link.passed else ():
            span.members.append(link.key)
        # A small difference may lie within the rounding of several steps, and still be all there.
        lingers = link.passed and 0 < state.error < 2 * gap.error
        allowed = link.budget.times(2 * math.sqrt(variance) / (link.budget.error or 1))
        if allowed.allows(gap) and not lingers:
            if not link.passed and not far_below(gap.error, link):
                self._fail(state.roots)
            for span in spans:
                span.end, span.error = link.key, max(span.error, gap.error)
                # A small fault that merely lies before a pair of cancelling layers is not undone.
                span.failed |= not far_below(gap.error, self.isolation.links[span.members[0]])
                span.failed |= link.passed and not self._undoes(span, step, state, gap)
            return None
        innocents = state.innocents + (
            link.passed and any(c.op.kind in CONTRACTS & LEARNED for c in step)
        )
        if innocents > _INNOCENT_LAYERS or (not math.isfinite(gap.error) and not gap.worst):
            self._fail(state.roots)
            return None
        return _Open(state.roots, variance, innocents, gap.error)

    def _undoes(self, span: Span, step: list[Call], state: _Open, gap: Gap) -> bool:
        """Whether a layer that is equal on both sides removed the difference, not just faded it."""
        first = self.isolation.links[span.members[0]]
        blind_to_shifts = any(
            call.op.kind in ("softmax", "attention")
            or (call.op.kind in CONTRACTS | {"opaque"} and len(call.inputs) > 1)  # Q times K
            or (call.op.kind == "norm" and not call.op.settings.get("running"))
            for call in step
        )
        # What an activation or a max-pool erased before that layer was not undone by it.
        blind_to_shifts &= all(call.op.kind not in ("activation", "pool") for call in step)
        vanished = first.gap.error > _FAR_BELOW**3 * gap.error or first.gap.error > 0.1
        if math.isinf(first.gap.error) and gap.error > _FAR_BELOW**-4:
            return False  # another shape, averaged away into coarse rounding
        at_once = not 0 < state.error < _FAR_BELOW * gap.error
        return blind_to_shifts and at_once and vanished and gap.peak > 0

    def _fail_unless_equal_in_logs(
        self, roots: Collection[str], ours: Array, theirs: Array
    ) -> None:
        """A softmax that is sure of its answer hides any small change, but undoes only a shift."""
        shown = (ours > 0) & (theirs > 0)
        logs = (np.log(x[shown].astype(np.float64)) for x in (ours, theirs))
        error = measure(*logs).error
        links = self.isolation.links
        self._fail([root for root in roots if not far_below(error, links[root])])

    def _fail(self, roots: Collection[str]) -> None:
        for root in roots:
            self.spans[root].failed = True


def is_level(values: Array, link: Link) -> bool:
    """One value everywhere, as a softmax has for its mean. Any two models agree on that."""
    part = sample(values).astype(np.float64)
    is_wide = link.unit < HALF  # in half precision, values that vary a little look level
    if not (is_wide and part.size > 1 and part.any() and np.isfinite(part).all()):
        return False
    return bool(np.ptp(part) <= link.budget.spike * np.abs(part).max())


def undone_spans(side: Side, isolation: Isolation, suspects: Collection[str]) -> list[Span]:
    """The spans that begin at one of these suspects and end in agreement."""
    ours = isolation.plan.ours
    trying, undone = set(suspects), []
    for _ in range(_WAVES):
        if not trying:
            break
        wave = _Wave(isolation, trying)
        wave.busy_until = max(ours.position[ours.producer[key].name] for key in trying)
        with contextlib.suppress(RunError):  # our own values may not fit theirs on another path
            rerun(side, isolation.plan.feed, wave.visit)
            closed = [span for span in wave.spans.values() if span.end and not span.failed]
            undone += [part for span in closed for part in _needed(side, isolation, span)]
            trying -= {key for span in closed for key in span.members}
        trying -= set(wave.spans)
    left = set(suspects).difference(*(span.members for span in undone))
    return [*undone, *_undone_in_float64(isolation, left)]


def _undone_in_float64(isolation: Isolation, suspects: set[str]) -> Iterator[Span]:
    """Two neighbours that cancel, where later steps amplify rounding too much for a run to show it."""
    for link in (link for link in isolation.links.values() if link.key in suspects):
        before = [key for key in starts(isolation.our_step(link)) if key in suspects]
        only_read_here = all(len(isolation.plan.ours.consumers[key]) == 1 for key in before)
        span = ExactSpan.of(isolation, link, before) if before and only_read_here else None
        if not span or not span.is_rounding():
            continue
        gaps = [span.gap, *span.on_other_inputs((-1.0,))]
        worst = max(gap.error for gap in gaps)
        if all(_FAR_BELOW**3 * worst < isolation.links[key].gap.error for key in before):
            yield Span([*before, link.key], link.key, span.gap.error)


def _needed(side: Side, isolation: Isolation, span: Span) -> list[Span]:
    """A fault can fade, by saturation or into coarse rounding, inside a true span that follows it."""
    later = span.members[1:]
    if not 2 <= len(later) <= _WAVES:
        return [span]
    inner = undone_spans(side, isolation, later)
    return inner if any(each.end == span.end for each in inner) else [span]
