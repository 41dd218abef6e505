"""An input that is prepared differently: another channel order, range, mean or deviation."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from paritylab.core.arrays import Array, is_float, rows
from paritylab.core.errors import number
from paritylab.diagnose.fitting import EVIDENCE, tidy
from paritylab.graph import Call, Op
from paritylab.judge.case import Case, Guess
from paritylab.ops.kinds import LINEAR
from paritylab.replay.steps import Step, inserted, starts

_MOST_CHANNELS = 16
_SAMPLES = 20_000


def _may_be_affine(call: Call) -> bool:
    op = call.op
    linear = op.kind in (*LINEAR, "arithmetic", "pad") or bool(op.settings.get("running"))
    return op.only_moves or linear or not call.inputs


def _reads_input(case: Case) -> str | None:
    """The model's input, or a rearrangement of it, if our step is an affine function of that."""
    sources = starts(case.step) + [c.outputs[0] for c in case.step if c.op.kind == "input"]
    sources = sources or [case.key]
    before = case.trace.segment(sources[0], (), most=8)
    untouched = all(call.op.only_moves or call.op.kind == "input" for call in before)
    usable = all(_may_be_affine(call) for call in case.step) and len(sources) == 1
    return sources[0] if untouched and usable and is_float(case.value(sources[0]).dtype) else None


def _before_layer(step: Step) -> int:
    """How many calls, other than casts, come before the first convolution or dense layer."""
    before = itertools.takewhile(lambda call: call.op.kind not in LINEAR, step)
    return sum(call.op.kind != "identity" for call in before)


def preprocessing(case: Case) -> Iterator[Guess]:
    key = _reads_input(case) if case.ours.shape == case.theirs.shape else None
    if key is None or not case.value(key).ndim:
        return
    layer = next((call for call in case.step if call.op.kind in LINEAR), None)
    norms = [(call.op, case.counterpart(call)) for call in case.calls("norm")]
    if any(
        other and ("weight" in op.weights) != ("weight" in other.weights) for op, other in norms
    ):
        return  # any such norm is a map of its input, but here the difference can be read
    prepares = _before_layer(case.their_step) > _before_layer(case.step)
    if layer and (not case.guessing or (case.shown and not prepares)):
        return  # their layer reads the same input as ours
    shape, axis = case.shape(key), case.channel_axis(key)
    if not case.trace.values[key].layout and len(shape) > 2 and shape[1] < shape[-1]:
        axis = 1
    few = shape[axis] <= _MOST_CHANNELS
    for count in dict.fromkeys([1, shape[axis] if few else 1]):
        for order in _orders(case, key, axis) if few else [()]:
            if found := _fitted(case, key, axis, count, order):
                yield _guess(case, key, axis, found)


@dataclass(frozen=True)
class _Map:
    """`x[order] * gain + offset` along the channels; one gain and offset may serve them all."""

    order: tuple[int, ...]  # empty if unchanged
    gain: Array
    offset: Array

    def inverse(self) -> "_Map":
        order = tuple(np.argsort(self.order).tolist())
        back = list(order) if order and len(self.gain) > 1 else slice(None)
        numbers = (1 / self.gain, -self.offset / self.gain)
        return _Map(order, *(np.array([tidy(v, 0.0)[0] for v in each[back]]) for each in numbers))

    def __str__(self) -> str:
        def numbers(values: Array) -> str:
            listed = ", ".join(map(number, values))
            return number(values[0]) if len(set(values)) == 1 else f"[{listed}]"

        terms = f" * {numbers(self.gain)}" * bool((self.gain != 1).any())
        terms += f" + {numbers(self.offset)}" * bool(self.offset.any())
        if not self.order:
            return "x" + terms
        how = (
            "reversed (RGB against BGR)"
            if self.order == (2, 1, 0)
            else f"in the order {list(self.order)}"
        )
        return f"(x with its channels {how}){terms}" if terms else f"x with its channels {how}"


def _orders(case: Case, key: str, axis: int) -> list[tuple[int, ...]]:
    """As they are, reversed, and each matched to the one that it follows most closely."""
    x = case.value(key)
    plain = tuple(range(x.shape[axis]))
    found = [plain[::-1]]
    if x.shape == case.theirs.shape and len(plain) > 2:
        with np.errstate(all="ignore"):
            both = np.corrcoef(rows(case.theirs, [axis]), rows(x, [axis]))
        found.append(tuple(np.abs(both[: len(plain), len(plain) :]).argmax(1).tolist()))
    return [(), *(o for o in dict.fromkeys(found) if o != plain and tuple(sorted(o)) == plain)]


def _mapped(case: Case, key: str, axis: int, change: _Map) -> Step:
    rank = case.value(key).ndim
    along = (-1,) + (1,) * (rank - 1 - axis)
    swap = Op(
        "transpose", {"order": (*range(axis), rank - 1, *range(axis + 1, rank - 1), axis)[:rank]}
    )
    pick = Op("dense", {}, {"weight": np.eye(len(change.order))[list(change.order)]})
    ops = [swap, pick, swap] if change.order else []
    ops.append(Op("arithmetic", {"function": "mul"}, {"operand": change.gain.reshape(along)}))
    ops.append(Op("arithmetic", {"function": "add"}, {"operand": change.offset.reshape(along)}))
    step = case.step
    for op in ops:
        step = inserted(step, key, op)
    return step


def _fitted(case: Case, key: str, axis: int, count: int, order: tuple[int, ...]) -> _Map | None:
    """The step is affine, so its result is a sum of what each gain and each offset adds."""
    if case.theirs.size < 2 * count * EVIDENCE:
        return None
    kept = slice(None, None, case.theirs.size // _SAMPLES | 1)
    columns = []
    for numbers in np.vstack([np.zeros(2 * count), np.eye(2 * count)]):
        step = _mapped(case, key, axis, _Map(order, numbers[:count], numbers[count:]))
        if (lack := case.residual(case.trial(step, exact=True))) is None:
            return None
        columns.append(lack.ravel()[kept])
    target, basis = columns[0], (columns[0] - np.array(columns[1:])).T
    solved = np.linalg.lstsq(basis, target, rcond=None)[0]
    left = float(np.linalg.norm(target - basis @ solved)) / np.sqrt(2 * count)
    plays = left / np.maximum(np.linalg.norm(basis, axis=0), 1e-30)
    tidied = np.array([tidy(float(value), float(play))[0] for value, play in zip(solved, plays)])
    # Losing a channel is no way of preparing an input.
    return _Map(order, tidied[:count], tidied[count:]) if tidied[:count].all() else None


def _guess(case: Case, key: str, axis: int, change: _Map) -> Guess:
    # In the values, x is the input as A sees it.
    a_to_b = change if case.isolation.plan.ours_is_a else change.inverse()
    values = ("x", str(a_to_b))[:: 1 if a_to_b is change else -1]
    clauses = f"works on {values[0]}", f"works on {values[1]}"
    back = change.inverse() if a_to_b is change else change
    fix = f"Prepare B's input as A's is: where B now has x, give it {back}."
    call, step = case.trace.segment(key, ())[0], _mapped(case, key, axis, change)
    direct = not any(each.op.kind in LINEAR for each in case.step)
    return Guess(
        "preprocessing", call, step, (values[0], values[1]), clauses, direct, fix=(fix, fix)
    )
