"""Mistakes in the form of a recurrent layer."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from paritylab.graph import Call, Op
from paritylab.judge.case import Case, Guess
from paritylab.replay.steps import NOTHING, inserted

_FLIPPED = "returns its backward pass in the input's order"
_UNFLIPPED = "returns its backward pass in reverse order"
# Each switch's default, cause, and what the layer does when it is on and when it is off.
_SWITCHES = {
    "reset_after": (
        True,
        "rnn-form",
        "applies the reset gate after the recurrent product",
        "applies the reset gate before the recurrent product",
    ),
    "flip_back": (True, "rnn-form", _FLIPPED, _UNFLIPPED),
    "zero_masked": (
        False,
        "rnn-form",
        "gives zeros at masked steps",
        "repeats its state at masked steps",
    ),
    "time_major": (False, "axis", "runs along axis 0", "runs along axis 1"),
}
_FUNCTIONS = {
    "function": ("tanh", "cell", ("tanh", "relu", "sigmoid", "linear")),
    "gate_function": ("sigmoid", "gates", ("sigmoid", "hard_sigmoid")),
}


def rnn_form(case: Case) -> Iterator[Guess]:
    yield from _flipped_back(case)
    for call in case.calls("rnn"):
        yield from _settings(case, call)
        yield from _directions_and_mask(case, call)
    if case.guessing and not any(case.calls("rnn")):
        yield from _reversal(case)


def _settings(case: Case, call: Call) -> Iterator[Guess]:
    theirs = case.counterpart(call)
    for name, (usual, cause, on, off) in _SWITCHES.items():
        ours = bool(call.op.settings.get(name, usual))
        # The two sides' layouts may differ rightly, so only the result can tell about time.
        visible = name != "time_major" and theirs is not None
        differs = theirs is not None and bool(theirs.settings.get(name, usual)) != ours
        if (differs if visible else case.guessing) and _applies(call.op, name):
            step = case.changed(call, call.op.with_settings(**{name: not ours}))
            clauses = (on, off) if ours else (off, on)
            yield Guess(cause, call, step, (ours, not ours), clauses, visible)
    for name, (usual_function, part, functions) in _FUNCTIONS.items():
        own = call.op.settings.get(name, usual_function)
        options = [theirs.settings.get(name, usual_function)] if theirs else functions
        for function in (each for each in options if each != own):
            step = case.changed(call, call.op.with_settings(**{name: function}))
            clauses = f"applies {own} in its {part}", f"applies {function} in its {part}"
            yield Guess("activation", call, step, (own, function), clauses, theirs is not None)


def _applies(op: Op, switch: str) -> bool:
    needs = {
        "reset_after": op.settings["cell"] == "gru",
        "flip_back": any(op.settings.get("backward", ())),
    }
    return bool(needs.get(switch, True))


def _direction(op: Op) -> tuple[Any, str]:
    text = " and ".join(
        "backward" if b else "forward" for b in op.settings.get("backward", (False,))
    )
    return text, f"runs {text}"


def _masking(op: Op) -> tuple[bool, str]:
    masks = "mask" in op.weights
    return masks, "skips the masked steps" if masks else "ignores the mask"


def _directions_and_mask(case: Case, call: Call) -> Iterator[Guess]:
    theirs, op = case.counterpart(call), call.op
    ours = tuple(op.settings.get("backward", (False,)))
    if theirs and len(backward := tuple(theirs.settings.get("backward", (False,)))) == len(ours):
        turned = op.with_settings(
            backward=backward, flip_back=theirs.settings.get("flip_back", True)
        )
        by_flipping = any(map(_flips, (*case.step, *case.their_step)))  # so settings say little
        yield from case.vary("rnn-form", call, turned, _direction, visible=not by_flipping)
        zeros = theirs.settings.get("zero_masked", False)
        masked = op.with_weights(mask=theirs.weights.get("mask")).with_settings(zero_masked=zeros)
        yield from case.vary("rnn-form", call, masked, _masking, visible=True)
    elif case.guessing:
        for flip_back in (True, False):
            turned = op.with_settings(backward=(*ours[:-1], not ours[-1]), flip_back=flip_back)
            yield from case.vary("rnn-form", call, turned, _direction)
        yield from case.vary("rnn-form", call, op.with_weights(mask=None), _masking)
        inputs = (case.trace.load(each.outputs[0]) for each in case.trace.of_kind("input"))
        for given in (x for x in inputs if x.ndim > 1 and not x.all()):
            mask = np.reshape(given != 0, (*given.shape[:2], -1)).any(-1)
            for zeros in (False, True):
                masked = op.with_weights(mask=mask).with_settings(zero_masked=zeros)
                yield from case.vary("rnn-form", call, masked, _masking)


def _flips(call: Call) -> bool:
    return call.op.kind == "slice" and (None, None, -1) in call.op.settings["index"]


def _may_run_backward(case: Case, call: Call) -> bool:
    """Whether it is a recurrent layer that is set so, or whose input may have been reversed."""
    if call.op.kind != "rnn":
        return False
    before = case.trace.segment(call.inputs[0], (), most=3)
    reverses = any(_flips(each) or each.op.kind == "opaque" for each in before)
    return reverses or any(call.op.settings.get("backward", ()))


def _flipped_back(case: Case) -> Iterator[Guess]:
    """A call that reverses a recurrent layer's result, and that they lack."""
    for call in filter(_flips, case.step):
        if _may_run_backward(case, source := case.trace.producer[call.inputs[0]]):
            op = source.op
            ops = op.with_settings(flip_back=True), op.with_settings(flip_back=False)
            step = case.changed(call, NOTHING)
            yield Guess("rnn-form", call, step, (True, False), (_FLIPPED, _UNFLIPPED), ops=ops)


def _reversal(case: Case) -> Iterator[Guess]:
    """A backward pass that the code around the layer flips back on one side only."""
    near = case.trace.segment(case.key, (), most=4)
    layers = [call for call in near if _may_run_backward(case, call)]
    for call in layers[-1:] if case.ours.ndim == 3 else ():
        before = [(None, None, None)] * (not call.op.settings.get("time_major"))
        step = inserted(case.step, case.key, Op("slice", {"index": (*before, (None, None, -1))}))
        flips = any(not each.op.only_moves or each.op.kind == "slice" for each in case.step)
        clauses = (_FLIPPED, _UNFLIPPED) if flips else (_UNFLIPPED, _FLIPPED)
        ops = call.op.with_settings(flip_back=flips), call.op.with_settings(flip_back=not flips)
        yield Guess("rnn-form", call, step, (flips, not flips), clauses, ops=ops)
