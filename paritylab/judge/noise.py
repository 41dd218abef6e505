"""Make the reference ops err as correct kernels may, to see how far that moves a result."""

from collections.abc import Callable, Sequence

import numpy as np

from paritylab.budgets.budget import SINGLE, underflow
from paritylab.core.arrays import Array, sample
from paritylab.graph import Call, Op, Trace
from paritylab.judge.cancelling import kernel_noise
from paritylab.judge.summing import loop_error
from paritylab.ops import evaluate
from paritylab.ops.kinds import CONTRACTS, LEARNED
from paritylab.replay.jitter import is_exact, jitter, jitter_sizes
from paritylab.replay.steps import NOTHING

_LOOP_MARGIN = 3  # a loop in another order errs differently
_SUMMING = CONTRACTS | LEARNED | {"reduce", "pool", "adaptive_pool"}


def rounding_noise(
    step: Sequence[Call], trace: Trace, unit: float
) -> Callable[[Call, list[Array]], tuple[Op, list[Array]]]:
    """Gives, for a call of this step and its inputs, the op and the inputs to run in their place."""
    sizes = jitter_sizes(step, trace, unit)
    usual, rng = max(sizes.values(), default=unit), np.random.default_rng(0)
    smallest = underflow(unit)

    def shake(call: Call, inputs: list[Array]) -> tuple[Op, list[Array]]:
        def moved(array: Array, size: float) -> Array:
            # Moving the terms of a sum stands for its own rounding, which exact terms have too.
            stays = call.op.kind not in _SUMMING and is_exact(array)
            return array if stays else jitter(array, size, rng, smallest)

        size = sizes.get(call.outputs[0], usual)
        small = {
            role: moved(np.asarray(weight), size / 2)
            for role, weight in call.op.weights.items()
            if len(weight.shape) < 2
            or call.op.kind == "rnn"
            or (smallest and np.abs(sample(np.asarray(weight))).mean() < smallest)
        }
        shaken = [moved(x, sizes.get(key, usual)) for key, x in zip(call.inputs, inputs)]
        if not inputs:
            return call.op, shaken
        if unit == SINGLE and (drift := _LOOP_MARGIN * loop_error(call.op, inputs[0])) > size:
            if call.op.kind != "norm":
                return NOTHING, [jitter(evaluate(call.op, shaken)[0], drift, rng)]
            shaken = [jitter(inputs[0], drift, rng)]
        if (typical := kernel_noise(call.op, inputs, unit)) is not None:
            noise = typical * rng.standard_normal(typical.shape)
            return Op("arithmetic", {"function": "add"}), [*evaluate(call.op, shaken), noise]
        return call.op.with_weights(**small), shaken

    return shake
