"""Decide what each quantised weight is: a rounding of the float one, a known bug, or re-optimised.

A weight that is none of these is left as it is, and the other stages find that it differs.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from paritylab.core.arrays import Array, Tensor, is_float
from paritylab.graph import Call, Trace
from paritylab.judge.quantisation.mistakes import (
    Mistake,
    clips_much,
    coarse_grid,
    wrong_codes,
    wrong_grid,
)
from paritylab.judge.quantisation.originals import Original, Originals, distance, following
from paritylab.judge.quantisation.placed import Placed
from paritylab.judge.quantisation.rearranged import Spare, equalised, rescaled
from paritylab.ops import computable, evaluate
from paritylab.ops.kinds import LINEAR
from paritylab.ops.quantisation import Quantisation, is_quantised, unquantised
from paritylab.ops.quantisers import Grid, limits, nearest

_ABOUT = 1.3  # times the error of plain rounding, which truncation doubles
_WORST_ROW = 4  # likewise for any one row of the weight, which the input need not reach

Status = Literal["rounded", "re-optimised", "mistaken", "equalised"]
"""An equalised weight shares factors with its neighbours, and only a fit could find those."""


@dataclass(frozen=True)
class Judged:
    """One quantised weight, with the float one that takes its place from here on."""

    status: Status
    original: Original
    unrounded: Tensor
    mistake: Mistake | None = None
    error: float = 0.0  # that a mistake causes in its layer


Verdicts = Mapping[str, Mapping[str, Judged | None]]
"""By a call's name and a weight's role. None if the weight has no original or is unlike it."""


def judge_weights(quantised: Trace, floats: Trace) -> Verdicts:
    """`quantised` must have been recorded whole."""
    originals = Originals(floats)
    layers = [
        _Layer(quantised, call)
        for call in quantised.calls
        if is_quantised(call.op) and not call.op.settings.get("withheld")
    ]
    for layer in layers:
        layer.find_nearest(originals)
    taken = [found[0] for layer in layers for found in layer.nearest.values() if found]
    folds_norms = not any(call.op.settings.get("running") for call in quantised.calls)
    spare = Spare(originals.apart_from(taken, folds_norms))
    return {layer.call.name: dict(layer.judged(spare)) for layer in layers}


class _Layer:
    def __init__(self, trace: Trace, call: Call) -> None:
        self.trace, self.call, self.op = trace, call, unquantised(call.op)
        self.grids = dict(Quantisation.of(call.op).grids)
        for role, weight in self.op.weights.items():
            dtype = getattr(weight, "dtype", np.dtype("float32"))
            if role not in self.grids and is_float(dtype) and dtype.itemsize < 4:
                self.grids[role] = Grid(dtype.name, np.ones((), np.float32))
        self.roles = sorted(self.grids, key=lambda role: -math.prod(self.op.weights[role].shape))
        self.nearest: dict[str, list[Original]] = {}

    def stored(self, role: str) -> Array:
        return np.asarray(self.op.weights[role])

    def placed(self, role: str, original: Array) -> Placed:
        stored = self.stored(role)
        return Placed(self.grids[role], stored, original.reshape(stored.shape))

    def find_nearest(self, originals: Originals) -> None:
        folds_norm = all(step.kind != "norm" for step in following(self.trace, self.call))
        for role in self.roles:
            self.nearest[role] = originals.nearest(self.stored(role), self.call.layer, folds_norm)

    def judged(self, spare: Spare) -> Iterator[tuple[str, Judged | None]]:
        main: Judged | None = None
        for role in self.roles:
            # A bias is first taken for that of the layer whose weight was found.
            options = (main.original.sibling(role) if main else None, *self.nearest[role])
            size = math.prod(self.op.weights[role].shape)
            near = [each for each in options if each and math.prod(each.shape) == size]
            verdict = next(filter(None, self._attempts(role, near, spare)), None)
            main = main or verdict
            if verdict or self.stored(role).any():  # a bias of zeros need have no original
                yield role, verdict

    def _attempts(self, role: str, near: list[Original], spare: Spare) -> Iterator[Judged | None]:
        """Exact explanations come before those that fit something. `near` resemble the weight."""
        stored = self.stored(role)
        for original in (*near, *(other for each in near for other in each.with_other_eps())):
            yield self._as_rounding(role, original)
        suspects = {o: self.placed(role, o.load()) for o in near or spare.likeliest(stored)}
        for original, placed in suspects.items():
            if (scaled := rescaled(placed.original, stored)) is not None:
                yield self._as_rounding(role, original, scaled)
            yield self._as_mistake(role, original, placed, wrong_codes(placed))
        for original in near:
            yield self._as_reoptimised(role, original, suspects[original])
        for original, weight in () if near else spare.rearranged(stored):
            placed = self.placed(role, weight)
            yield self._as_rounding(role, original, weight)
            yield self._as_mistake(role, original, placed, wrong_codes(placed))
            yield self._as_reoptimised(role, original, placed)
        for original, placed in suspects.items():
            yield self._as_mistake(role, original, placed, wrong_grid(placed))
            fitted = equalised(placed.original, stored)
            if fitted is not None and self._is_as_good(role, self.placed(role, fitted)):
                yield Judged("equalised", original, self.op.weights[role])

    def _as_rounding(
        self, role: str, original: Original, weight: Array | None = None
    ) -> Judged | None:
        """`weight` is what was made of the original, if that is not the original itself."""
        tensor = original.tensor if weight is None else weight
        placed = self.placed(role, np.asarray(tensor))
        if not placed.is_rounding or clips_much(placed):
            return None
        is_exact = np.array_equal(placed.stored, placed.original)
        if not is_exact and (mistake := coarse_grid(placed)):
            return self._as_mistake(role, original, placed, mistake)
        same_shape = tensor.shape == placed.stored.shape
        return Judged("rounded", original, tensor if same_shape else placed.original)

    def _as_mistake(
        self, role: str, original: Original, placed: Placed, mistake: Mistake | None
    ) -> Judged | None:
        if not mistake:
            return None
        exact, real = (self._applied(role, each) for each in (placed.original, placed.stored))
        return Judged("mistaken", original, placed.original, mistake, distance(real, exact))

    def _as_reoptimised(self, role: str, original: Original, placed: Placed) -> Judged | None:
        is_as_good = self._is_as_good(role, placed)
        return Judged("re-optimised", original, placed.original) if is_as_good else None

    def _applied(self, role: str, weight: Array) -> Array:
        """The layer's products with this weight, on its recorded input; else the weight itself."""
        if role != "weight" or self.op.kind not in LINEAR or not computable(self.op):
            return weight.astype(np.float64)
        op = self.op.with_weights(weight=weight, bias=None)
        return evaluate(op, [self.trace.load(key) for key in self.call.inputs])[0]

    def _is_as_good(self, role: str, placed: Placed) -> bool:
        """Whether the layer errs about as little as it would with plainly rounded weights."""
        if placed.stored.ndim < 2:
            return False
        errors = placed.stored.astype(np.float32) - placed.original, _plain_error(placed)
        ours, plain = (float(np.linalg.norm(self._applied(role, error))) for error in errors)
        rows, plain_rows = (np.linalg.norm(e.reshape(len(e), -1), axis=1) for e in errors)
        worst = _WORST_ROW * np.maximum(plain_rows, np.median(plain_rows))
        return bool(ours <= _ABOUT * plain and (rows <= worst).all())


def _plain_error(placed: Placed) -> Array:
    """What rounding to the nearest leaves in this format, with steps that cover each block."""
    original, (low, high) = placed.original.astype(np.float32), limits(placed.grid.codes)
    most, least = (placed.by_block(merge, original) for merge in (np.maximum, np.minimum))
    needed = (most - least) / (high - low)
    # The stored step counts too, since a symmetric grid or one bit to spare makes it coarser.
    step = np.maximum(np.clip(np.abs(placed.scale), needed, 3 * needed), np.float32(1e-30))
    scaled = original / step
    rounded = np.rint(scaled) if placed.has_integer_codes else nearest(scaled, placed.grid.codes)
    return np.asarray(rounded * step - original)
