"""Find, among the float side's weights, the one that a quantised weight was made from.

It is found by its values, so names play no part. It may have been folded with the norm after it,
cut from a fused layer, or put in another order. Whether that was right is for later stages to say.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from paritylab.align.names import normalised
from paritylab.core.arrays import Array, Shape, Tensor, is_float, sample
from paritylab.graph import Call, Op, Trace
from paritylab.ops import computable, evaluate
from paritylab.ops.kinds import LINEAR
from paritylab.ops.quantisation import unquantised

ALIKE = 0.6  # two bits leave an error of about 0.4, and unrelated weights are 1.4 apart
_SAME = 1e-4
_MOST_FORMS = 3
_IN_ACTIVATIONS = (math.sqrt(2), math.sqrt(2 / math.pi), 0.044715, 1.702, 6.0)
_USUAL_EPS = (1e-5, 1e-3, 1e-4, 1e-6, 1e-2, 0.0)


@dataclass(frozen=True, eq=False)
class Original:
    """One weight of the float side, as it is or with the affine steps after its layer folded in."""

    call: Call
    role: str
    shape: Shape
    folded: tuple[Op, ...] = ()
    probe: Shape = ()  # of the layer's result at a single position

    @property
    def tensor(self) -> Tensor:
        return self._folded() if self.folded else self.call.op.weights[self.role]

    def load(self) -> Array:
        return np.asarray(self.tensor)

    def _folded(self) -> Array:
        at_0, at_1 = np.zeros(self.probe), np.ones(self.probe)
        for op in self.folded:
            at_0, at_1 = (evaluate(op, [x])[0] for x in (at_0, at_1))
        factor, shift = (at_1 - at_0).ravel(), at_0.ravel()
        op = self.call.op
        own = np.asarray(op.weights.get(self.role, 0.0), np.float64)
        if self.role == "bias":
            return np.asarray(own * factor + shift, np.float32)
        if op.kind == "conv_transpose":  # [groups * in, out of one group, ...]
            grouped = own.reshape(op.settings.get("groups", 1), -1, *own.shape[1:])
            along = factor.reshape(len(grouped), 1, -1, *[1] * (own.ndim - 2))
            return np.asarray(grouped * along, np.float32).reshape(own.shape)
        return np.asarray(own * factor.reshape(-1, *[1] * (own.ndim - 1)), np.float32)

    @cached_property
    def sampled(self) -> Array:
        return sample(self.load()).astype(np.float32)

    def sibling(self, role: str) -> "Original | None":
        """The same layer's other weight, folded likewise."""
        if role == "bias" and self.folded:
            return replace(self, role=role, shape=(math.prod(self.probe),))
        weight = self.call.op.weights.get(role)
        return None if weight is None else replace(self, role=role, shape=weight.shape)

    @property
    def has_norm(self) -> bool:
        return any(op.kind == "norm" for op in self.folded)

    def with_other_eps(self) -> Iterator["Original"]:
        if self.has_norm:
            for eps in _USUAL_EPS:
                ops = (op.with_settings(eps=eps) if op.kind == "norm" else op for op in self.folded)
                yield replace(self, folded=tuple(ops))


def distance(ours: Array, theirs: Array) -> float:
    scale = float(np.linalg.norm(theirs))
    error = float(np.linalg.norm(ours - theirs)) / scale if scale else float(ours.any())
    return error if math.isfinite(error) else math.inf


class Originals:
    def __init__(self, trace: Trace) -> None:
        self.by_size: dict[int, list[Original]] = defaultdict(list)
        for original in (*_originals(trace), *_numbers(trace)):
            self.by_size[math.prod(original.shape)].append(original)
        self._normed = {o.call.name for group in self.by_size.values() for o in group if o.has_norm}

    def nearest(self, weight: Array, layer: str, folds_norm: bool) -> list[Original]:
        """The forms of the one that holds nearly these values in this order, the likeliest first.

        Where rounding leaves a doubt, the `layer`'s name decides, and whether it keeps its norm.
        """
        part = sample(weight).astype(np.float32)
        errors = {each: distance(each.sampled, part) for each in self.by_size[weight.size]}
        limit = min(2 * min(errors.values(), default=0) + _SAME, ALIKE)

        def unlikeliness(each: Original) -> tuple[bool, bool, float]:
            is_named = normalised(each.call.layer) == normalised(layer)
            return (
                each.has_norm != (folds_norm and each.call.name in self._normed),
                not is_named,
                errors[each],
            )

        return sorted((each for each in errors if errors[each] <= limit), key=unlikeliness)[
            :_MOST_FORMS
        ]

    def apart_from(self, taken: Sequence[Original], folds_norms: bool) -> list[Original]:
        """A layer with a norm after it is given only in the form that `folds_norms` says."""
        claimed = {(each.call.name, each.role) for each in taken}
        everything = [each for group in self.by_size.values() for each in group]
        return [
            each
            for each in everything
            if (each.call.name, each.role) not in claimed
            and (each.call.name not in self._normed or each.has_norm == folds_norms)
        ]


