"""The kinds of coarse arithmetic that hardware and frameworks use, as changes to an op."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from paritylab.core.arrays import Array, is_float, rounded_to, without_low_bits
from paritylab.graph import Call, Op, weight_size
from paritylab.ops.kinds import CONTRACTS, LEARNED

HALVES = {"float16": 2.0**-11, "bfloat16": 2.0**-8}  # with their roundoffs
_MANY = 16
_FACTORS = ("weight", "recurrent")


@dataclass(frozen=True)
class Arithmetic:
    name: str
    unit: float
    narrow: Callable[[Array], Array]
    inputs: bool  # whether it rounds them
    weights: Literal["factors", "all"]  # the factors are the matrices of products
    everywhere: bool = False  # it rounds around every op, and not only before products
    shrinks: float = 0.0  # the share by which its rounding makes a value smaller, on average

    def round(self, array: Array) -> Array:
        with np.errstate(all="ignore"):
            return self.narrow(array) if is_float(array.dtype) else array

    def affects(self, call: Call) -> bool:
        if call.op.kind in CONTRACTS or self.everywhere:
            return True
        return self.weights == "all" and has_many_weights(call) and not self._erases(call)

    def _erases(self, call: Call) -> bool:
        """A table that rounds to one number acts the same on a side that does not have it."""
        tables = (self.round(np.asarray(table)) for table in call.op.weights.values())
        return call.op.kind not in LEARNED and all(np.ptp(x.astype(float)) == 0 for x in tables)

    def rewrite(self, call: Call, inputs: list[Array]) -> tuple[Op, list[Array]]:
        weights = {
            role: self.round(np.asarray(weight))
            for role, weight in call.op.weights.items()
            if role != "mask" and self._rounds_weight(call, role)
        }
        rounded = [*map(self.round, inputs)] if self.inputs else inputs
        return call.op.with_weights(**weights), rounded

    def _rounds_weight(self, call: Call, role: str) -> bool:
        is_factor = call.op.kind in CONTRACTS and role in _FACTORS
        return self.weights == "all" or (self.weights == "factors" and is_factor)


def has_many_weights(call: Call) -> bool:
    """A lone constant that is slightly wrong can look rounded. Many numbers at once cannot."""
    return call.op.kind in LEARNED or weight_size(call) >= _MANY


def in_half(dtype: str, weights: Literal["factors", "all"]) -> Arithmetic:
    """A model cast as a whole, or one under mixed precision, which keeps its norms' weights."""
    return Arithmetic(dtype, HALVES[dtype], partial(rounded_to, dtype=dtype), True, weights, True)


def _with_half(dtype: str) -> list[Arithmetic]:
    unit, narrow = HALVES[dtype], partial(rounded_to, dtype=dtype)
    return [
        Arithmetic(dtype, unit, narrow, True, "factors"),
        Arithmetic(f"{dtype} weights", unit, narrow, False, "all"),
        Arithmetic(f"{dtype} weights", unit, narrow, False, "factors"),
        in_half(dtype, "all"),
        in_half(dtype, "factors"),
    ]


_TF32 = Arithmetic(
    "TF32", HALVES["float16"], partial(without_low_bits, count=13, rounding="away"), True, "factors"
)
ARITHMETICS = (
    _TF32,  # ties go away from zero; one H100 run shows both this and the next
    replace(_TF32, narrow=partial(without_low_bits, count=13)),
    replace(
        _TF32,
        narrow=partial(without_low_bits, count=13, rounding="down"),
        shrinks=0.72 * _TF32.unit,
    ),
    *(arithmetic for dtype in HALVES for arithmetic in _with_half(dtype)),
)
"""The likeliest first."""
