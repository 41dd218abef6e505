"""Compare one of our values with one of theirs, against the budget of the step that led to it."""

from dataclasses import replace
from typing import Any

import numpy as np

from paritylab.align.pairing import Target
from paritylab.align.views import View, declared_view, nearest_view, reordering, views
from paritylab.budgets.budget import Budget, allowance, cheap_budget, unit_of
from paritylab.budgets.masks import hidden_in
from paritylab.budgets.tolerances import Tolerance, rules_by_call
from paritylab.core.arrays import Array, Resident, roundoff, sample
from paritylab.core.gaps import Gap, measure
from paritylab.core.layouts import common_orders
from paritylab.graph import Call, Value
from paritylab.isolate.links import Link, Plan
from paritylab.tape import Tensors

STEP_CALLS = 256  # the most calls of one step that count towards its budget
_GROWTH = 8  # how much a layer that cannot be run alone may amplify the error in its inputs


class Comparer:
    """Holds the links made so far, which are where each new step begins."""

    def __init__(self, plan: Plan, tensors: Tensors) -> None:
        self.plan, self.tensors = plan, tensors
        self.links: dict[str, Link] = {}
        self.claimed: set[str] = set()
        self._habit: dict[tuple[int, int], tuple[int, ...]] = {}  # the last turn that fitted
        self._rules = [rules_by_call(plan.tolerances, trace) for trace in (plan.ours, plan.theirs)]

    def accept(self, link: Link) -> None:
        self.links[link.key] = link
        self.claimed.add(link.partner)
        if link.passed:
            self._habit[len(link.view.after), len(link.view.turn)] = link.view.turn

    def compare(self, key: str, ours: Array, target: Target) -> tuple[Link, Array]:
        """The link, and their value in our layout."""
        plan = self.plan
        recorded: Any = plan.theirs.values[target.key].data
        stays = isinstance(ours, Resident) and isinstance(recorded, Resident)
        if not stays:
            ours, recorded = np.asarray(ours), np.asarray(recorded)
        view = self._choose_view(key, ours, plan.theirs.values[target.key], recorded)
        theirs = view(recorded) if stays else self.tensors.contiguous(view(recorded))
        our_step = plan.ours.segment(key, self.links, STEP_CALLS)
        their_step = plan.theirs.segment(target.key, self.claimed, STEP_CALLS)
        unit = max(unit_of(plan.ours, our_step), unit_of(plan.theirs, their_step))
        if not all(roundoff(each.dtype.name) for each in (ours, recorded) if not stays):
            unit = 0.0  # ids and counts are exact, whichever type the other side holds them in
        isolated = plan.stuck.isdisjoint(call.name for call in our_step)
        budget = self._budget(our_step, their_step, unit, isolated)
        gap, masked = measure(ours, theirs), False
        if plan.masks and not budget.allows(gap) and ours.shape == theirs.shape:
            pair = np.asarray(ours), np.asarray(theirs)
            if (hidden := hidden_in(ours.shape, plan.masks, pair)) is not None:
                blended = np.where(hidden, *pair)
                visible = measure(ours, blended)
                if masked := visible.error < gap.error / 10:  # else it is not only there
                    theirs, gap = blended, visible
        rule = self._rule(our_step, [] if target.key in self.claimed else their_step)
        a, b = (ours, theirs) if plan.ours_is_a else (theirs, ours)
        passed = rule.allows(a, b) if rule else budget.allows(gap)
        if target.how == "values":  # a wide tolerance must not make strangers agree
            passed &= budget.allows(gap)
        link = Link(
            key=key,
            partner=target.key,
            view=view,
            how=target.how,
            gap=gap,
            budget=budget,
            unit=unit,
            passed=passed
            or (plan.only is not None and key in plan.targets and key not in plan.only),
            drift=self._drift(key, theirs),
            tentative=target.tentative,
            rule=rule,
            masked=masked,
            isolated=isolated,
        )
        return link, theirs

    def _budget(self, ours: list[Call], theirs: list[Call], unit: float, isolated: bool) -> Budget:
        # An opaque call of theirs is taken to do what our step does, if we know what that is.
        known = any(not call.op.only_moves for call in ours)
        described = (c for c in theirs if c.op.kind != "opaque" or c.op.weights or not known)
        budget = cheap_budget(
            unit,
            (allowance(call, self.plan.ours, unit) for call in ours),
            (allowance(call, self.plan.theirs, unit) for call in described),
        )
        if isolated:
            return budget
        starts = [self.links[key] for call in ours for key in call.inputs if key in self.links]
        if not self.plan.ours.wired:
            starts = list(self.links.values())[-4:]
        inherited = _GROWTH * max((min(link.drift or 0.0, 1.0) for link in starts), default=0.0)
        return budget.widened(Gap(inherited, inherited, 1.0))

    def _rule(self, *steps: list[Call]) -> Tolerance | None:
        named = (
            rules[c.name]
            for rules, step in zip(self._rules, steps)
            for c in step
            if c.name in rules
        )
        return min(named, key=self.plan.tolerances.index, default=None)

    def _drift(self, key: str, theirs: Array) -> float | None:
        natural = self.plan.ours.values[key]
        if natural.shape != theirs.shape:
            return None
        return measure(natural.sampled(), sample(theirs)).error

    def _choose_view(self, key: str, ours: Array, other: Value, recorded: Array) -> View:
        value = replace(self.plan.ours.values[key], shape=ours.shape)
        if self.plan.ours.producer[key].op.kind == "output" and self.plan.theirs.wired:
            options = self._output_views(value, other)
        else:
            options = views(other, value)
        if len(options) < 2:
            return options[0] if options else nearest_view(other, value)
        habitual = [v for v in options if v.turn == self._habit.get((ours.ndim, len(v.turn)))]
        usual = (habitual or options)[0]
        part = sample(ours)
        errors = {view: measure(part, sample(view.turned(recorded))).error for view in options}
        best = min(options, key=errors.__getitem__)
        # A fault can make a wrong order look a little better than the one that has fitted so far.
        margin = 0.1 if habitual else 0.7
        return best if errors[best] < margin * errors[usual] else usual

    def _output_views(self, value: Value, other: Value) -> tuple[View, ...]:
        """Nothing follows that could undo another order, so only a framework's own layout counts."""
        rank = len(other.shape)
        as_it_is = reordering(other.shape, tuple(range(rank)))
        alike = self.plan.ours.framework == self.plan.theirs.framework
        declared = declared_view(other, value)
        if (declared and declared.order not in common_orders(rank)) or rank == len(
            value.shape
        ) == 2:
            return (as_it_is,)
        if (
            other.shape == value.shape
            and not declared
            and (alike or not (value.layout or other.layout))
        ):
            return (as_it_is,)
        return views(other, value)[: None if value.layout or other.layout else 1]
