"""A soft cap, c * tanh(x / c), that a side whose code cannot be read lacks, adds or sizes otherwise."""

from collections.abc import Iterator
from functools import partial

from paritylab.core.arrays import finite_peak, is_float
from paritylab.diagnose.causes.scales import factor_of, times
from paritylab.diagnose.fitting import fit, tidy
from paritylab.graph import Call, Op
from paritylab.judge.case import Case, Guess
from paritylab.replay.steps import NOTHING, Step, inserted, maker

_TANH = Op("activation", {"function": "tanh"})


def cap_clause(cap: float | None, x: str = "x") -> str:
    if cap is None:
        return "has no soft cap"
    return f"has a soft cap of {cap:.7g}: it computes {cap:.7g} * tanh({x} / {cap:.7g})"


def _capped(step: Step, key: str, bend: float) -> Step:
    """`bend` is 1 / cap ** 2, in which the result is nearly linear."""
    cap = abs(bend) ** -0.5
    for op in (times(1 / cap), _TANH, times(cap)):
        step = inserted(step, key, op)
    return step


def _guess(call: Call, step: Step, ours: float | None, theirs: float | None) -> Guess:
    values = ours or "none", theirs or "none"
    return Guess("soft-cap", call, step, values, (cap_clause(ours), cap_clause(theirs)))


def soft_cap(case: Case) -> Iterator[Guess]:
    if case.shown or not case.guessing or not is_float(case.ours.dtype):
        return
    call, step, key, cap = maker(case.trace, case.key), case.step, case.key, None
    for tanh in (each for each in case.calls("activation") if each.op.settings == _TANH.settings):
        for after in (each for each in case.step if each.inputs == tanh.outputs):
            if (factor_of(after.op) or 0) > 1:
                call, step, key = tanh, case.changed(tanh, NOTHING), after.outputs[0]
                cap = factor_of(after.op)
                yield _guess(call, step, cap, None)
    # A cap only ever brings values nearer to zero.
    peak = finite_peak(case.value(key))
    if peak and (cap or finite_peak(case.theirs) < peak):
        start = (cap or 2 * peak) ** -2
        bends = fit(case, partial(_capped, step, key), start, start / 2, least=0.0)
        for bend in (bend for bend, _ in bends if bend > 0):
            other, loose = tidy(bend**-0.5, 1e-3 * bend**-0.5)
            if not loose and other > 1:
                yield _guess(call, _capped(step, key, other**-2), cap, other)
