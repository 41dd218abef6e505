"""One quantised call, computed in float64 from its own recorded inputs."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from paritylab.budgets.budget import HALF, SINGLE
from paritylab.core.arrays import Array, is_float, roundoff
from paritylab.core.gaps import measure
from paritylab.graph import Call, Op, Trace
from paritylab.ops import evaluate
from paritylab.ops.kinds import LINEAR
from paritylab.ops.quantisation import Quantisation, Quantiser, unquantised
from paritylab.ops.quantisers import are_integers, code_count

_PRODUCTS = LINEAR | {"einsum", "embedding", "gathered_matmul", "grouped_matmul", "matmul"}
_FIXED_POINT = 0.02  # of a step: integer kernels round their multipliers


@dataclass(frozen=True)
class Replay:
    trace: Trace
    call: Call
    how: Quantisation
    quantisers: Sequence[Quantiser | None]  # one choice among its inputs' candidates

    @cached_property
    def op(self) -> Op:
        return unquantised(self.call.op)

    @cached_property
    def output(self) -> Quantiser | None:
        """As it should be, with its codes read as they were made."""
        return self.how.output and replace(self.how.output, read_as=None)

    @cached_property
    def given(self) -> list[Array]:
        arrays = map(self.trace.load, self.call.inputs)
        return [x.astype(np.float64) if is_float(x.dtype) else x for x in arrays]

    @cached_property
    def result(self) -> Array:
        return self.trace.load(self.call.outputs[0]).astype(np.float64)

    def _inputs(self, nudge: float = 0.0) -> list[Array]:
        pairs = itertools.zip_longest(self.given, self.quantisers[: len(self.given)])
        return [quantiser(x, nudge) if quantiser else x for x, quantiser in pairs]

    @cached_property
    def exact(self) -> Array:
        """Before any rounding of the output."""
        return evaluate(self.op, self._inputs())[0]

    @cached_property
    def expected(self) -> Array:
        return self.output(self.exact) if self.output else self.exact

    @cached_property
    def error(self) -> float:
        return measure(self.expected, self.result).error

    @property
    def fits(self) -> bool:
        return self.exact.shape == self.result.shape

    @cached_property
    def is_sound(self) -> bool:
        is_plain = measure(self.expected, self.result).spike <= 8 * SINGLE  # which spares the rest
        return self.fits and (is_plain or not self.misses(self.exact, self.result).any())

    def misses(self, exact: Array, result: Array) -> Array:
        """The elements of `result` that a sound kernel cannot give where `exact` is right."""
        allowed = self._noise
        if output := self.output:
            steps = self.how.steps - 0.5 + _FIXED_POINT if are_integers(output.codes) else 0.0
            allowed = allowed + steps * output.fitted(exact)[0]
            # Any code will do that is the nearest to some value within that distance.
            allowed = np.abs(output(exact) - exact) + 2 * allowed
        return np.asarray(~(np.abs(result - exact) <= allowed) & np.isfinite(exact))

    @cached_property
    def _noise(self) -> Array:
        """How far each element may be off: by float rounding, and by inputs that lay at a tie."""
        types = [self.trace.values[key].dtype for key in (*self.call.inputs, self.call.outputs[0])]
        unit = max(SINGLE, *map(roundoff, [*types, self.how.arithmetic]))
        rounding = (4 if unit >= HALF else 32) * unit
        nudge = 4 * max([SINGLE, *map(roundoff, types[:-1])])
        ends = self._inputs(-nudge), self._inputs(nudge)
        if self.op.kind not in _PRODUCTS:
            low, high = (evaluate(self.op, inputs)[0] for inputs in ends)
            size = np.abs(self.exact)
            return np.asarray(np.abs(high - low) + rounding * (size + np.median(size)))
        sizes = [np.abs(x) for x in self._inputs()]
        widened = [size + np.abs(high - low) for size, low, high in zip(sizes, *ends)]
        magnitudes = {role: np.abs(np.asarray(w)) for role, w in self.op.weights.items()}
        doubtful = {role: self._widened(role, w, rounding) for role, w in magnitudes.items()}
        most = evaluate(replace(self.op, weights=doubtful), widened)[0] * (1 + rounding)
        return np.asarray(most - evaluate(replace(self.op, weights=magnitudes), sizes)[0])

    def _widened(self, role: str, sizes: Array, rounding: float) -> Array:
        """A kernel rounds a weight's offset and its scaled codes apart, though they cancel."""
        grid = self.how.grids.get(role)
        if not grid or role == "bias" or not are_integers(grid.codes):
            return sizes
        offset = np.abs(grid.spread(0 if grid.offset is None else grid.offset, sizes.shape))
        span = np.abs(grid.spread(grid.scale, sizes.shape)) * code_count(grid.codes)
        return np.asarray(sizes.astype(np.float64) + rounding * offset + 8 * SINGLE * span)

    @property
    def clipped(self) -> float:
        """The largest share of values that one of its fixed ranges cuts off."""
        pairs = [*zip(self.quantisers, self.given), (self.output, self.exact)]
        return max((_clipped(q, x) for q, x in pairs if q and not q.dynamic), default=0.0)


def _clipped(quantiser: Quantiser, x: Array) -> float:
    """A range that starts at 0 stands for a ReLU, so what lies below it is not lost."""
    low, high = quantiser.span(x)
    half = quantiser.fitted(x)[0] / 2
    return float(((x > high + half) | ((x < low - half) & (low != 0))).mean()) if x.size else 0.0
