"""The isolation run: compare each value with its partner, then go on with the partner."""

import heapq
import math
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from paritylab.align.nodes import composites
from paritylab.align.views import View, declared_view, nearest_view, views
from paritylab.arrays import Array, Resident, Tensor, is_float, roundoff, sample
from paritylab.errors import RunError
from paritylab.graph import LEARNED, Call, Value
from paritylab.isolate.links import Link, Plan
from paritylab.judge.budget import HALF, allowance, cheap_budget, unit_of
from paritylab.judge.masks import hidden_in
from paritylab.judge.measure import Gap, measure
from paritylab.judge.tolerances import rules_by_call
from paritylab.sides.base import Side, Stop
from paritylab.store import Store
from paritylab.tape import Tensors

_STEP_CALLS = 256  # the most calls of one step that count towards its budget
_NEARBY_VALUES = 128
_GROWTH = 8  # how much a layer that cannot be run alone may amplify the error in its inputs


def isolate(side: Side, plan: Plan) -> tuple[dict[str, Link], dict[str, Tensor], str]:
    """The links, the values seen, and the model's error if it could not take their values."""
    with Store(plan.folder) as store:
        run = _Substitution(plan, store, side.tensors)
        try:
            resident = any(isinstance(v.data, Resident) for v in plan.theirs.values.values())
            (partial(side.rerun, resident=True) if resident else side.rerun)(plan.feed, run.visit)
        except RunError as error:
            if run.error:
                raise run.error from None
            return run.links, run.seen, str(error)
    return run.links, run.seen, ""


