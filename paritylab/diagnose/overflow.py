"""The first NaN or infinity, and the value that left its type's range."""

from dataclasses import replace

import numpy as np

from paritylab.core.arrays import Array, dtype_named, finite_peak, float_info, is_float
from paritylab.diagnose.naming import located
from paritylab.graph import Call
from paritylab.isolate.links import oriented
from paritylab.judge.case import Case
from paritylab.ops import computable, evaluate
from paritylab.ops.kinds import LINEAR
from paritylab.replay.steps import starts
from paritylab.report.findings import Finding


def _finite(array: Array) -> bool:
    return not is_float(array.dtype) or bool(np.isfinite(array).all())


def _limit(dtype: np.dtype[np.generic]) -> float:
    return float(float_info(dtype.name).max) if is_float(dtype) else np.inf


def began_out_of_range(case: Case) -> bool:
    """Whether the step was fed the result of an earlier overflow, and not just a mask's fill."""
    for key in starts(case.step):
        value = case.value(key)
        limit = _limit(dtype_named(case.trace.values[key].dtype))
        if not _finite(value) or finite_peak(value) >= limit:
            is_fill = bool((value.astype(np.float64) < limit).all())
            if not is_fill or not (_finite(case.ours) or _finite(case.theirs)):
                return True
    return False


def overflow(case: Case, mirror: Case | None) -> Finding | None:
    """Confirmed if, just where one side has no number, the true value is too large for its type."""
    for view in filter(None, (case, mirror)):
        narrow = any(view.trace.values[k].dtype == "float16" for c in view.step for k in c.outputs)
        for call in view.step if narrow or not _finite(view.ours) else ():
            if peak := _overflows(view, call):
                return _finding(view, call, True, view.value(call.outputs[0]).dtype, peak)
    for ours_broke, bad, good in ((True, case.ours, case.theirs), (False, case.theirs, case.ours)):
        if _finite(good) and not _finite(bad):
            peak = _beyond(bad, good) or _inner_peak(case, _limit(bad.dtype))
            return _finding(case, None, ours_broke, bad.dtype, peak)
    return None


def _overflows(case: Case, call: Call) -> float | None:
    if not computable(call.op) or _finite(result := case.value(call.outputs[0])):
        return None
    inputs = [case.value(key) for key in call.inputs]
    peak = _beyond(result, evaluate(call.op, inputs)[0])
    if peak or call.op.kind not in LINEAR or not all(map(_finite, inputs)):
        return peak
    # A kernel that adds in the narrow type can lose a sum on the way to a result that would fit.
    magnitudes = {role: np.abs(np.asarray(w, np.float64)) for role, w in call.op.weights.items()}
    return _beyond(result, evaluate(call.op.with_weights(**magnitudes), [abs(inputs[0])])[0])


def _beyond(result: Array, true: Array) -> float | None:
    """The largest true value, if every element that is not finite is one that was too large."""
    if result.shape != true.shape:
        return None
    lost = np.abs(true.astype(np.float64)[~np.isfinite(result)])
    too_large = np.isfinite(lost).all() and (lost > 0.99 * _limit(result.dtype)).all()
    return float(lost.max()) if too_large else None


def _inner_peak(case: Case, limit: float) -> float | None:
    """A value too large for the type that the step's ops have to form on the way."""
    for call in case.step:
        peak = max((finite_peak(case.value(key)) for key in call.inputs), default=0.0)
        formed = {"norm": peak * peak, "softmax": float(np.exp(min(peak, 700.0)))}
        if (largest := max(peak, formed.get(call.op.kind, 0.0))) > limit:
            return largest
    return None


def _finding(
    case: Case, call: Call | None, ours_broke: bool, dtype: np.dtype[np.generic], peak: float | None
) -> Finding:
    plan = case.isolation.plan
    side = "A" if ours_broke == plan.ours_is_a else "B"
    found = located(case, "overflow", call)
    if peak is None:
        text = f"{side} first gives NaN or infinity here, from finite inputs, and the other side does not."
        return replace(found, explanation=text)
    a, b = oriented(plan, *(("inf", peak) if ours_broke else (peak, "inf")))
    text = (
        f"A value here reaches {peak:.3g}, and {side}'s {dtype.name} ends at {_limit(dtype):.5g}."
    )
    wider = "float32 or bfloat16" if dtype.itemsize < 4 else "a wider type, or rescale its input"
    fix = f"Compute this layer of {side} in {wider}."
    return replace(found, confirmed=True, a=a, b=b, explanation=text, fix=fix)
