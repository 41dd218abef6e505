"""How much error rounding can explain.

Each op is allowed a few units of roundoff, more where it adds up many terms. That alone is the
cheap budget, and settles nearly every layer. Where it is exceeded, cancellation may be the reason:
so the step is run again with each value jittered by its allowance, and how far the result moves
is added to the budget.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from paritylab.core.arrays import Array, roundoff
from paritylab.core.gaps import Gap
from paritylab.graph import Call, Op, Trace
from paritylab.ops.terms import Sizes

SINGLE = roundoff("float32")
HALF = roundoff("float16")
_LARGEST_TABLE = 1 << 22
_SPIKE = 4  # one element may be off by this many budgets of the largest element


@dataclass(frozen=True)
class Budget:
    error: float
    spike: float
    doubtful: bool = False  # jitter alone made it so wide that it could hide a real fault
    exact: bool = False  # the two sides were shown to agree in float64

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
    if op.only_moves or op.settings.get("function") in ("max", "relu", "relu6"):
        return 0.0
    if unit >= HALF:
        return op.definition.allowance.half
    sizes = Sizes(
        op.settings,
        {role: weight.shape for role, weight in op.weights.items()},
        [trace.values[key].shape for key in call.inputs] if call.outputs else [],
        trace.values[call.outputs[0]].shape if call.outputs else (),
    )
    cancellation = float(op.settings.get("cancellation", 0))
    return op.definition.allowance.in_full_precision(sizes) * (1 + cancellation / 2)


def _sinusoid_length(op: Op) -> int:
    """The positions in a table of sines and cosines that the op applies, or 0.

    Each side computes such a table for itself, and an angle's rounding grows with its position.
    """
    table = op.weights.get({"arithmetic": "operand", "embedding": "weight"}.get(op.kind, ""))
    if table is None or len(table.shape) < 2 or not 0 < math.prod(table.shape) <= _LARGEST_TABLE:
        return 0
    values = np.abs(np.asarray(table, np.float32))
    between = (values > 0) & (values < 1)
    has_angle_zero = not between.any(-1).all()  # a row of zeros and ones alone
    sinusoid = values.max() == 1 and between.any() and has_angle_zero
    return max(table.shape[:-1]) if sinusoid else 0
