"""Find which element of which parameter each weight of a recording is.

The parameters are filled with numbers that spell their own positions, and the model is recorded
again. Whatever transposes, stacks or reorders gates on the way to the neutral layout moves those
numbers along.
"""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from paritylab.core.arrays import Array, Tensor, is_float, roundoff
from paritylab.core.store import Store
from paritylab.graph import Call, Trace
from paritylab.registry import adapters
from paritylab.sides.base import Feed, Profile, Side
from paritylab.sides.parts import Weights, parts

# Digits are spread over eight binades from 2**-13, where every float type is normal and a model
# does not overflow.
_FIRST_CODE = int(np.float32(2**-13).view(np.int32))
_BINADE_BITS = 3
_MANTISSA_BITS = 23


def has_parameters(profile: Profile) -> bool:
    adapter = adapters().get(profile.framework)
    return profile.live and adapter is not None and adapter.has("weights")


def weights_part(side: Side) -> Weights:
    """It imports the framework, so only the side's own process may ask for it."""
    return parts(adapters()[side.profile().framework])["weights"]


def assign(side: Side, parameters: Mapping[str, Tensor]) -> None:
    arrays = {name: np.asarray(tensor) for name, tensor in parameters.items()}
    weights_part(side).write(side, arrays)


def constants(trace: Trace, call: Call) -> dict[str, Tensor]:
    """A call's weights, or its value if it has no input, as a class token has none."""
    if call.op.kind == "opaque" and not (call.inputs or call.op.weights) and call.outputs:
        data = trace.values[call.outputs[0]].data
        return {} if data is None else {"value": data}
    return dict(call.op.weights)


@dataclass(frozen=True)
class Survey:
    """A side's parameters, laid end to end so that one number addresses any element."""

    trace: Trace
    parameters: Mapping[str, Tensor] = field(default_factory=dict)
    learned: frozenset[str] = frozenset()
    probes: tuple[Trace, ...] = ()  # one for each digit of an address
    mantissa: int = _MANTISSA_BITS  # of the narrowest parameter

    @cached_property
    def spans(self) -> dict[str, slice]:
        sizes = (math.prod(tensor.shape) for tensor in self.parameters.values())
        ends = itertools.pairwise(itertools.accumulate(sizes, initial=0))
        return {name: slice(*span) for name, span in zip(self.parameters, ends)}

    @cached_property
    def flat(self) -> Array:
        arrays = [np.asarray(tensor).ravel() for tensor in self.parameters.values()]
        wide = any(array.itemsize > 4 for array in arrays)
        return np.concatenate([[], *arrays], dtype="f8" if wide else "f4", casting="unsafe")

    def addresses(self, call: Call, role: str) -> Array | None:
        """Where each element of a weight lies in `flat`. None if the weight is computed.

        An element that is always zero, where a layer holds only part of a bias, has -1.
        """
        weight = np.asarray(constants(self.trace, call)[role])
        if not (self.probes and weight.size and is_float(weight.dtype)):
            return None
        found = np.zeros(weight.shape, np.intp)
        width, spare = self.mantissa + _BINADE_BITS, _MANTISSA_BITS - self.mantissa
        for place, probe in enumerate(self.probes):
            twin = probe.calls[probe.position[call.name]] if call.name in probe.position else None
            coded = constants(probe, twin).get(role) if twin else None
            if coded is None or coded.shape != weight.shape:
                return None
            bits = np.asarray(coded, np.float32).view(np.int32)
            absent = bits == 0
            digits = np.where(absent, 0, bits - _FIRST_CODE).astype(np.intp)
            if digits.min() < 0 or digits.max() >> spare >> width:
                return None
            found |= digits >> spare << place * width
        if absent.all() or found.max() >= self.flat.size:
            return None
        held = np.where(absent, 0, self.flat[found])
        found[absent] = -1
        is_copy = np.array_equal(held, weight.astype(held.dtype), equal_nan=True)
        return found if is_copy else None

    def owners(self, addresses: Array) -> Iterator[str]:
        """The parameters that these addresses lie in."""
        low, high = addresses.min(), addresses.max()
        for name, span in self.spans.items():
            near = span.start <= high and low < span.stop
            if near and ((span.start <= addresses) & (addresses < span.stop)).any():
                yield name


def survey(side: Side, trace: Trace, feed: Feed, folder: Path) -> Survey:
    """Leaves the side's parameters as they were."""
    if not has_parameters(side.profile()):
        return Survey(trace)
    part = weights_part(side)
    with Store(folder) as store:
        saved = {name: store.put(array) for name, array in part.read(side).items()}
    coarsest = max(map(roundoff, {"float32", *(each.dtype.name for each in saved.values())}))
    mantissa = round(-math.log2(coarsest)) - 1
    spans, width = Survey(trace, saved).spans, mantissa + _BINADE_BITS
    total = max((span.stop for span in spans.values()), default=0)

    def coded(name: str, shift: int) -> Array:
        digits = np.arange(spans[name].start, spans[name].stop) >> shift & (1 << width) - 1
        bits = (digits << _MANTISSA_BITS - mantissa).astype(np.int32) + _FIRST_CODE
        return bits.view(np.float32).astype(saved[name].dtype).reshape(saved[name].shape)

    probes = []
    try:
        for shift in range(0, total.bit_length(), width):
            part.write(side, {name: coded(name, shift) for name in saved})
            probes.append(side.record(feed, folder))
    finally:
        assign(side, saved)
    return Survey(trace, saved, frozenset(part.learned(side)), tuple(probes), mantissa)
