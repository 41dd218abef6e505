"""The parts of B that hold a fault and could be tested alone, the smallest first.

A part must hold the fix as well as the fault. Where B lacks a step or has one too many, the fix
is in the code around its layers, so the part must reach beyond them.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from paritylab.graph import Call, Scope, Trace, Value
from paritylab.isolate.links import Link, oriented
from paritylab.ops.kinds import LEARNED
from paritylab.pipeline.outcome import Outcome
from paritylab.pipeline.rows import computes, steps_of

_MOST_ENDS = 4  # tried on each side of a span
_FURTHEST_START = 64  # pairs before the fault


@dataclass(frozen=True)
class Region:
    """A call of a module, a span of B's graph or, with neither, the whole model."""

    end: str  # B's key of the result
    link: str  # our key of the pair there
    inside: frozenset[str]  # our keys of all its pairs
    scope: str = ""
    starts: tuple[str, ...] = ()  # B's keys of the values that a span reads

    @property
    def is_whole(self) -> bool:
        return not (self.scope or self.starts)


class Regions:
    def __init__(self, outcome: Outcome) -> None:
        self.isolation, self.undone = outcome.isolation, outcome.undone
        plan = self.isolation.plan
        self.a, self.b = oriented(plan, plan.ours, plan.theirs)
        self.links = list(self.isolation.links.values())
        self.key_a, self.key_b = oriented(
            plan, {x.key: x.key for x in self.links}, {x.key: x.partner for x in self.links}
        )

    def around(self, fault: Link | None) -> list[Region]:
        """Without a pair, a fault belongs to the model as a whole."""
        smaller = [*self._spans(fault), *self._modules(fault)] if fault else []
        ends = (x for x in self.links if self.b.producer[self.key_b[x.key]].op.kind == "output")
        everything = frozenset(self.isolation.links)
        whole = (Region(self.key_b[end.key], end.key, everything) for end in ends)
        return [*filter(self._has_plain_ends, smaller), *islice(whole, _MOST_ENDS)]

    def _spans(self, fault: Link) -> Iterator[Region]:
        step = self._steps(fault)[1]
        if self._is_like_for_like(fault) and self._needs(fault) <= _read_by(step):
            starts = _read_by(step) - _made_by(step)
            yield self._region(fault, step, starts=tuple(sorted(starts)))
        at, place = self.links.index(fault), self.key_b[fault.key]
        later = (x for x in self.links[at + 1 :] if self._follows(x, place))
        for end in islice(later, _MOST_ENDS):
            known = {self.key_b[x.key] for x in self.links[:at]} - {place}
            calls = self.b.segment(self.key_b[end.key], known)
            if starts := (_read_by(calls) | self._needs(fault)) - _made_by(calls):
                yield self._region(end, calls, starts=tuple(sorted(starts)))
            # Some frameworks cannot take two values of which one follows from the other.
            earlier = reversed(self.links[max(at - _FURTHEST_START, 0) : at])
            cuts = (x for x in earlier if self.key_b[x.key] != place and self._cuts(x, end))
            for start in islice(cuts, _MOST_ENDS):
                calls = self.b.segment(self.key_b[end.key], {self.key_b[start.key]})
                if place in _made_by(calls):
                    yield self._region(end, calls, starts=(self.key_b[start.key],))

    def _modules(self, fault: Link) -> Iterator[Region]:
        step, place = self._steps(fault)[1], self.key_b[fault.key]
        for name in self.b.ancestry(self.b.producer[place]):
            scope = self.b.scopes[name]
            calls = [call for call in self.b.calls if name in self.b.ancestry(call)]
            made = _made_by(calls)
            ends = [
                link
                for link in self.links[self.links.index(fault) :]
                if (key := self.key_b[link.key]) in scope.outputs
                and (key == place or self._follows(link, place))
            ]
            has_step = _made_by(_computing(step)) <= made
            has_inputs = self._needs(fault) <= {*scope.inputs, *made, *_read_by([*calls, *step])}
            if ends and has_step and has_inputs and self._holds_fix(fault, scope, calls, ends[-1]):
                yield self._region(ends[-1], calls, scope=name)

    def _region(
        self, end: Link, calls: Sequence[Call], scope: str = "", starts: tuple[str, ...] = ()
    ) -> Region:
        made, last = _made_by(calls), self.links.index(end)
        inside = frozenset(x.key for x in self.links[: last + 1] if self.key_b[x.key] in made)
        return Region(self.key_b[end.key], end.key, inside, scope, starts)

    def _holds_fix(self, fault: Link, scope: Scope, calls: Sequence[Call], end: Link) -> bool:
        steps = self._steps(fault)
        if self._is_like_for_like(fault) and not any(map(_pads_apart, (*steps[0], *steps[1]))):
            return True
        if self._needs(fault) <= _made_by(calls) and self.key_b[fault.key] not in scope.outputs:
            return True  # it reaches beyond the step at both ends
        # A's block that ends where this one does has the whole step, so this one should have it.
        blocks = self.a.ancestry(self.a.producer[self.key_a[end.key]])
        return len(_computing(calls)) > 1 and any(
            self.key_a[end.key] in self.a.scopes[block].outputs
            and all(block in self.a.ancestry(call) for call in steps[0])
            and len({call.layer for call in self.a.calls if block in self.a.ancestry(call)}) > 1
            for block in blocks
        )

    def _steps(self, fault: Link) -> tuple[list[Call], list[Call]]:
        """A's and B's, without the making of masks and tables if those agree."""
        steps = steps_of(self.isolation, fault)
        a, b = map(_fed, steps)
        tables_a, tables_b = (
            [trace.values[key] for key in (_read_by(fed) & _made_by(step)) - _made_by(fed)]
            for trace, step, fed in zip((self.a, self.b), steps, (a, b))
        )
        agree = all(any(_same(x, y) for x in tables_a) for y in tables_b)
        return (a, b) if agree else steps

    def _is_like_for_like(self, fault: Link) -> bool:
        a, b = ({c.layer for c in _computing(step)} for step in self._steps(fault))
        return len(a) == len(b) > 0

    def _needs(self, fault: Link) -> set[str]:
        """B's keys of the pairs that A's step reads."""
        read = _read_by(self._steps(fault)[0])
        return {self.key_b[key] for key, key_a in self.key_a.items() if key_a in read}

    def _follows(self, link: Link, key_b: str) -> bool:
        return key_b in _read_by(self.b.segment(self.key_b[link.key], {key_b}))

    def _cuts(self, start: Link, end: Link) -> bool:
        """Whether the inputs reach `end` only through `start`, on both sides."""
        sides = (self.a, self.key_a), (self.b, self.key_b)
        return not any(
            _reaches_input(trace, keys[end.key], keys[start.key]) for trace, keys in sides
        )

    def _has_plain_ends(self, region: Region) -> bool:
        """Where a difference is yet to be undone, one side's values mean nothing to the other."""
        steps = (self.isolation.our_step(self.isolation.links[key]) for key in region.inside)
        edge = {key for step in steps for key in _read_by(step)} - region.inside
        return self.undone.isdisjoint({region.link, *edge})


def _reaches_input(trace: Trace, end: str, start: str) -> bool:
    return any(call.op.kind == "input" for call in trace.segment(end, {start}))


def _fed(step: Sequence[Call]) -> list[Call]:
    """The calls that depend on a value from before the step."""
    constants: set[str] = set()
    for call in step:
        if constants.issuperset(call.inputs) and call.op.kind not in ("input", *LEARNED):
            constants.update(call.outputs)
    return [call for call in step if constants.isdisjoint(call.outputs)]


def _same(x: Value, y: Value) -> bool:
    return x.shape == y.shape and np.allclose(x.sampled(), y.sampled(), rtol=1e-6, atol=1e-6)


def _pads_apart(call: Call) -> bool:
    """Few layers pad unevenly themselves, so that takes a step of its own before them."""
    pairs = () if call.op.kind == "opaque" else call.op.settings.get("padding", ())
    return call.op.kind == "pad" or any(before != after for before, after in pairs)


def _computing(calls: Iterable[Call]) -> list[Call]:
    return list(filter(computes, calls))


def _read_by(calls: Iterable[Call]) -> set[str]:
    return {key for call in calls for key in call.inputs}


def _made_by(calls: Iterable[Call]) -> set[str]:
    return {key for call in calls for key in call.outputs}
