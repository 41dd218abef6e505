"""Check that each quantised call computed what it is described as, and say why if it did not."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from paritylab.budgets.budget import SINGLE
from paritylab.graph import Call, Trace
from paritylab.judge.quantisation.mistakes import FEWEST, Mistake
from paritylab.judge.quantisation.replays import Replay
from paritylab.ops import computable
from paritylab.ops.kinds import LINEAR
from paritylab.ops.quantisation import Quantisation, is_quantised
from paritylab.ops.quantisers import are_integers

_MOST_CANDIDATES = 16
_INT32 = 2.0**31


@dataclass(frozen=True)
class Kernel:
    """What one quantised call was seen to do."""

    call: Call
    error: float = 0.0  # that its description does not explain
    mistake: Mistake | None = None
    proven: bool = False
    clipped: float = 0.0  # the share of its values that lay beyond a quantiser's range


def check_kernels(trace: Trace) -> Iterator[Kernel]:
    """`trace` must have been recorded whole."""
    calls = (call for call in trace.calls if is_quantised(call.op) and computable(call.op))
    return (_checked(trace, call) for call in calls)


def _checked(trace: Trace, call: Call) -> Kernel:
    how, replays = Quantisation.of(call.op), []
    choices = itertools.product(*(candidates or [None] for candidates in how.inputs))
    for choice in itertools.islice(choices, _MOST_CANDIDATES):
        replays.append(replay := Replay(trace, call, how, choice))
        if replay.is_sound:
            return Kernel(call, clipped=replay.clipped)
    replay = min(replays, key=lambda each: each.error)
    tests = (_misread, _overflow, _truncation) if replay.fits else ()
    proven = next(filter(None, (test(replay) for test in tests)), None)
    mistake = proven or _unexplained(replay)
    named = mistake._replace(does=f"{how.kernel or 'kernel'} {mistake.does}")
    return Kernel(call, replay.error, named, proven=bool(proven))


def _unexplained(replay: Replay) -> Mistake:
    does = "does not give what its weights and its input imply"
    if replay.fits:
        misses = replay.misses(replay.exact, replay.result)
        does += f", at {misses.sum():,} of {misses.size:,} elements"
    if replay.fits and replay.output:
        steps = np.abs(replay.result - replay.expected) / replay.output.fitted(replay.exact)[0]
        does += f", by up to {np.nanmax(steps):.3g} steps"
    return Mistake("kernel", does, "Keep this layer in float, or run it with another kernel.")


def _misread(replay: Replay) -> Mistake | None:
    output = replay.how.output
    if not (output and output.read_as):
        return None
    (scale, zero), (their_scale, their_zero) = output.fitted(replay.exact), output.read_as
    if replay.misses(replay.exact, (replay.result / their_scale + their_zero - zero) * scale).any():
        return None
    made = f"scale {float(scale):.6g} and zero point {float(zero):g}"
    read = f"scale {their_scale:.6g} and zero point {their_zero:g}"
    does = f"reads codes with {read} that were made with {made}"
    return Mistake("activation's grid", does, f"Read them with {made}.")


def _overflow(replay: Replay) -> Mistake | None:
    """Products and bias are summed as integers, in the units of the bias."""
    op, grid = replay.op, replay.how.grids.get("bias")
    if not grid or op.kind not in LINEAR:
        return None
    after = 0 if op.kind == "dense" or op.settings.get("channels_last") else replay.exact.ndim - 2
    unit = np.asarray(grid.scale, np.float64).reshape(-1, *[1] * after)
    sums = replay.exact / unit
    wrapped = (sums + _INT32) % (2 * _INT32) - _INT32
    count = int((np.abs(wrapped - sums) > _INT32).sum())
    unsure = np.abs(np.abs(sums) - _INT32) < 4 * SINGLE * _INT32  # the bias is known in float32
    if not count or (replay.misses(wrapped * unit, replay.result) & ~unsure).any():
        return None
    does = f"overflows its int32 sum at {count:,} elements, where the bias is huge in its units"
    fix = "Give that channel a larger weight scale, or keep this layer in float."
    return Mistake("overflow", does, fix)


def _truncation(replay: Replay) -> Mistake | None:
    output, exact = replay.output, replay.exact
    if not output or not are_integers(output.codes) or exact.size < FEWEST:
        return None
    half = output.fitted(exact)[0] / 2
    for way, shift in (("down", half), ("towards zero", half * np.sign(exact))):
        if not replay.misses(exact - shift, replay.result).any():
            return Mistake("truncation", f"rounds its result {way}", "Round to the nearest code.")
    return None
