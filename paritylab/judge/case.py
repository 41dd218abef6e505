"""One step that differs, and the means to try explanations on it."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from paritylab.budgets.budget import SINGLE, Budget
from paritylab.budgets.masks import hidden_in
from paritylab.core.arrays import Array, Shape, roundoff, widened
from paritylab.core.gaps import Gap, measure
from paritylab.graph import Call, Op, Trace
from paritylab.isolate.links import Isolation, Link
from paritylab.judge.noise import rounding_noise
from paritylab.ops import computable, evaluate
from paritylab.ops.kinds import CONTRACTS, LEARNED
from paritylab.replay import steps
from paritylab.replay.steps import Step

_GROSS = 1e3  # cheap budgets


Rewrite = Callable[[Call, list[Array]], tuple[Op, list[Array]]]
"""Changes an op or its inputs just before it runs, to imitate another kind of arithmetic."""
Describe = Callable[[Op], tuple[Any, str]]
"""Gives an op's value of the setting in question, and a clause that says what the op does."""


@dataclass(frozen=True)
class Guess:
    """A change to our step that might make it compute what theirs does."""

    cause: str
    call: Call  # ours, to blame
    step: Step  # our whole step, changed
    values: tuple[Any, Any]  # ours and theirs
    clauses: tuple[str, str]  # what each side does, to follow "A" or "B": "uses eps 1e-05"
    visible: bool = False  # their declared settings show it too
    ops: tuple[Op, Op] | None = None  # ours and theirs, if not `call` before and after
    fix: tuple[str, str] | None = None  # in no framework: for when B is ours, and theirs
    loose: bool = False  # it rests on fitted numbers that no person would have typed


@dataclass
class Effort:
    """The work spent on a case, counted and not timed, so that a report never depends on load."""

    spent: float = 0.0  # in about nanoseconds

    def add(self, op: Op, result: Array) -> None:
        shape = op.weights["weight"].shape if op.kind in CONTRACTS & LEARNED else ()
        self.spent += 1e5 + result.size * (4 + math.prod(shape[1:]) / 16)


