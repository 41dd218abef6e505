"""Run both sides' ops in float64. A difference that goes away there is rounding.

That holds whatever the two formulas are, as long as each op really computed what it says.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from paritylab.budgets.budget import (
    SINGLE,
    Budget,
    allowance,
    cheap_budget,
    underflow,
    unit_of,
)
from paritylab.budgets.masks import hidden_in
from paritylab.core.arrays import Array, is_float, roundoff, without_low_bits
from paritylab.core.gaps import Gap, measure
from paritylab.graph import Call, Trace
from paritylab.isolate.comparing import STEP_CALLS
from paritylab.isolate.links import Isolation, Link
from paritylab.judge.noise import rounding_noise
from paritylab.ops import computable, evaluate
from paritylab.ops.kinds import LEARNED
from paritylab.ops.statistics import is_sorted_rightly
from paritylab.replay import steps
from paritylab.replay.jitter import is_exact, jitter
from paritylab.replay.steps import Step

Values = Mapping[str, Array]
_MOST_CALLS = 1024
_MARGIN = 3  # jitter is one random draw
_TIE = 1e-6
_MISFITS = (ValueError, LookupError, TypeError)  # a recorded shape holds for the recorded input


@dataclass(frozen=True)
class ExactSpan:
    """Both sides' calls from the last strong pairs to `link`, all of which NumPy can run."""

    isolation: Isolation
    link: Link
    ours: Step
    theirs: Step

    @classmethod
    def of(
        cls, isolation: Isolation, link: Link, across: Collection[str] = ()
    ) -> "ExactSpan | None":
        """None if either side has code that cannot be read. The pairs `across` lie inside it."""
        plan = isolation.plan
        if not (plan.ours.wired and plan.theirs.wired and link.isolated):
            return None
        starts = {
            key: each
            for key, each in isolation.links.items()
            if key not in across and _can_start(plan.ours, each)
        }
        wide = replace(isolation, links=starts)
        ours, theirs = (
            tuple(call for call in step if call.inputs)
            for step in (wide.our_step(link), wide.their_step(link))
        )
        calls = (*ours, *theirs)
        if len(calls) > _MOST_CALLS or not all(computable(call.op) for call in calls):
            return None
        keys = (key for call in theirs for key in (*call.inputs, *call.outputs))
        if any(plan.theirs.values[key].data is None for key in keys):
            return None
        return cls(isolation, link, steps.loaded(ours), steps.loaded(theirs))

    def is_rounding(self) -> bool:
        return self.budget.allows(self.gap) and self.is_sound()

    def differs(self) -> bool:
        """Whether the two are other functions, however far rounding might move either."""
        return self._results is not None and not self.budget.allows(self.gap) and self.is_sound()

    @cached_property
    def gap(self) -> Gap:
        """Between the two results in float64, on the recorded inputs."""
        gap = self._gap(self._results) if self._results else Gap(np.inf)
        if gap.error < _TIE or all(call.op.kind != "sort" for call in (*self.ours, *self.theirs)):
            return gap
        # Each side may break a tie its own way. Moved a little, the same on both, there is none.
        rng = np.random.default_rng(0)
        untied = self._changing(lambda x: jitter(x.astype(np.float64), _TIE, rng))
        return min(gap, untied or gap, key=lambda each: each.error)

    @cached_property
    def budget(self) -> Budget:
        """What is left in float64: the rounding of weights and constants that are stored apart."""
        plan, unit = self.isolation.plan, min(self.link.unit, SINGLE)
        sides = (plan.ours, self.ours), (plan.theirs, self.theirs)
        budget = cheap_budget(unit, *(_allowances(trace, step, unit) for trace, step in sides))
        if budget.allows(self.gap) or not self._results:
            return budget
        shared = {c.fingerprint for c in self.ours} & {c.fingerprint for c in self.theirs}
        rounded = (_with_rounded_weights(step, shared, unit) for _, step in sides)
        for exact, moved in zip(self._results, self._run(self._inputs, *rounded) or ()):
            budget = budget.widened(_times(measure(moved, exact), _MARGIN))
        return budget

    def is_sound(self) -> bool:
        """Whether each op's recorded result is what its definition gives, to within its rounding."""
        plan = self.isolation.plan

        def our_result(key: str) -> Array:
            seen = self.isolation.seen
            return np.asarray(seen[key]) if key in seen else self.isolation.passed_on(key)

        ours = (
            _is_sound(call, plan.ours, self.isolation.passed_on, our_result) for call in self.ours
        )
        load = plan.theirs.load
        return all(ours) and all(_is_sound(call, plan.theirs, load, load) for call in self.theirs)

    def on_other_inputs(self, scales: Sequence[float]) -> Iterator[Gap]:
        """The gap with each input shuffled and scaled. A negative scale makes every value negative.

        An input that was never negative stays so.
        """
        rng = np.random.default_rng(0)
        return filter(None, (self._changing(partial(_probe, scale, rng)) for scale in scales))

    def _changing(self, change: Callable[[Array], Array]) -> Gap | None:
        """The gap on changed inputs, if both sides start from the very same ones.

        Constants, labels and masks stay as they are.
        """
        links, (ours, theirs), trace = (
            self.isolation.links,
            self._inputs,
            self.isolation.plan.theirs,
        )

        def varies(trace: Trace, key: str, x: Array) -> bool:
            is_fed = bool(trace.producer[key].inputs) or trace.producer[key].op.kind == "input"
            return is_fed and is_float(x.dtype) and not is_exact(x)

        mine = [key for key, x in ours.items() if varies(self.isolation.plan.ours, key, x)]
        new = {key: change(x) for key, x in theirs.items() if varies(trace, key, x)}
        if not new or {links[key].partner if key in links else "" for key in mine} != new.keys():
            return None
        given = {**ours, **{key: links[key].view(new[links[key].partner]) for key in mine}}
        results = self._run((given, {**theirs, **new}), self.ours, self.theirs)
        return self._gap(results) if results and np.isfinite(results[0]).all() else None

    @cached_property
    def _inputs(self) -> tuple[Values, Values]:
        theirs = self.isolation.plan.theirs
        return (
            {key: self.isolation.passed_on(key) for key in steps.starts(self.ours)},
            {key: theirs.load(key) for key in steps.starts(self.theirs) or [self.link.partner]},
        )

    @cached_property
    def _results(self) -> tuple[Array, Array] | None:
        return self._run(self._inputs, self.ours, self.theirs)

    def _run(self, inputs: tuple[Values, Values], *sides: Step) -> tuple[Array, Array] | None:
        """Our result and theirs, both in our layout."""
        try:
            ours, theirs = (steps.run(step, given) for step, given in zip(sides, inputs))
            result = theirs[self.link.partner]
            recorded = self.isolation.plan.theirs.values[self.link.partner].shape
            return ours[self.link.key], self.link.view(
                result
            ) if result.shape == recorded else result
        except _MISFITS:
            return None

    def _gap(self, results: tuple[Array, Array]) -> Gap:
        ours, theirs = results
        masks = self.isolation.plan.masks if ours.shape == theirs.shape else []
        hidden = hidden_in(ours.shape, masks, results)
        return measure(ours, theirs if hidden is None else np.where(hidden, ours, theirs))


