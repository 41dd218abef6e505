"""Compare the gradients that one step gives on each side, against what rounding can explain."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from paritylab.align.views import View, views
from paritylab.budgets.budget import HALF, Budget
from paritylab.core.arrays import Array, Shape, Tensor, sample
from paritylab.core.gaps import Gap, measure
from paritylab.graph import Value
from paritylab.isolate.links import oriented
from paritylab.sides.parts.training import Weight
from paritylab.training.steps import BackwardRuns, Step, Steps

Weights = tuple[Mapping[str, Weight], Mapping[str, Weight]]
_SPIKE = 6
_NOISE = 4  # budgets, in units of the rounding that was measured


@dataclass(frozen=True)
class Pair:
    """One gradient on both sides: at an input of a step, or of one of its weights."""

    step: Step
    start: str | None  # the input's key
    names: tuple[str, str]  # the weight's; empty on a side that gives it no gradient
    parts: tuple[tuple[Tensor, ...], tuple[Tensor, ...]]
    views: tuple[View | None, View | None]
    budget: Budget
    unordered: bool = False  # the sides hold these weights in ways that no view relates

    def arrays(self) -> tuple[Array, Array]:
        """In one layout. A gradient that does not arrive is zero."""
        a, b = (self._array(parts, view) for parts, view in zip(self.parts, self.views))
        if a is None or b is None:
            given = np.asarray(a if b is None else b)
            return (np.zeros_like(given), given) if a is None else (given, np.zeros_like(given))
        return a, b

    def _array(self, parts: tuple[Tensor, ...], view: View | None) -> Array | None:
        if not parts:
            return None
        if self.unordered:
            return np.sort(np.concatenate([np.ravel(part) for part in parts]).astype(np.float64))
        return view(np.asarray(parts[0])) if view else np.asarray(parts[0])

    @cached_property
    def gap(self) -> Gap:
        return measure(*self.arrays())

    def allows(self, a: Array, b: Array) -> bool:
        rule = self.step.link.rule
        return rule.allows(a, b) if rule else self.budget.allows(measure(a, b))

    @property
    def passed(self) -> bool:
        return self.allows(*self.arrays()) if self.step.link.rule else self.budget.allows(self.gap)

    def with_noise(self, again: "Pair") -> "Pair":
        """With a budget that covers how far each side moves when it rounds differently."""
        now, then = self.arrays(), again.arrays()
        scale = max(np.linalg.norm(x.astype(np.float64)) for x in now)
        moved = [x.astype(np.float64) - y for x, y in zip(now, then)]
        error = _NOISE * float(sum(map(np.linalg.norm, moved)) / scale)
        worst = 2 * float(sum(np.abs(x).max() for x in moved))
        return replace(self, budget=self.budget.widened(Gap(error, worst, self.gap.peak)))


def _budget(step: Step, terms: float, spread: float = 1.0) -> Budget:
    """Twice the forward pass, which a backward pass repeats, and a sum of this many terms."""
    unit = step.link.unit
    summed = 0.0 if unit >= HALF else 0.6 * unit * math.sqrt(terms)
    error = math.hypot(2 * step.budget * spread, summed, 4 * unit)
    return Budget(error, _SPIKE * error)


def input_pairs(steps: Steps, runs: BackwardRuns, key: str) -> Iterator[Pair]:
    step = steps.all[key]
    found = [side.steps[key].inputs for side in runs.sides]
    made = math.prod(runs.cuts[key].value.shape)
    for start in dict.fromkeys([*found[0], *found[1]]):
        if any(start in side.constant for side in runs.sides):
            continue  # whatever stopped the gradient is found at its own step
        cut = runs.cuts[start]
        readers = max(made / max(math.prod(cut.value.shape), 1), 1)
        a, b = ((each[start],) if start in each else () for each in found)
        budget = _budget(step, readers, math.sqrt(readers) if step.link.unit < HALF else 1)
        yield Pair(step, start, ("", ""), (a, b), oriented(steps.plan, None, cut.view), budget)


def weight_pairs(steps: Steps, runs: BackwardRuns, key: str, weights: Weights) -> Iterator[Pair]:
    """Weights are paired by their values, so that no layer needs to be understood."""
    step, shape = steps.all[key], runs.cuts[key].value.shape
    a, b = (dict(side.steps[key].weights) for side in runs.sides)

    def pair(left: list[str], right: list[str], view: View | None = None) -> Pair:
        parts = tuple(a[name] for name in left), tuple(b[name] for name in right)
        budget = _budget(step, _rows(shape, (*parts[0], *parts[1])[0].shape))
        names = (left or [""])[0], (right or [""])[0]
        return Pair(step, None, names, parts, (None, view), budget, not view and all(parts))

    left, right = list(a), list(b)
    for name in a:
        fits = (
            (_misfit(view, weights[0][name].value, weights[1][other].value), other, view)
            for other in right
            for view in _views(b[other], a[name])
        )
        if equal := [(other, view) for misfit, other, view in fits if misfit < 0.01]:
            # Constant weights fit in several ways, and the gradients choose among them.
            other, view = min(equal, key=lambda fit: _misfit(fit[1], a[name], b[fit[0]]))
            left.remove(name), right.remove(other)  # type: ignore[func-returns-value]
            yield pair([name], [other], view)
    # What is left is held differently: gates in another order, one bias for two, fused layers.
    options = [pair([name], [other]) for name in left for other in right]
    agreeing = [each for each in options if each.passed]
    yield from agreeing
    left, right = (
        [name for name in names if all(each.names[side] != name for each in agreeing)]
        for side, names in enumerate((left, right))
    )
    for is_matrix in (True, False):
        ours, theirs = (
            [name for name in names if _is_matrix(name, held[name]) == is_matrix]
            for names, held in ((left, a), (right, b))
        )
        sizes = [
            sum(math.prod(held[n].shape) for n in names) for names, held in ((ours, a), (theirs, b))
        ]
        if ours and sizes[0] == sizes[1]:
            yield pair(ours, theirs)
        else:
            yield from (pair([name], []) for name in ours)
            yield from (pair([], [name]) for name in theirs)


def _is_matrix(name: str, gradient: Tensor) -> bool:
    return sum(n > 1 for n in gradient.shape) > 1 and "bias" not in name.rpartition(".")[2]


def _views(source: Tensor, target: Tensor) -> tuple[View, ...]:
    return views(Value(source.shape, ""), Value(target.shape, ""))


def _misfit(view: View, target: Tensor, source: Tensor) -> float:
    moved = view.turned(np.asarray(source))
    return measure(sample(np.asarray(target)), sample(moved)).error


def _rows(output: Shape, weight: Shape) -> float:
    """How many terms each element of a weight's gradient adds up."""
    return math.prod(output) / max((n for n in weight if n and n in output[1:]), default=1)
