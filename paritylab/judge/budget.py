"""How much error rounding can explain.

Each op is allowed a few units of roundoff, more where it adds up many terms. That alone is the
cheap budget, and settles nearly every layer. Where it is exceeded, cancellation may be the reason:
so the step is run again with each value jittered by its allowance, and how far the result moves
is added to the budget.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from paritylab.arrays import Array, is_float, roundoff
from paritylab.graph import Call, Op, Trace
from paritylab.judge.measure import MASKED, Gap
from paritylab.layouts import spatial_sizes

SINGLE = roundoff("float32")
HALF = roundoff("float16")
_EXACT = {"concat", "embedding", "input", "pad", "roll"}
_LARGEST_TABLE = 1 << 22
_SPIKE = 4  # one element may be off by this many budgets of the largest element


@dataclass(frozen=True)
class Budget:
    error: float
    spike: float

    def allows(self, gap: Gap) -> bool:
        return gap.error <= self.error and gap.spike <= self.spike

    def widened(self, moved: Gap) -> "Budget":
        """The budget once jitter is known to move the result this far."""
        if not math.isfinite(moved.error):
            return self
        return Budget(math.hypot(self.error, moved.error), max(self.spike, _SPIKE * moved.spike))

    def near_zero(self, smallest: float, *results: Array) -> "Budget":
        """The budget when values under `smallest` are rounded as coarsely as it is."""
        sizes = np.abs(np.concatenate([result.astype(np.float64).ravel() for result in results]))
        if not sizes.any():
            return self
        lost, typical = self.error * smallest, math.sqrt(np.mean(np.square(sizes)))
        return self.widened(Gap(lost / typical, lost, float(sizes.max())))

    def times(self, factor: float) -> "Budget":
        return Budget(self.error * factor, self.spike * factor)


def cheap_budget(unit: float, *sides: Iterable[float]) -> Budget:
    """From the allowances of each side's calls in one step."""
    error = unit * max(1.0, *(math.hypot(*side) for side in sides))
    return Budget(error, _SPIKE * error)


def unit_of(trace: Trace, calls: Iterable[Call]) -> float:
    """The roundoff of the coarsest type that these calls read or write."""
    dtypes = {trace.values[key].dtype for call in calls for key in (*call.inputs, *call.outputs)}
    return max(map(roundoff, dtypes), default=0.0)


def underflow(unit: float) -> float:
    """The smallest normal number, in float16. Other types reach far below any activation."""
    return float(np.finfo(np.float16).smallest_normal) if unit == HALF else 0.0


def allowance(call: Call, trace: Trace, unit: float) -> float:
    """The relative error that one correct call may add, in units of roundoff."""
    op = call.op
    if unit < HALF and (positions := _sinusoid_length(op)):
        return 2.0 + positions
    if (
        op.only_moves
        or op.kind in _EXACT
        or op.settings.get("function") in ("max", "relu", "relu6")
    ):
        return 0.0
    if unit >= HALF:  # sums are kept in float32, so only the operands and the result are rounded
        return {"arithmetic": 1.0, "conv": 1.5, "dense": 1.5, "opaque": 3.0, "rnn": 4.0}.get(
            op.kind, 2.0
        )
    floor = {"arithmetic": 1.5, "attention": 10, "opaque": 10, "rnn": 10, "softmax": 6}.get(
        op.kind, 4
    )
    if op.kind == "resize":  # sample positions are computed in the tensor's own precision
        return floor + 0.5 * int(
            max(*op.settings["size"], *spatial_sizes(trace.values[call.inputs[0]].shape, op))
        )
    # A plain loop that adds n terms errs by about 0.3 sqrt(n) roundoffs, and each side may be one.
    summing = floor + 0.6 * math.sqrt(max(_terms(call, trace) - 1, 0))
    return summing * (1 + float(op.settings.get("cancellation", 0)) / 2)


def _sinusoid_length(op: Op) -> int:
    """The positions in a table of sines and cosines that the op applies, or 0.

    Each side computes such a table for itself, and an angle's rounding grows with its position.
    """
    table = op.weights.get({"arithmetic": "operand", "embedding": "weight"}.get(op.kind, ""))
    if table is None or len(table.shape) < 2 or not 0 < math.prod(table.shape) <= _LARGEST_TABLE:
        return 0
    values = np.abs(np.asarray(table, np.float32))
    sinusoid = values.max() == 1 and ((values > 0) & (values < 1)).any()
    return max(table.shape[:-1]) if sinusoid else 0


def _terms(call: Call, trace: Trace) -> float:
    """How many terms the call adds up for one result."""
    op, settings = call.op, call.op.settings
    shapes = [trace.values[key].shape for key in call.inputs]
    if not shapes or not call.outputs or op.kind in ("activation", "arithmetic"):
        return 1
    shape, result = shapes[0], trace.values[call.outputs[0]]
    size = math.prod(shape)
    if op.kind == "norm" and settings["form"] not in ("layer", "rms"):
        channels = (
            settings.get("groups", 1) if settings["form"] == "group" else shape[settings["axes"][0]]
        )
        apart = channels * (1 if settings["form"] == "batch" else shape[0])
        return 1 if settings.get("running") else size / max(apart, 1)
    if op.kind in ("norm", "softmax"):
        return math.prod(shape[axis] for axis in settings["axes"]) / 4
    if op.kind == "pool":
        return math.prod(settings["window"])
    if op.kind in ("matmul", "attention"):
        return sum(shapes[-1][-2:-1]) + (shape[-1] if op.kind == "attention" else 0)
    if op.kind == "rnn":
        return sum(
            op.weights[role].shape[-1] for role in ("weight", "recurrent") if role in op.weights
        )
    if op.kind in ("conv", "conv_transpose", "dense") and "weight" in op.weights:
        weight = op.weights["weight"].shape
        return math.prod(weight) / max(weight[op.kind == "conv_transpose"], 1)
    fan = max(
        (
            math.prod(w.shape) / max(min(w.shape), 1)
            for w in op.weights.values()
            if len(w.shape) > 1
        ),
        default=1,
    )
    return max(size / max(result.size, 1), min(fan, 1 << 13))


def jitter_sizes(calls: Sequence[Call], trace: Trace, unit: float) -> dict[str, float]:
    """The relative jitter for each value of a step: what its maker or its readers may add."""
    sizes: dict[str, float] = {}
    for call in calls:
        plain = replace(
            call, op=call.op.with_settings(cancellation=0)
        )  # jitter would count it twice
        size = unit * max(allowance(plain, trace, unit), 0.5)
        for key in (*call.inputs, *call.outputs):
            sizes[key] = max(sizes.get(key, 0.0), size)
    return sizes


def _masked_scores(values: Array) -> Array:
    """Scores that a mask pushed far below the others. Their rounding reaches no result."""
    low = values <= MASKED
    others = np.abs(values[~low]) if low.any() else np.empty(0)
    return low & bool(others.size and others.max() < -MASKED / 10)


def jitter(array: Array, size: float, rng: np.random.Generator, smallest: float = 0.0) -> Array:
    """Each value moves in proportion to itself, or to `smallest` if that is larger."""
    if not is_float(array.dtype):
        return array
    wide = np.float64 if array.dtype == np.float64 else np.float32
    noise = rng.random(array.shape, np.float32) - np.float32(0.5)
    values = array.astype(wide, copy=False)
    with np.errstate(all="ignore"):
        scales = np.copysign(np.maximum(np.abs(values), smallest), values) if smallest else values
        moved = values + scales * (noise * wide(size * math.sqrt(12)))
    return np.where(np.isfinite(moved) & ~_masked_scores(values), moved, values)
