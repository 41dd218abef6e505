"""Check that each quantised call computed what it is described as, from its own recorded inputs."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from paritylab.budgets.budget import HALF, SINGLE
from paritylab.core.arrays import Array, is_float, roundoff
from paritylab.core.gaps import measure
from paritylab.graph import Call, Op, Trace
from paritylab.judge.quantisation.mistakes import Mistake
from paritylab.ops import computable, evaluate
from paritylab.ops.kinds import LINEAR
from paritylab.ops.quantisation import Quantisation, Quantiser, is_quantised, unquantised
from paritylab.ops.quantisers import are_integers, code_count

_PRODUCTS = LINEAR | {"matmul"}
_MOST_CANDIDATES = 16
_FIXED_POINT = 0.02  # of a step: integer kernels round their multipliers


@dataclass(frozen=True)
class Kernel:
    """What one quantised call was seen to do."""

    call: Call
    error: float  # that its description does not explain; 0 if it is sound
    mistake: Mistake | None = None
    proven: bool = False
    clipped: float = 0.0  # the share of its values that lay beyond a quantiser's range


def check_kernels(trace: Trace) -> Iterator[Kernel]:
    """`trace` must have been recorded whole."""
    for call in trace.calls:
        if is_quantised(call.op) and computable(call.op):
            how = Quantisation.of(call.op)
            choices = itertools.product(*(each or [None] for each in how.inputs))
            replays = []
            for choice in itertools.islice(choices, _MOST_CANDIDATES):
                replays.append(_Replay(trace, call, how, choice))
                if replays[-1].is_sound:
                    yield Kernel(call, 0.0, clipped=replays[-1].clipped)
                    break
            else:
                yield min(replays, key=lambda replay: replay.error).explained()


@dataclass(frozen=True)
class _Replay:
    """A call in float64, with one choice of quantisers for its inputs."""

    trace: Trace
    call: Call
    how: Quantisation
    quantisers: Sequence[Quantiser | None]

    @cached_property
    def op(self) -> Op:
        return unquantised(self.call.op)

    @cached_property
    def unit(self) -> float:
        types = [self.trace.values[key].dtype for key in (*self.call.inputs, *self.call.outputs)]
        return max(SINGLE, *map(roundoff, [*types, self.how.arithmetic]))

    @cached_property
    def given(self) -> list[Array]:
        arrays = map(self.trace.load, self.call.inputs)
        return [x.astype(np.float64) if is_float(x.dtype) else x for x in arrays]

    @cached_property
    def result(self) -> Array:
        return self.trace.load(self.call.outputs[0]).astype(np.float64)

    def inputs(self, nudge: float = 0.0) -> list[Array]:
        pairs = itertools.zip_longest(self.given, self.quantisers[: len(self.given)])
        return [_as_written(q)(x, nudge) if q else x for x, q in pairs]

    @cached_property
    def exact(self) -> Array:
        return evaluate(self.op, self.inputs())[0]

    @cached_property
    def expected(self) -> Array:
        return _as_written(self.how.output)(self.exact) if self.how.output else self.exact

    @cached_property
    def error(self) -> float:
        return measure(self.expected, self.result).error

    @cached_property
    def is_sound(self) -> bool:
        if self.exact.shape != self.result.shape:
            return False
        quick = measure(self.expected, self.result).spike <= 8 * SINGLE
        return (
            quick
            or not self.misses(self.exact, self.how.output and _as_written(self.how.output)).any()
        )

    def misses(self, exact: Array, output: Quantiser | None) -> Array:
        """The elements of the result that are not what this exact one gives."""
        allowed, miss = self.noise, np.abs(self.result - exact)
        if output:
            scale, zero = output.fitted(exact)
            result = self.result
            if output.read_as:  # as it would be, had its codes been read as they were written
                result = (result / output.read_as[0] + output.read_as[1] - zero) * scale
            steps = self.how.steps - 0.5 + _FIXED_POINT if are_integers(output.codes) else 0.0
            # Any code will do that is nearest to a value within the kernel's noise of the exact one.
            allowed = np.abs(_as_written(output)(exact) - exact) + 2 * (allowed + steps * scale)
            miss = np.abs(result - exact)
        return np.asarray(~(miss <= allowed) & np.isfinite(exact))

    @cached_property
    def noise(self) -> Array:
        """How far each element may be off: by float rounding, and by inputs that lay at a tie."""
        rounding = (4 if self.unit >= HALF else 32) * self.unit
        types = [self.trace.values[key].dtype for key in self.call.inputs]
        nudge = 4 * max([SINGLE, *map(roundoff, types)])
        ends = self.inputs(-nudge), self.inputs(nudge)
        if self.op.kind not in _PRODUCTS:
            low, high = (evaluate(self.op, inputs)[0] for inputs in ends)
            size = np.abs(self.exact)
            return np.asarray(np.abs(high - low) + rounding * (size + np.median(size)))
        sizes = [np.abs(x) for x in self.inputs()]
        magnitudes = {role: np.abs(np.asarray(w)) for role, w in self.op.weights.items()}
        op = replace(self.op, weights=magnitudes)
        widened = [size + np.abs(high - low) for size, low, high in zip(sizes, *ends)]
        noise = evaluate(op, widened)[0] * (1 + rounding) - evaluate(op, sizes)[0]
        if (grid := self.how.grids.get("weight")) and are_integers(grid.codes):
            # A kernel may sum the codes and their offset apart, and those sums cancel.
            shape = op.weights["weight"].shape
            reach = np.abs(grid.spread(grid.scale, shape)) * code_count(grid.codes)
            summed = op.with_weights(weight=np.broadcast_to(reach, shape), bias=None)
            noise += 8 * SINGLE * evaluate(summed, sizes)[0]
        return np.asarray(noise)

    @property
    def clipped(self) -> float:
        pairs = [*zip(self.quantisers, self.given), (self.how.output, self.exact)]
        return max((_clipped(q, x) for q, x in pairs if q and not q.dynamic), default=0.0)

    def explained(self) -> Kernel:
        name = self.how.kernel or "kernel"
        if self.exact.shape != self.result.shape:
            return Kernel(
                self.call, self.error, Mistake("kernel", f"{name} gives another shape", "")
            )
        for explain in (self._misread, self._overflow, self._truncation):
            if mistake := explain():
                return Kernel(
                    self.call, self.error, mistake._replace(does=f"{name} {mistake.does}"), True
                )
        misses = self.misses(self.exact, self.how.output and _as_written(self.how.output))
        does = (
            f"{name} does not give what its weights and its input imply, at {misses.sum():,} of "
            f"{misses.size:,} elements"
        )
        if self.how.output:
            steps = np.abs(self.result - self.expected) / self.how.output.fitted(self.exact)[0]
            does += f", by up to {np.nanmax(steps):.3g} steps"
        fix = "Keep this layer in float, or run it with another kernel."
        return Kernel(self.call, self.error, Mistake("kernel", does, fix))

    def _misread(self) -> Mistake | None:
        output = self.how.output
        if not (output and output.read_as) or self.misses(self.exact, output).any():
            return None
        made, read = (
            f"scale {scale:.6g} and zero point {zero:g}"
            for scale, zero in ((output.scale, output.zero), output.read_as)
        )
        does = f"reads codes with {read} that were made with {made}"
        return Mistake("activation's grid", does, f"Read them with {made}.")

    def _overflow(self) -> Mistake | None:
        """Products and bias are summed as integers, in the units of the bias."""
        grid = self.how.grids.get("bias")
        if not grid or self.op.kind not in LINEAR:
            return None
        last = self.op.kind == "dense" or self.op.settings.get("channels_last")
        unit = np.asarray(grid.scale, np.float64).reshape(
            -1, *[1] * (0 if last else self.exact.ndim - 2)
        )
        sums = self.exact / unit
        wrapped = (sums + 2.0**31) % 2.0**32 - 2.0**31
        count = int((np.abs(wrapped - sums) > 2.0**31).sum())
        # In float32, the bias is known only this well.
        unsure = np.abs(np.abs(sums) - 2.0**31) < 2.0**31 * 4 * SINGLE
        if not count or (self.misses(wrapped * unit, self.how.output) & ~unsure).any():
            return None
        does = f"overflows its int32 sum at {count:,} elements, where the bias is huge in its units"
        fix = "Give that channel a larger weight scale, or keep this layer in float."
        return Mistake("overflow", does, fix)

    def _truncation(self) -> Mistake | None:
        output = self.how.output
        if not output or not are_integers(output.codes) or self.exact.size < 16:
            return None
        half = output.fitted(self.exact)[0] / 2
        for way, shift in (("down", half), ("towards zero", half * np.sign(self.exact))):
            if not self.misses(self.exact - shift, output).any():
                return Mistake(
                    "truncation", f"rounds its result {way}", "Round to the nearest code."
                )
        return None


def _as_written(quantiser: Quantiser) -> Quantiser:
    return replace(quantiser, read_as=None)


def _clipped(quantiser: Quantiser, x: Array) -> float:
    """A range that starts at 0 stands for a ReLU, so what lies below it is not lost."""
    low, high = quantiser.span(x)
    half = quantiser.fitted(x)[0] / 2
    return float(((x > high + half) | ((x < low - half) & (low != 0))).mean()) if x.size else 0.0
