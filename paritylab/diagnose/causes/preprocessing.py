"""An input that is prepared differently: another channel order, range, mean or deviation."""

from collections.abc import Iterator

import numpy as np

from paritylab.arrays import Array, is_float
from paritylab.diagnose.case import Case, Guess, Step
from paritylab.diagnose.fitting import EVIDENCE, number, tidy
from paritylab.diagnose.steps import PRODUCTS, inserted, starts
from paritylab.graph import Op
from paritylab.ops import computable

_MOST_CHANNELS = 16
_SAMPLES = 20_000


def _is_affine(op: Op) -> bool:
    constant = op.kind == "arithmetic" and "operand" in op.weights
    linear = op.kind in (*PRODUCTS, "pad", "input") or bool(op.settings.get("running"))
    return op.only_moves or constant or linear


def _reads_input(case: Case) -> str | None:
    """The model's input, or a rearrangement of it, if our step is an affine function of that."""
    sources = starts(case.step) + [c.outputs[0] for c in case.step if c.op.kind == "input"]
    sources = sources or [case.key]
    before = case.trace.segment(sources[0], (), most=8)
    untouched = all(call.op.only_moves or call.op.kind == "input" for call in before)
    usable = all(_is_affine(call.op) for call in case.step) and len(sources) == 1
    return sources[0] if untouched and usable and is_float(case.value(sources[0]).dtype) else None


def preprocessing(case: Case) -> Iterator[Guess]:
    key = _reads_input(case) if case.ours.shape == case.theirs.shape else None
    if key is None or not case.value(key).ndim:
        return
    layer = next((call for call in case.step if call.op.kind in PRODUCTS), None)
    shown = (
        all(computable(call.op) for call in case.their_step) and case.isolation.plan.theirs.wired
    )
    if layer and (not case.guessing or (shown and len(case.their_step) <= len(case.step))):
        return  # their layer reads the same input as ours
    shape, axis = case.shape(key), case.channel_axis(key)
    if not case.trace.values[key].layout and len(shape) > 2 and shape[1] < shape[-1]:
        axis = 1
    for count in dict.fromkeys([1, shape[axis] if shape[axis] <= _MOST_CHANNELS else 1]):
        for reverse in (False, True) if shape[axis] == 3 else (False,):
            if found := _fitted(case, key, axis, count, reverse):
                yield _guess(case, key, axis, reverse, *found)


def _mapped(case: Case, key: str, axis: int, reverse: bool, gain: Array, offset: Array) -> Step:
    along = (-1,) + (1,) * (case.value(key).ndim - 1 - axis)
    index = (*[(None, None, None)] * axis, (None, None, -1 if reverse else 1))
    ops = [
        Op("slice", {"index": index}),
        Op("arithmetic", {"function": "mul"}, {"operand": gain.reshape(along)}),
        Op("arithmetic", {"function": "add"}, {"operand": offset.reshape(along)}),
    ]
    step = case.step
    for op in ops:
        step = inserted(step, key, op)
    return step


def _fitted(
    case: Case, key: str, axis: int, count: int, reverse: bool
) -> tuple[Array, Array] | None:
    """The step is affine, so its result is a sum of what each gain and each offset adds."""
    if case.theirs.size < 2 * count * EVIDENCE:
        return None
    kept = slice(None, None, case.theirs.size // _SAMPLES | 1)
    columns = []
    for numbers in np.vstack([np.zeros(2 * count), np.eye(2 * count)]):
        step = _mapped(case, key, axis, reverse, numbers[:count], numbers[count:])
        if (lack := case.residual(case.trial(step, exact=True))) is None:
            return None
        columns.append(lack.ravel()[kept])
    target, basis = columns[0], (columns[0] - np.array(columns[1:])).T
    solved = np.linalg.lstsq(basis, target, rcond=None)[0]
    left = float(np.linalg.norm(target - basis @ solved)) / np.sqrt(2 * count)
    plays = left / np.maximum(np.linalg.norm(basis, axis=0), 1e-30)
    tidied = np.array([tidy(float(value), float(play))[0] for value, play in zip(solved, plays)])
    # Losing a channel is no way of preparing an input.
    return (tidied[:count], tidied[count:]) if tidied[:count].all() else None


def _formula(reverse: bool, gain: Array, offset: Array) -> str:
    def numbers(values: Array) -> str:
        return number(values[0]) if len(set(values)) == 1 else f"[{', '.join(map(number, values))}]"

    text = "x with its channels reversed (RGB against BGR)" if reverse else "x"
    terms = f" * {numbers(gain)}" * bool((gain != 1).any()) + f" + {numbers(offset)}" * bool(
        offset.any()
    )
    return f"({text}){terms}" if reverse and terms else text + terms


def _guess(case: Case, key: str, axis: int, reverse: bool, gain: Array, offset: Array) -> Guess:
    order = slice(None, None, -1 if reverse else 1)
    there = _formula(reverse, gain, offset)
    inverse = [
        np.array([tidy(v, 0.0)[0] for v in each[order]]) for each in (1 / gain, -offset / gain)
    ]
    back = _formula(reverse, *inverse)
    # x is always the input as A sees it.
    ours_is_a = case.isolation.plan.ours_is_a
    values = ("x", there) if ours_is_a else (back, "x")
    clauses = f"works on {values[0]}", f"works on {values[1]}"
    fix = f"Prepare B's input as A's is: where B now has x, give it {back if ours_is_a else there}."
    call = case.trace.segment(key, ())[0]
    step = _mapped(case, key, axis, reverse, gain, offset)
    direct = not any(each.op.kind in PRODUCTS for each in case.step)
    return Guess("preprocessing", call, step, values, clauses, direct, fix=(fix, fix))
