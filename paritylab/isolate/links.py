"""What isolation is given, and what it finds."""

import itertools
from collections.abc import Collection, Container, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np

from paritylab.align.pairing import Target
from paritylab.align.views import View
from paritylab.budgets.budget import Budget
from paritylab.budgets.masks import hidden_in
from paritylab.budgets.tolerances import Tolerance
from paritylab.core.arrays import Array, Shape, Tensor
from paritylab.core.gaps import Gap
from paritylab.graph import Call, Trace
from paritylab.isolate.resizing import follows_sizes, resized
from paritylab.sides.base import Feed
from paritylab.tape import Visit


@dataclass(frozen=True)
class Plan:
    ours: Trace
    theirs: Trace
    ours_is_a: bool
    feed: Feed  # ours
    targets: Mapping[str, Target]
    folder: Path
    tolerances: tuple[Tolerance, ...] = ()
    masks: list[Array] = field(default_factory=list)
    stuck: frozenset[str] = frozenset()  # our calls that can only repeat their recorded output
    only: frozenset[str] | None = None  # the targets to judge, if not all; the rest just feed them
    optional: frozenset[str] = frozenset()  # targets that are passed over unless they agree


@dataclass(frozen=True)
class Link:
    """A pair of values, compared on identical inputs."""

    key: str  # ours
    partner: str  # theirs
    view: View  # from their layout to ours
    how: str
    gap: Gap
    budget: Budget
    unit: float  # the roundoff of the step's coarsest type
    passed: bool
    drift: float | None  # the error when each side runs on its own
    tentative: bool = False
    rule: Tolerance | None = None
    masked: bool = False  # positions hidden by a padding mask were left out
    isolated: bool = True  # False if the step could not be run again


@dataclass(frozen=True)
class Isolation:
    plan: Plan
    links: Mapping[str, Link]  # by our key, in our order
    seen: Mapping[str, Tensor]  # what we computed, for values that are unpaired or differ
    failure: str = ""  # why the run ended early
    passed_over: Mapping[str, Link] = field(default_factory=dict)  # optional pairs that differ
    untrusted: str = ""  # why the pairs from some point on were left out

    @cached_property
    def partners(self) -> set[str]:
        return {link.partner for link in self.links.values()}

    @property
    def suspects(self) -> list[Link]:
        return [link for link in self.links.values() if not link.passed]

    def recorded(self, link: Link) -> Array:
        """Their value, in our layout."""
        return link.view(self.plan.theirs.load(link.partner))

    def substitute(self, link: Link, ours: Array) -> Array:
        """What takes the place of our value: theirs, except at hidden positions."""
        theirs = self.recorded(link)
        hidden = hidden_in(ours.shape, self.plan.masks, (ours, theirs)) if link.masked else None
        return theirs if hidden is None else np.where(hidden, ours, theirs)

    def substituting(self, leaving: Container[str] = ()) -> Visit:
        """For `rerun`: go on with their value at each pair, apart from those to leave alone."""
        links = self.links
        return lambda key, ours: (
            self.substitute(links[key], ours) if key in links and key not in leaving else None
        )

    def passed_on(self, key: str) -> Array:
        """The value as our later layers received it."""
        if key not in self.links:
            return np.asarray(self.seen[key])
        link = self.links[key]
        return (
            self.substitute(link, np.asarray(self.seen[key]))
            if link.masked
            else self.recorded(link)
        )

    def irrelevant_to(self, keys: Collection[str]) -> set[str]:
        """The pairs that a run need not substitute, to repeat these pairs and all after them."""
        if any(call.guessed for call in self.plan.ours.calls):
            return set()  # unhooked code may read any earlier value
        # From a pair whose shapes differ onwards, our own values no longer fit theirs.
        before = set(
            itertools.takewhile(
                lambda key: key not in keys and self.links[key].drift is not None, self.links
            )
        )
        later = (link for key, link in self.links.items() if key not in before)
        read = {key for link in later for call in self.our_step(link) for key in call.inputs}
        return before - read

    def our_step(self, link: Link) -> list[Call]:
        """Our calls between the pairs before this one and it."""
        return [self._as_run(call) for call in self.plan.ours.segment(link.key, self.links)]

    def _as_run(self, call: Call) -> Call:
        if not (follows_sizes(call.op) and call.inputs):
            return call
        source, result = call.inputs[0], call.outputs[0]
        given = self._shape_passed_on(source)
        made = self.seen[result].shape if result in self.seen else self._shape_passed_on(result)
        if (given, made) == tuple(self.plan.ours.values[key].shape for key in (source, result)):
            return call
        return replace(call, op=resized(call.op, given, made))

    def _shape_passed_on(self, key: str) -> Shape:
        link, own = self.links.get(key), self.plan.ours.values[key]
        if link and link.drift is None:
            return self.recorded(link).shape
        return own.shape if link else self.seen.get(key, own).shape

    def their_step(self, link: Link) -> list[Call]:
        """Their calls over the same stretch. There are none if only we did anything."""
        starts = {k for call in self.our_step(link) for k in call.inputs if k in self.links}
        if link.partner in {self.links[key].partner for key in starts}:
            return []
        return self.plan.theirs.segment(link.partner, self.partners)


T = TypeVar("T")


def oriented(plan: Plan, ours: T, theirs: T) -> tuple[T, T]:
    """A's and then B's."""
    return (ours, theirs) if plan.ours_is_a else (theirs, ours)
