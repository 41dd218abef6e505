"""Choose the float op that takes the place of each quantised call."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from paritylab.core.arrays import Array, Tensor, is_float
from paritylab.core.store import Store
from paritylab.graph import Call, Op, Trace, fingerprint
from paritylab.judge.quantisation.weights import Judged, Verdicts
from paritylab.ops import computable, evaluate
from paritylab.ops.quantisation import Quantisation, Quantiser, is_quantised, unquantised
from paritylab.ops.quantisers import are_integers
from paritylab.ops.roles import is_learned

_RELU = Op("activation", {"function": "relu"})
_CLAMPS = ("relu", "relu6", "clip")
_NEVER_NEGATIVE = ("relu", "relu6", "sigmoid", "hard_sigmoid", "abs", "exp", "square", "sqrt")
_KEEP_SIGNS = ("pool", "adaptive_pool", "concat", "reduce", "pad", "resize")


def float_calls(trace: Trace, other: Trace, verdicts: Verdicts, store: Store) -> dict[str, Call]:
    """By name. `other` is the side that it is compared with."""
    calls: dict[str, Call] = {}
    unsigned: set[str] = set()  # values that a ReLU would leave as they are
    clamps = _clamps(other)
    fakes = not any(is_quantised(call.op) for call in other.calls)
    for call in trace.calls:
        op = unquantised(call.op)
        if is_quantised(call.op) and computable(call.op):
            rounding = Quantisation.of(call.op).output if op.kind == "identity" else None
            if rounding and fakes and _rounds_likewise(other, rounding, trace, call):
                continue
            if rounding and not unsigned.issuperset(call.inputs):
                op = _clamp_within(rounding, clamps) or op
            calls[call.name] = _with_originals(call, op, verdicts.get(call.name, {}), store)
        keeps = (op.only_moves or op.kind in _KEEP_SIGNS) and unsigned.issuperset(call.inputs)
        # No converter removes a ReLU from the model's input: its range only reflects the calibration.
        if keeps or op.kind == "input" or op.settings.get("function") in _NEVER_NEGATIVE:
            unsigned.update(call.outputs)
    return calls


def _with_originals(call: Call, op: Op, judged: Mapping[str, Judged | None], store: Store) -> Call:
    originals = {role: each.unrounded for role, each in judged.items() if each}
    op = op.with_weights(**{role: _stored(each, store) for role, each in originals.items()})
    held = {**op.weights, **originals}
    checksum = fingerprint(np.asarray(w) for role, w in held.items() if is_learned(role))
    return replace(call, op=op, fingerprint=checksum)


def _stored(tensor: Tensor, store: Store) -> Tensor:
    return store.put(tensor) if isinstance(tensor, np.ndarray) else tensor


def _clamps(trace: Trace) -> list[tuple[float, float, Op]]:
    """The side's kinds of clamping activation, with their limits, the narrowest first."""
    found = {}
    for call in trace.of_kind("activation"):
        if call.op.settings["function"] in _CLAMPS:
            op = unquantised(call.op)
            low, high = evaluate(op, [np.array([-np.inf, np.inf])])[0].tolist()
            found[low, high] = op
    return sorted(((*ends, op) for ends, op in found.items()), key=lambda each: each[1] - each[0])


def _clamp_within(quantiser: Quantiser, clamps: list[tuple[float, float, Op]]) -> Op | None:
    """The activation that a quantiser's range stands for. Converters remove one that it implies."""
    if quantiser.dynamic or not are_integers(quantiser.codes) or np.ndim(quantiser.scale):
        return None
    low, high = map(float, quantiser.span(np.zeros(1)))
    step = float(np.max(quantiser.scale))
    for least, most, op in clamps:
        reaches_an_end = abs(low - least) < step / 2 or abs(high - most) <= step
        if reaches_an_end and least - step <= low and high <= most + step:
            return op
    return _RELU if low == 0 else None


def _rounds_likewise(other: Trace, quantiser: Quantiser, trace: Trace, call: Call) -> bool:
    """Whether a float side rounds to this very grid, as after quantisation-aware training."""
    if quantiser.dynamic or np.ndim(quantiser.scale) or not are_integers(quantiser.codes):
        return False
    for values in _samples(other, trace.values[call.outputs[0]].size):
        if np.count_nonzero(values) >= 8 and np.allclose(quantiser(values), values, 1e-5, 0):
            return True
    return False


def _samples(trace: Trace, size: int) -> Iterator[Array]:
    for key, value in trace.values.items():
        op = trace.producer[key].op
        rounds = op.kind == "opaque" or op.scales_or_shifts or op.is_discrete
        if rounds and value.size == size and is_float(value.dtype):
            yield value.sampled().astype(np.float64)
