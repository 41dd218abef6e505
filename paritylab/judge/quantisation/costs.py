"""Rank the layers by what their quantisation, or their half precision, costs at the output.

A layer's own error ranks them poorly, so the model is run once for each, with only it rounded.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from paritylab.core.arrays import rounded_to
from paritylab.core.store import Store
from paritylab.graph import Call, Op
from paritylab.judge.quantisation.audit import Audit
from paritylab.judge.quantisation.effects import effects
from paritylab.judge.quantisation.formats import format_of
from paritylab.ops import computable
from paritylab.ops.kinds import CONTRACTS, LEARNED
from paritylab.ops.quantisation import Quantisation, Quantiser
from paritylab.report.model import Cost
from paritylab.sides.hosts import Run


def quantisation_costs(audit: Audit) -> Iterator[Cost]:
    """Each has the quantised side's name for its layer, as both `layer` and `layer_b`."""
    run, layers = audit.run, defaultdict[str, dict[str, Call]](dict)
    for call in (call for call in run.trace.calls if call.name in audit.floats):
        layers[audit.layer_of(call)][call.name] = call
    found = run.host.submit(effects, run.trace, run.feed, audit.floats, [*layers.values()])
    clipped = {kernel.call.name: kernel.clipped for kernel in audit.kernels}
    for (layer, calls), (effect, own) in zip(layers.items(), found.result()):
        share = max(clipped[name] for name in calls)
        yield Cost(layer, layer, format_of(calls.values()), effect, own, share)


def half_precision_costs(run: Run, dtype: str) -> Iterator[Cost]:
    """`run` is the side in full precision, whose layers are computed in `dtype` one at a time."""
    layers = defaultdict[str, dict[str, Call]](dict)
    with Store(run.host.folder) as store:
        for call in run.trace.calls:
            if (
                call.op.kind in LEARNED | CONTRACTS
                and computable(call.op)
                and len(call.outputs) == 1
            ):
                floats = [run.trace.values[key].dtype.startswith("float") for key in call.inputs]
                op = _in_half(call.op, floats, dtype, store)
                layers[call.layer][call.name] = replace(call, op=op)
    found = run.host.submit(effects, run.trace, run.feed, {}, [*layers.values()])
    for layer, (effect, own) in zip(layers, found.result()):
        yield Cost(layer, layer, dtype, effect, own, 0.0)


def _in_half(op: Op, floats: list[bool], dtype: str, store: Store) -> Op:
    cast = Quantiser(dtype)
    arrays = {role: np.asarray(weight) for role, weight in op.weights.items()}
    weights = {r: store.put(rounded_to(w, dtype)) for r, w in arrays.items() if w.dtype.kind == "f"}
    how = Quantisation(inputs=[[cast] * is_float for is_float in floats], output=cast)
    return how.on(op.with_weights(**weights))