def _originals(trace: Trace) -> Iterator[Original]:
    for call in trace.calls:
        call = replace(call, op=unquantised(call.op))
        weights: Mapping[str, Tensor] = {} if call.op.settings.get("withheld") else call.op.weights
        for role, weight in weights.items():
            if is_float(getattr(weight, "dtype", "float32")):
                yield Original(call, role, weight.shape)
        if call.op.kind in LINEAR and computable(call.op):
            yield from _foldings(trace, call)
        if call.op.settings.get("running") and computable(call.op):
            yield from _as_factor_and_shift(trace, call)
        if not call.inputs and call.op.kind != "input":
            yield from _constants(trace, call)


def _numbers(trace: Trace) -> Iterator[Original]:
    """Settings such as an eps, and the numbers in formulas, which a converter stores as weights."""
    holders: dict[float, Call] = {}
    for call in trace.calls:
        for number in (each for each in call.op.settings.values() if isinstance(each, float)):
            holders.setdefault(number, call)
        for number in _IN_ACTIVATIONS if call.op.kind == "activation" else ():
            holders.setdefault(number, call)
    for number, call in holders.items():
        for value in (number, 1 / number) if number else ():
            yield Original(
                replace(call, op=Op("table", {}, {"0": np.array(value, np.float32)})), "0", ()
            )


def _as_factor_and_shift(trace: Trace, norm: Call) -> Iterator[Original]:
    """A norm with no layer to be folded into is converted to a product and a sum."""
    shape = trace.values[norm.outputs[0]].shape
    channel = norm.op.settings["axes"][0] % len(shape)
    probe = tuple(n if axis == channel else 1 for axis, n in enumerate(shape))
    nothing = replace(norm, op=Op("dense", {}, {"weight": np.ones(shape[channel])}))
    return (Original(nothing, r, (shape[channel],), (norm.op,), probe) for r in ("weight", "bias"))


def _constants(trace: Trace, call: Call) -> Iterator[Original]:
    """A table that enters the run as a value, such as a class token."""
    for value in (trace.values[key] for key in call.outputs):
        if value.data is not None and is_float(value.dtype):
            yield Original(replace(call, op=Op("table", {}, {"0": value.data})), "0", value.shape)


def following(trace: Trace, call: Call) -> Iterator[Op]:
    """The steps straight after a layer that only scale or shift its result."""
    while len(readers := trace.consumers[call.outputs[0]]) == 1 and len(readers[0].inputs) == 1:
        call = readers[0]
        step = unquantised(call.op)
        divides_by_it = step.settings.get("reverse") and step.settings.get("function") == "div"
        if step.settings.get("running") or (step.scales_or_shifts and not divides_by_it):
            yield step
        elif step.kind not in ("identity", "dropout"):
            return


def _foldings(trace: Trace, call: Call) -> Iterator[Original]:
    op, shape = call.op, trace.values[call.outputs[0]].shape
    last = op.kind == "dense" or op.settings.get("channels_last")
    channels = len(op.settings.get("out_shape") or [0])
    kept = range(len(shape) - channels, len(shape)) if last else [1]
    probe = tuple(n if axis in kept else 1 for axis, n in enumerate(shape))
    folded: tuple[Op, ...] = ()
    for step in following(trace, call):
        if not (computable(step) and _keeps_shape(step, probe)):
            return
        folded += (step,)
        weight = Original(call, "weight", op.weights["weight"].shape, folded, probe)
        yield from filter(None, (weight, weight.sibling("bias")))


def _keeps_shape(op: Op, shape: Shape) -> bool:
    """Whether the op treats every position alike."""
    try:
        return evaluate(op, [np.zeros(shape)])[0].shape == shape
    except ValueError:  # a norm over another axis
        return False
