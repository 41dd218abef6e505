"""Mistakes in what the padding holds, and in whether an average counts it."""

from collections.abc import Iterator
from functools import partial

from paritylab.core.errors import number
from paritylab.diagnose.causes.windows import may_pad_unseen, padding_of
from paritylab.diagnose.fitting import fit
from paritylab.graph import Call, Op
from paritylab.judge.case import Case, Guess
from paritylab.replay.steps import Step

_MODES = ("reflect", "edge", "symmetric", "wrap")
_WORDS = {"reflect": "a reflection", "edge": "its edge", "symmetric": "a mirror", "wrap": "a wrap"}


def _names(op: Op) -> tuple[str, str]:
    return ("mode", "value") if op.kind == "pad" else ("pad_mode", "pad_value")


def _fill(op: Op) -> tuple[str, float | None]:
    mode, value = _names(op)
    usual = None if op.kind == "pool" else 0.0
    return op.settings.get(mode, "constant"), op.settings.get(value, usual)


def _filled(op: Op, mode: str, value: float | None = 0.0) -> Op:
    return op.with_settings(**dict(zip(_names(op), (mode, value))))


def fill_of(op: Op) -> tuple[str, str]:
    mode, value = _fill(op)
    if mode != "constant":
        return mode, f"pads with {_WORDS.get(mode, mode)} ({mode})"
    if value is None and op.settings["function"] == "mean":
        return "nothing", "leaves the padding out of the average"
    name = "-inf" if value is None else number(value) if value else "zeros"
    return name, f"pads with {name}"


def _counts(op: Op) -> tuple[bool, str]:
    if _fill(op)[1] is None:
        return False, "leaves the padding out of the average"
    return True, "counts the padding in the average"


def _vary(case: Case, call: Call, op: Op, **marks: bool) -> Iterator[Guess]:
    fills = {fill_of(call.op)[0], fill_of(op)[0]}
    cause, describe = (
        ("pool-count", _counts) if fills == {"nothing", "zeros"} else ("pad-value", fill_of)
    )
    return case.vary(cause, call, op, describe, **marks)


def _with_constant(case: Case, call: Call, value: float) -> Step:
    return case.changed(call, _filled(call.op, "constant", value))


def pad_value(case: Case) -> Iterator[Guess]:
    """Also `pool-count`, which is the choice between zeros and nothing."""
    for call in case.calls("conv", "pool", "pad"):
        if not any(map(any, padding_of(call.op))):
            continue
        theirs = case.counterpart(call)
        if theirs and any(map(any, padding_of(theirs))):
            yield from _vary(case, call, _filled(call.op, *_fill(theirs)), visible=True)
        if may_pad_unseen(case, call):
            values = (0.0, None) if call.op.kind == "pool" else (0.0,)
            options = [*(("constant", value) for value in values), *((m, 0.0) for m in _MODES)]
            for mode, value in options:
                yield from _vary(case, call, _filled(call.op, mode, value))
            for value, loose in fit(case, partial(_with_constant, case, call), 0.0, 1.0):
                yield from _vary(case, call, _filled(call.op, "constant", value), loose=loose)