class _Substitution:
    def __init__(self, plan: Plan, store: Store, tensors: Tensors) -> None:
        self.plan, self.store, self.tensors = plan, store, tensors
        self.links: dict[str, Link] = {}
        self.seen: dict[str, Tensor] = {}
        self.error: Exception | None = None
        self.claimed: set[str] = set()
        self.remaining = set(plan.only or ())
        steps = (plan.ours.segment(key, plan.targets) for key in self.remaining)
        self.within = {key for step in steps for call in step for key in call.outputs}
        self.reserved = {target.key for target in plan.targets.values()}
        self.habit: dict[int, tuple[int, ...]] = {}  # the last order of axes that fitted, by rank
        self.rules = [rules_by_call(plan.tolerances, trace) for trace in (plan.ours, plan.theirs)]
        self.inner = {
            key
            for name, calls in composites(plan.ours).items()
            for call in calls
            for key in call.outputs
            if key not in plan.ours.scopes[name].outputs
        }
        self.inner |= {  # a transposed convolution is judged together with its crop
            call.inputs[0]
            for call in plan.ours.calls
            if call.op.kind in ("pad", "slice")
            and plan.ours.producer[call.inputs[0]].op.kind == "conv_transpose"
        }
        self.their_norm = cache(lambda key: _norm(plan.theirs.values[key].data))

    def visit(self, key: str, ours: Array) -> Array | None:
        try:
            return self._visit(key, ours) if key in self.plan.ours.values else None
        except Exception as error:  # not the model's, though it will be reported as that
            self.error = error
            raise

    def _visit(self, key: str, ours: Array) -> Array | None:
        value = replace(self.plan.ours.values[key], shape=ours.shape)
        target = self.plan.targets.get(key)
        found = None
        if self.plan.only is not None:
            if not self.remaining:
                raise Stop
            self.remaining.discard(key)
            if not target and key not in self.within:
                return None
        if target:
            found = self._compare(key, value, ours, target.key, target.how, target.tentative)
        # A pair made by position alone gives way to a neighbour whose values agree.
        if key not in self.inner and (not found or (found[0].tentative and not found[0].passed)):
            found = self._search(key, value, ours) or found
        if not found or not found[0].passed or found[0].masked:
            self.seen[key] = self.store.put(ours)
        if not found:
            return None
        link, theirs = found
        self.links[key] = link
        self.claimed.add(link.partner)
        if link.passed and len(link.view.order) == ours.ndim:
            self.habit[ours.ndim] = link.view.order
        return None if link.gap.worst == 0 and link.passed else theirs

    def _compare(
        self, key: str, value: Value, ours: Array, partner: str, how: str, tentative: bool = False
    ) -> tuple[Link, Array]:
        plan = self.plan
        recorded: Any = plan.theirs.values[partner].data
        stays = isinstance(ours, Resident) and isinstance(recorded, Resident)
        if not stays:
            ours, recorded = np.asarray(ours), np.asarray(recorded)
        view = self._choose_view(key, value, ours, plan.theirs.values[partner], recorded)
        theirs = view(recorded) if stays else self.tensors.contiguous(view(recorded))
        gap = measure(ours, theirs)
        our_step = plan.ours.segment(key, self.links, _STEP_CALLS)
        their_step = plan.theirs.segment(partner, self.claimed, _STEP_CALLS)
        unit = max(unit_of(plan.ours, our_step), unit_of(plan.theirs, their_step))
        budget = cheap_budget(
            unit,
            (allowance(call, plan.ours, unit) for call in our_step),
            (
                allowance(call, plan.theirs, unit)
                for call in their_step
                if _is_described(call, our_step)
            ),
        )
        isolated = plan.stuck.isdisjoint(call.name for call in our_step)
        if not isolated:
            inherited = _GROWTH * self._incoming_error(our_step)
            budget = budget.widened(Gap(inherited, inherited, 1.0))
        hidden = (
            None
            if budget.allows(gap) or not plan.masks
            else hidden_in(ours.shape, plan.masks, (np.asarray(ours), np.asarray(theirs)))
        )
        masked = False
        if hidden is not None and ours.shape == theirs.shape:
            blended = np.where(hidden, ours, theirs)
            visible = measure(ours, blended)
            if masked := visible.error < gap.error / 10:  # else the difference is not just there
                theirs, gap = blended, visible
        steps = zip(self.rules, (our_step, their_step if partner not in self.claimed else []))
        named = (rules[c.name] for rules, step in steps for c in step if c.name in rules)
        rule = min(named, key=plan.tolerances.index, default=None)
        a, b = (ours, theirs) if plan.ours_is_a else (theirs, ours)
        passed = rule.allows(a, b) if rule and how != "values" else budget.allows(gap)
        passed |= plan.only is not None and key in plan.targets and key not in plan.only
        drift = self._drift(key, theirs)
        link = Link(
            key,
            partner,
            view,
            how,
            gap,
            budget,
            unit,
            passed,
            drift,
            tentative,
            rule,
            masked,
            isolated,
        )
        return link, theirs

    def _incoming_error(self, step: list[Call]) -> float:
        starts = [self.links[k] for call in step for k in call.inputs if k in self.links]
        if not self.plan.ours.wired:
            starts = list(self.links.values())[-4:]
        return max((min(link.drift or 0.0, 1.0) for link in starts), default=0.0)

    def _drift(self, key: str, theirs: Array) -> float | None:
        natural = self.plan.ours.values[key]
        if natural.shape != theirs.shape:
            return None
        return measure(natural.sampled(), sample(theirs)).error

    def _choose_view(
        self, key: str, value: Value, ours: Array, other: Value, recorded: Array
    ) -> View:
        options = views(other, value)
        if self.plan.ours.producer[key].op.kind == "output" and not (value.layout or other.layout):
            options = options[:1]  # nothing follows that could undo another order
        if len(options) < 2:
            return options[0] if options else nearest_view(other, value)
        usual = min(options, key=lambda view: view.order != self.habit.get(ours.ndim))
        part = sample(ours)

        def error(view: View) -> float:
            moved = recorded.reshape(view.before).transpose(view.order)
            return measure(part, sample(moved)).error

        errors = {view: error(view) for view in options}
        best = min(options, key=errors.__getitem__)
        return best if errors[best] < 0.7 * errors[usual] else usual

    def _search(self, key: str, value: Value, ours: Array) -> tuple[Link, Array] | None:
        """A value of theirs, near the same place, that agrees with ours."""
        norm = None
        for partner in self._nearby(key):
            other = self.plan.theirs.values[partner]
            if (
                other.size != value.size
                or other.data is None
                or is_float(other.dtype) != is_float(value.dtype)
            ):
                continue
            norm = _norm(ours) if norm is None else norm
            half = max(roundoff(value.dtype), roundoff(other.dtype)) >= HALF
            alike = math.isclose(norm, self.their_norm(partner), rel_tol=0.02 if half else 1e-4)
            if (alike or self.plan.masks) and (
                views(other, value) or not declared_view(other, value)
            ):
                link, theirs = self._compare(key, value, ours, partner, "values")
                # Agreement in zeros says nothing about whether these are the same layer.
                if link.passed and (
                    link.gap.peak or self.plan.ours.producer[key].op.kind == "input"
                ):
                    same_name = (
                        self.plan.ours.producer[key].layer
                        == self.plan.theirs.producer[partner].layer
                    )
                    rule = link.rule
                    if rule is None or rule.allows(
                        *((ours, theirs) if self.plan.ours_is_a else (theirs, ours))
                    ):
                        return replace(link, how="name" if same_name else "values"), theirs
        return None

    def _nearby(self, key: str) -> list[str]:
        """Their unpaired values downstream of where our step began, the earliest first."""
        ours, theirs = self.plan.ours, self.plan.theirs
        call = ours.producer[key]
        if call.op.kind == "input":
            return [each.outputs[0] for each in theirs.of_kind("input")]
        step = ours.segment(key, self.links, _STEP_CALLS)
        starts = [self.links[k].partner for each in step for k in each.inputs if k in self.links]
        if not (ours.wired and theirs.wired):
            free = (k for k in theirs.values if k not in self.claimed and k not in self.reserved)
            return [*free, *starts[:1]] if call.op.kind == "output" else list(free)
        found: dict[str, None] = {}
        queue = [
            theirs.position[later.name] for start in starts for later in theirs.consumers[start]
        ]
        heapq.heapify(queue)
        while queue and len(found) < _NEARBY_VALUES:
            later = theirs.calls[heapq.heappop(queue)]
            target = self.plan.targets.get(key)
            for partner in later.outputs:
                if partner in found or later.op.kind == "output":
                    continue
                found[partner] = None
                is_pair = partner in self.claimed or partner in self.reserved
                if not is_pair or later.op.only_moves or (target and partner == target.key):
                    for consumer in theirs.consumers[partner]:
                        heapq.heappush(queue, theirs.position[consumer.name])
        # A value with a target of its own is open only to the layer that may or may not be folded.
        is_open = call.op.kind in LEARNED or key in self.plan.targets
        return [k for k in found if k not in self.claimed and (is_open or k not in self.reserved)]


def _is_described(call: Call, our_step: list[Call]) -> bool:
    """An opaque call of theirs is taken to do what our step does, if we know what that is."""
    ours_is_known = any(not each.op.only_moves for each in our_step)
    return call.op.kind != "opaque" or not ours_is_known or bool(call.op.weights)


def _norm(array: Any) -> float:
    if isinstance(array, Resident):
        return math.sqrt(array.moments(array)[0])
    flat = np.asarray(array).reshape(-1).astype(np.float32, copy=False)
    with np.errstate(all="ignore"):
        return math.sqrt(
            sum(
                float(np.einsum("i,i", part, part))
                for part in np.array_split(flat, flat.size // 65536 + 1)
            )
        )
