"""One step that differs, and the means to try explanations on it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from paritylab.arrays import Array
from paritylab.graph import Call, Op
from paritylab.isolate.links import Isolation, Link
from paritylab.judge.budget import Budget, jitter, jitter_sizes
from paritylab.judge.masks import hidden_in
from paritylab.judge.measure import Gap, measure
from paritylab.ops import computable, evaluate

Step = tuple[Call, ...]
Rewrite = Callable[[Call, list[Array]], tuple[Op, list[Array]]]
"""Changes an op or its inputs just before it runs, to imitate another kind of arithmetic."""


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


@dataclass(frozen=True)
class Case:
    isolation: Isolation
    link: Link
    step: Step  # ours, with each padding layer folded into the layer that it serves
    their_step: Step  # likewise
    key: str  # the value at which our step ends
    theirs: Array  # what they computed from the same inputs, in our layout
    budget: Budget
    loaded: dict[str, Array] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, isolation: Isolation, link: Link) -> "Case":
        steps = (
            fold_padding(calls) for calls in (isolation.our_step(link), isolation.their_step(link))
        )
        return cls(
            isolation,
            link,
            next(steps),
            next(steps),
            link.key,
            isolation.recorded(link),
            link.budget,
        )

    @cached_property
    def ours(self) -> Array:
        return np.asarray(self.isolation.seen[self.key])

    def value(self, key: str) -> Array:
        """One of our values as it was in the isolation run: a step's input, or within a step."""
        if key not in self.loaded:
            self.loaded[key] = self.isolation.passed_on(key)
        return self.loaded[key]

    def calls(self, *kinds: str) -> Iterator[Call]:
        return (call for call in self.step if call.op.kind in kinds and computable(call.op))

    def counterpart(self, call: Call) -> Op | None:
        """Their op of the same kind in this step, if their settings can be read."""
        return next((each.op for each in self.their_step if each.op.kind == call.op.kind), None)

    def changed(self, call: Call, op: Op) -> Step:
        return tuple(replace(each, op=op) if each.name == call.name else each for each in self.step)

    def replay(self, step: Step, rewrite: Rewrite | None = None) -> Array | None:
        """Run a step with the reference ops, or give None if they cannot run it.

        An opaque call keeps its observed result, as long as nothing before it was changed.
        """
        original = {call.name: call for call in self.step}
        values: dict[str, Array] = {}
        altered: set[str] = set()
        for call in step:
            if call is not original.get(call.name) or altered.intersection(call.inputs):
                altered.update(call.outputs)
            if not computable(call.op):
                if altered.intersection(call.outputs):
                    return None
                continue
            inputs = [values[key] if key in values else self.value(key) for key in call.inputs]
            op, inputs = rewrite(call, inputs) if rewrite else (call.op, inputs)
            try:
                values.update(zip(call.outputs, evaluate(op, inputs)))
            except (ValueError, IndexError):  # the change does not fit these shapes
                return None
        return values.get(self.key)

    def gap(self, result: Array | None) -> Gap:
        """How far a replayed result is from theirs."""
        if result is None:
            return Gap(np.inf)
        hidden = hidden_in(result.shape, self.isolation.plan.masks)
        if hidden is not None and result.shape == self.theirs.shape:
            result = np.where(hidden, self.theirs, result)
        return measure(result, self.theirs)

    def budget_for(self, step: Step, result: Array, unit: float | None = None) -> Budget:
        """The cheap budget, widened by how far rounding can move this step's result."""
        sizes = jitter_sizes(self.step, self.isolation.plan.ours, unit or self.link.unit)
        usual, rng = max(sizes.values()), np.random.default_rng(0)

        def shake(call: Call, inputs: list[Array]) -> tuple[Op, list[Array]]:
            size = sizes.get(call.outputs[0], usual)
            small = {
                r: w
                for r, w in call.op.weights.items()
                if len(w.shape) < 2 or call.op.kind == "rnn"
            }
            weights = {role: jitter(np.asarray(w), size / 2, rng) for role, w in small.items()}
            shaken = [jitter(x, sizes.get(key, usual), rng) for key, x in zip(call.inputs, inputs)]
            return call.op.with_weights(**weights), shaken

        moved = self.replay(step, shake)
        return self.budget if moved is None else self.budget.widened(measure(moved, result))

    @cached_property
    def replayable(self) -> bool:
        return all(computable(call.op) for call in self.step)


def fold_padding(calls: Sequence[Call]) -> Step:
    """Merge each padding call into the convolution or pool that alone reads it."""
    folded = {call.name: call for call in calls}
    for pad in (call for call in calls if call.op.kind == "pad"):
        readers = [call for call in calls if pad.outputs[0] in call.inputs]
        if len(readers) == 1 and (op := _with_padding(readers[0].op, pad.op)):
            folded[readers[0].name] = replace(readers[0], op=op, inputs=pad.inputs)
            del folded[pad.name]
    return tuple(folded.values())


def _with_padding(op: Op, pad: Op) -> Op | None:
    if op.kind not in ("conv", "pool"):
        return None
    widths = [tuple(pair) for pair in pad.settings["padding"]]
    channel = widths.pop(-1 if op.settings.get("channels_last") else 1)
    mode, value = pad.settings.get("mode", "constant"), pad.settings.get("value", 0.0)
    mixes_fills = np.any(op.settings["padding"]) and (op.kind, mode, value) != (
        "conv",
        "constant",
        0,
    )
    if any(channel) or any(widths[0]) or mixes_fills:
        return None
    padding = tuple(map(tuple, np.add(widths[1:], op.settings["padding"]).tolist()))
    return op.with_settings(
        padding=padding, pad_mode=mode, pad_value=None if value == -np.inf else value
    )