def _can_start(trace: Trace, link: Link) -> bool:
    """A value inside a formula cannot: it was rounded, and what follows may cancel."""
    call = trace.producer[link.key]
    scope = trace.scopes.get(call.parent)
    return (
        not (link.passed and (link.tentative or link.how in ("values", "name")))
        or not call.inputs
        or not computable(call.op)
        or call.op.kind in LEARNED
        or (scope is not None and link.key in scope.outputs)
        or any(reader.op.kind in LEARNED for reader in trace.consumers[link.key])
    )


def _allowances(trace: Trace, step: Step, unit: float) -> list[float]:
    """Of the step's calls, and of those that computed its constants earlier in the run."""
    found = [allowance(call, trace, unit) for call in step]
    if prepared := trace.prepared:
        origins = {key for call in step for key in call.origins.values()}
        calls = (call for key in origins for call in prepared.segment(key, (), STEP_CALLS))
        found += [allowance(call, prepared, unit) for call in calls if call.inputs]
    return found


def _times(gap: Gap, factor: float) -> Gap:
    return replace(gap, error=gap.error * factor, worst=gap.worst * factor)


def _with_rounded_weights(step: Step, shared: Collection[int], unit: float) -> Step:
    rng = np.random.default_rng(0)

    def moved(weight: Array) -> Array:
        if not is_float(weight.dtype) or np.array_equal(without_low_bits(weight, 20), weight):
            return weight  # such as 2 or 0.5, which every type holds
        return jitter(weight, max(roundoff(weight.dtype.name), unit), rng)

    def rounded(call: Call) -> Call:
        weights = {role: moved(np.asarray(weight)) for role, weight in call.op.weights.items()}
        return replace(call, op=call.op.with_weights(**weights))

    return tuple(call if call.fingerprint in shared else rounded(call) for call in step)


def _probe(scale: float, rng: np.random.Generator, x: Array) -> Array:
    shuffled: Array = rng.permutation(x.astype(np.float64).ravel()).reshape(x.shape) * abs(scale)
    return -np.abs(shuffled) if scale < 0 and shuffled.min(initial=0) < 0 else shuffled


def _is_sound(
    call: Call, trace: Trace, given: Callable[[str], Array], made: Callable[[str], Array]
) -> bool:
    inputs, unit = [given(key) for key in call.inputs], unit_of(trace, [call])
    if call.op.only_moves and not is_float(inputs[0].dtype):
        unit = 0.0  # a cast may not change an id
    budget = cheap_budget(unit, [allowance(call, trace, unit)]).times(2)
    try:
        if call.op.kind == "sort":  # ties have several right orders
            return is_sorted_rightly(
                inputs[0], [made(key) for key in call.outputs], **call.op.settings
            )
        exact = evaluate(call.op, inputs)
        for index, key in enumerate(call.outputs):
            gap = measure(made(key), exact[index])
            if budget.allows(gap):
                continue
            moved = evaluate(*rounding_noise([call], trace, unit)(call, inputs))[index]
            wider = budget.widened(_times(measure(moved, exact[index]), _MARGIN))
            if not wider.near_zero(underflow(unit), exact[index]).allows(gap):
                return False
    except _MISFITS:
        return False
    return True