@dataclass(frozen=True)
class Case:
    isolation: Isolation
    link: Link
    step: Step  # ours, with each padding layer folded into the layer that it serves
    their_step: Step  # likewise
    key: str  # the value at which our step ends
    ours: Array  # what our step gives
    theirs: Array  # what they computed from the same inputs, in our layout
    budget: Budget
    observed: Step  # our step as it ran, before any guess was taken up
    paired: tuple[str, ...]  # our values that have a partner, in order
    guessing: bool = True  # False while only the differences that can be read are tried
    loaded: dict[str, Array] = field(default_factory=dict, repr=False)
    effort: Effort = field(default_factory=Effort)

    @classmethod
    def of(cls, isolation: Isolation, link: Link) -> "Case":
        step = steps.loaded(steps.fold_padding(isolation.our_step(link)))
        their_step = steps.loaded(steps.fold_padding(isolation.their_step(link)))
        theirs = np.asarray(isolation.recorded(link), order="C")
        ours = np.asarray(isolation.seen.get(link.key, theirs))  # a value that passed is not kept
        return cls(
            isolation, link, step, their_step, link.key, ours, theirs, link.budget,
            observed=step, paired=tuple(isolation.links), loaded={link.key: ours},
        )  # fmt: skip

    @property
    def trace(self) -> Trace:
        return self.isolation.plan.ours

    @cached_property
    def replayable(self) -> bool:
        return all(computable(call.op) for call in self.step)

    @cached_property
    def shown(self) -> bool:
        """Whether all that they do in this step can be read."""
        wired = self.isolation.plan.theirs.wired
        return wired and all(computable(call.op) for call in self.their_step)

    @cached_property
    def is_blank(self) -> bool:
        """Whether their result has one value everywhere, as many unrelated mistakes give."""
        return bool(self.theirs.size > 1 and self.theirs.min() == self.theirs.max())

    @cached_property
    def remembered(self) -> dict[object, Any]:
        """What is costly to make and several searches want, by the function that makes it."""
        return {}

    @cached_property
    def distance(self) -> Gap:
        """How much there is to explain."""
        return self.gap(self.ours)

    @cached_property
    def unexplained(self) -> Gap:
        """The distance, less any part of it that is only our own side's rounding."""
        if self.distance.error > _GROSS * self.budget.error:
            return self.distance
        return min(self.distance, self.gap(self.replay(self.step)), key=lambda gap: gap.error)

    def value(self, key: str) -> Array:
        """One of our values as it was in the isolation run: a step's input, or within a step."""
        if key not in self.loaded:
            self.loaded[key] = np.asarray(self.isolation.passed_on(key), order="C")
        return self.loaded[key]

    def shape(self, key: str) -> Shape:
        return self.value(key).shape

    def channel_axis(self, key: str) -> int:
        """Where the layout does not say, channels are taken to be last."""
        layout = self.trace.values[key].layout or ""
        return layout.index("C") if "C" in layout else len(self.shape(key)) - 1

    def calls(self, *kinds: str) -> Iterator[Call]:
        return (call for call in self.step if call.op.kind in kinds and computable(call.op))

    def counterpart(self, call: Call) -> Op | None:
        """Their op of the same kind in this step, if their settings can be read."""
        partner = self.partner(call)
        return partner.op if partner else None

    def partner(self, call: Call) -> Call | None:
        """Calls of one kind are matched from the steps' ends, which are known to correspond."""
        ours, theirs = (
            [each for each in reversed(step) if each.op.kind == call.op.kind]
            for step in (self.step, self.their_step)
        )
        return next((other for each, other in zip(ours, theirs) if each.name == call.name), None)

    def must_guess(self, call: Call) -> bool:
        """Whether it is time to guess what they do in place of `call`, and cannot be read."""
        return self.guessing and self.counterpart(call) is None

    def changed(self, call: Call, op: Op) -> Step:
        return steps.changed(self.step, call, op)

    def vary(
        self, cause: str, call: Call, op: Op, describe: Describe, **marks: Any
    ) -> Iterator[Guess]:
        """The guess that they run `op` for `call`, unless the two are described alike."""
        (ours, does), (theirs, they_do) = describe(call.op), describe(op)
        if ours != theirs:
            step = self.changed(call, op)
            yield Guess(cause, call, step, (ours, theirs), (does, they_do), **marks)

    def after(self, guess: Guess, result: Array) -> "Case":
        """What is left to explain once a guess is taken up."""
        return replace(self, step=guess.step, ours=result)

    def over(self, step: Step, their_step: Step, given: Mapping[str, Array]) -> "Case | None":
        """The case for other steps with the same end, on `given` inputs. None if ours cannot run."""
        values = {
            key: given[key] if key in given else self.value(key) for key in steps.starts(step)
        }
        try:
            for call in step:
                if computable(call.op):
                    values = steps.run([call], values)
                elif call.inputs:
                    return None
                else:
                    values |= {key: self.value(key) for key in call.outputs}
        except (ValueError, IndexError, TypeError):
            return None
        ours = values[self.key]
        link = replace(self.link, gap=self.gap(ours))
        return replace(
            self, link=link, step=step, observed=step, their_step=their_step, ours=ours,
            loaded=values, effort=Effort(),
        )  # fmt: skip

    def replay(self, step: Step, rewrite: Rewrite | None = None) -> Array | None:
        """Run a step with the reference ops in float64, or give None if they cannot run it.

        An opaque call keeps its observed result, as long as nothing before it was changed.
        """
        return self._run(step, np.float64, rewrite, shortcut=False)

    def trial(self, step: Step, exact: bool = False) -> Array | None:
        """A quick replay: of the changed calls alone and, unless `exact`, in float32."""
        wide = exact or self.link.unit < SINGLE
        return self._run(step, np.float64 if wide else np.float32, None, shortcut=True)

    def _run(self, step: Step, dtype: Any, rewrite: Rewrite | None, shortcut: bool) -> Array | None:
        original = {call.name: call for call in self.observed}
        values: dict[str, Array] = {}
        altered: set[str] = set()
        for call in step:
            as_observed = call is original.get(call.name) and altered.isdisjoint(call.inputs)
            if as_observed and (shortcut or not computable(call.op)):
                continue
            if not computable(call.op):
                return None
            if not as_observed:
                altered.update(call.outputs)
            inputs = [values[key] if key in values else self.value(key) for key in call.inputs]
            op, inputs = rewrite(call, inputs) if rewrite else (call.op, inputs)
            try:
                values.update(zip(call.outputs, evaluate(op, inputs, dtype)))
            except (ValueError, IndexError, TypeError):  # the change does not fit these shapes
                return None
            self.effort.add(op, values[call.outputs[0]])
        return values.get(self.key, self.value(self.key) if shortcut else None)

    def residual(self, result: Array | None) -> Array | None:
        """What a result lacks to be theirs, with zeros where the values mean nothing."""
        if result is None or result.shape != self.theirs.shape:
            return None
        with np.errstate(all="ignore"):
            lack: Array = (widened(self.theirs) - widened(self._masked(result))).real
        return np.where(np.isfinite(lack), lack, 0.0)

    def gap(self, result: Array | None) -> Gap:
        """How far a replayed result is from theirs."""
        return Gap(np.inf) if result is None else measure(self._masked(result), self.theirs)

    def _masked(self, result: Array) -> Array:
        hidden = hidden_in(result.shape, self.isolation.plan.masks, (result, self.theirs))
        if hidden is None or result.shape != self.theirs.shape:
            return result
        return np.where(hidden, self.theirs, result)

    def alike(self, ours: Array, theirs: Array) -> bool:
        """Whether two weights are the same but for a cast."""
        coarsest = max(self.link.unit, SINGLE, *(roundoff(w.dtype.name) for w in (ours, theirs)))
        return measure(ours, theirs).error <= 2 * coarsest

    def budget_for(self, step: Step, result: Array, unit: float | None = None) -> Budget:
        """The cheap budget, widened by how far rounding can move this step's result."""
        unit = unit or self.link.unit
        shake = rounding_noise(self.observed, self.trace, unit)
        # A few elements are a poor sample of the noise, so they are shaken several times.
        shaken = [self.replay(step, shake) for _ in range(8 if result.size < 64 else 1)]
        gaps = [measure(moved, result) for moved in shaken if moved is not None]
        return self.budget.widened(max(gaps, key=lambda gap: gap.error)) if gaps else self.budget


def members(case: Case, **changes: Any) -> dict[str, Any]:
    """What a subclass needs to take a case's place."""
    return {each.name: getattr(case, each.name) for each in fields(Case)} | changes
