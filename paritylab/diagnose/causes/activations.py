"""A wrong, missing or extra activation function."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from paritylab.core.arrays import is_float, sample
from paritylab.core.errors import number
from paritylab.core.gaps import measure
from paritylab.diagnose.fitting import fit
from paritylab.graph import Call, Op
from paritylab.judge.case import Case, Guess
from paritylab.ops import evaluate
from paritylab.replay.steps import NOTHING, Step, inserted, maker, starts

_USUAL = (
    *("relu", "relu6", "gelu", "gelu_tanh", "gelu_quick", "silu", "sigmoid", "tanh", "elu"),
    *("selu", "hard_sigmoid", "hard_swish", "mish", "softplus", "softsign"),
)
# For each function with a parameter: its name, its default, and where a search for it starts.
_TUNED = {
    "leaky_relu": ("slope", 0.01, 0.2),
    "hard_sigmoid": ("slope", 1 / 6, 0.2),
    "hard_swish": ("slope", 1 / 6, 0.2),
    "elu": ("alpha", 1.0, 0.5),
    "celu": ("alpha", 1.0, 0.5),
}
_KNOWN = {*_USUAL, *_TUNED, "clip", "prelu", "linear"}


def _function(name: str, **parameters: float | None) -> Op:
    return Op("activation", {"function": name, **parameters})


def function_of(op: Op) -> tuple[str | float, str]:
    settings = op.settings
    name = settings.get("function", "linear")
    if op.kind == "softmax":
        name = "log_softmax" if settings.get("log") else "softmax"
    if name == "linear":
        return "none", "applies no activation"
    if name == "clip":
        name = f"clip({settings.get('low')}, {settings.get('high')})"
    if name in _TUNED:
        parameter, usual, _ = _TUNED[name]
        value = settings.get(parameter, usual)
        if name == "leaky_relu" or not np.isclose(value, usual):
            name += f"({parameter}={number(float(f'{value:.7g}'))})"
    return name, f"applies {name}"


def _is_activation(op: Op) -> bool:
    """Not a step of a formula, such as a square root."""
    return op.kind == "softmax" or (op.kind == "activation" and op.settings["function"] in _KNOWN)


def activation(case: Case) -> Iterator[Guess]:
    ours = [call for call in case.calls("activation", "softmax") if _is_activation(call.op)]
    theirs = [call.op for call in case.their_step if _is_activation(call.op)]
    shown = case.shown
    for call, other in zip(reversed(ours), reversed(theirs)):
        if call.op.kind == other.kind == "softmax":
            other = other.with_settings(axes=call.op.settings["axes"])
        yield from _vary(case, call, other, visible=True)
    for call in ours:
        if call.op.kind == "activation":  # a softmax on one side is a missing layer
            yield from _vary(case, call, NOTHING, visible=shown and len(ours) > len(theirs))
        if case.guessing:
            for op, loose in _options(case, call.inputs[0], partial(case.changed, call), call):
                yield from _vary(case, call, op, loose=loose)
    if case.guessing and not shown:
        yield from _extra(case)


def _vary(case: Case, call: Call, op: Op, **marks: bool) -> Iterator[Guess]:
    """Where only a slope differs, the values are the slopes."""
    name = call.op.settings.get("function")
    if name not in _TUNED or op.settings.get("function") != name:
        return case.vary("activation", call, op, function_of, **marks)
    parameter, usual, _ = _TUNED[name]

    def describe(op: Op) -> tuple[float, str]:
        return float(f"{op.settings.get(parameter, usual):.7g}"), function_of(op)[1]

    return case.vary("activation", call, op, describe, **marks)


def _extra(case: Case) -> Iterator[Guess]:
    """An activation that only they apply: after our step, or before it."""
    for key in dict.fromkeys([case.key, *starts(case.step)[:1]]):
        build = partial(inserted, case.step, key)
        found = (
            _options(case, key, build, None) if key == case.key else [(_function("relu"), False)]
        )
        for op, loose in found if is_float(case.value(key).dtype) else ():
            (none, lacks), (value, applies) = function_of(NOTHING), function_of(op)
            values, clauses = (none, value), (lacks, applies)
            call, step = maker(case.trace, key), build(op)
            yield Guess("activation", call, step, values, clauses, ops=(NOTHING, op), loose=loose)


def _options(
    case: Case, key: str, build: Callable[[Op], Step], call: Call | None
) -> Iterator[tuple[Op, bool]]:
    """Functions that they may apply to the value `key`, and whether each is loosely fitted."""
    x = case.value(key) if call else case.ours
    ends_step = x.shape == case.theirs.shape and (not call or call.outputs[0] == case.key)
    if case.ours.shape != case.theirs.shape:
        return

    def is_near(op: Op, error: float) -> bool:
        if not ends_step or case.link.masked:
            return True
        return measure(evaluate(op, [sample(x)])[0], sample(case.theirs)).error < error

    yield from ((op, False) for op in map(_function, _USUAL) if is_near(op, case.distance.error))
    if call and call.op.kind == "softmax":
        yield call.op.with_settings(log=not call.op.settings.get("log")), False
    elif call and call.op.settings["function"] == "sigmoid":
        yield Op("softmax", {"axes": (case.channel_axis(key),)}), False
    low, high = (float(f"{float(bound):.7g}") for bound in (case.theirs.min(), case.theirs.max()))
    # A bound is believed if it is round, since any clipped outlier would fit too.
    is_bounded = high == round(high, 2) and high < float(x.max()) and low in (0, -high)
    if ends_step and is_bounded and ((low < case.theirs) & (case.theirs < high)).any():
        yield _function("clip", low=low, high=high), False
    for name, (parameter, first, second) in _TUNED.items():
        tuned = partial(_tuned, name, parameter)
        if is_near(tuned(second), 0.9):
            for value, loose in fit(case, lambda v, t=tuned: build(t(v)), first, second):  # type: ignore[misc]
                if (name, value) != ("leaky_relu", 1):  # which is no activation
                    yield tuned(value), loose


def _tuned(name: str, parameter: str, value: float) -> Op:
    return _function(name, **{parameter: value})
