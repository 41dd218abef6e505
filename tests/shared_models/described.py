"""Check a recording's ops against the values that the framework gave."""

import numpy as np

from paritylab.core.arrays import roundoff
from paritylab.ops import computable, evaluate
from paritylab.ops.statistics import is_sorted_rightly
from paritylab.registry import adapter_for
from paritylab.sides.base import Feed


def recorded(model, folder, *inputs, **named):
    return adapter_for(model).part("side").wrap(model).record(Feed(inputs, named), folder)


def opaque(trace):
    """The names of the calls that cannot be run. A constant is simply given."""
    unknown = (call for call in trace.calls if not computable(call.op) and call.op.kind != "input")
    return [call.name for call in unknown if "value" not in call.origins]


def assert_reproduced(trace, tolerance=2e-5):
    for call in (call for call in trace.calls if computable(call.op)):
        inputs, outputs = (
            [trace.load(key) for key in keys] for keys in (call.inputs, call.outputs)
        )
        if call.op.kind == "sort":
            assert is_sorted_rightly(inputs[0], outputs, **call.op.settings), call.name
            continue
        for found, wanted in zip(evaluate(call.op, inputs), outputs, strict=True):
            assert found.shape == wanted.shape, call.name
            # A later op may use the result as an index or a mask.
            assert found.dtype.kind == wanted.dtype.kind or wanted.dtype.kind not in "bi", call.name
            allowed = max(tolerance, 2 * roundoff(wanted.dtype.name))
            scale = np.abs(wanted[np.isfinite(wanted)] * 1.0).max(initial=1e-30)
            np.testing.assert_allclose(
                found, wanted * 1.0, allowed, allowed * min(scale, 100), err_msg=call.name
            )
