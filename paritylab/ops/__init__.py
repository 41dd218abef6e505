"""The reference ops: what each kind of `Op` means, in NumPy.

They run the NumPy models, isolate layers when no side is live, and prove causes. `kinds` lists
them. Each function's docstring defines its kind's settings and weights, which is what an adapter
must produce.
"""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from paritylab.core.arrays import Array, Shape, Tensor, is_float
from paritylab.ops.kinds import DISCRETE, KINDS, MOVES, Kind
from paritylab.ops.quantisation import is_quantised, rounding_as_described
from paritylab.ops.roles import in_order, place_of


@dataclass(frozen=True)
class Op:
    """What a call computes. `paritylab.ops` defines each kind's settings and weights.

    Kind "opaque" is a computation that the adapter cannot describe.
    """

    kind: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    weights: Mapping[str, Tensor] = field(default_factory=dict)

    @property
    def definition(self) -> Kind:
        """A kind that this release does not know is as good as opaque."""
        return KINDS.get(self.kind, KINDS["opaque"])

    def with_settings(self, **settings: Any) -> "Op":
        return replace(self, settings={**self.settings, **settings})

    def with_weights(self, **weights: Tensor | None) -> "Op":
        """A copy with these weights set; None removes one."""
        merged = {**self.weights, **weights}
        return replace(self, weights={k: w for k, w in merged.items() if w is not None})

    @property
    def only_moves(self) -> bool:
        moves = self.kind in MOVES or (self.kind == "dropout" and not self.is_random)
        return moves and not is_quantised(self)

    @property
    def scales_or_shifts(self) -> bool:
        function = self.settings.get("function")
        return self.kind == "arithmetic" and function in ("add", "sub", "mul", "div")

    @property
    def is_discrete(self) -> bool:
        """Whether rounding may flip its result, or a difference vanish in it."""
        selects = self.kind == "index" and "mask" in self.settings["index"]
        return self.kind in DISCRETE or selects

    @property
    def is_random(self) -> bool:
        return self.kind == "dropout" and bool(self.settings["active"])

    @property
    def window(self) -> Shape:
        """Of a convolution or a pool."""
        return tuple(self.settings.get("window") or self.weights["weight"].shape[2:])


def spatial_sizes(shape: Shape, op: Op) -> Shape:
    return shape[1:-1] if op.settings.get("channels_last") else shape[2:]


def computable(op: Op) -> bool:
    """Whether `evaluate` can run the op. A trace saved without weights marks them `withheld`."""
    return (
        op.definition.function is not None and not op.is_random and not op.settings.get("withheld")
    )


def missing(op: Op) -> list[str]:
    """The settings and weights that the op's kind requires and that it lacks."""
    function = op.definition.function
    parameters = inspect.signature(function).parameters.values() if function else ()
    required = [p.name for p in parameters if p.kind is p.KEYWORD_ONLY and p.default is p.empty]
    required += ["active"] * (op.kind == "dropout")
    return [name for name in required if name not in op.settings and name not in op.weights]


def evaluate(op: Op, inputs: Sequence[Array], dtype: Any = np.float64) -> tuple[Array, ...]:
    """Run an op, with its floats in `dtype` and its complex numbers in pairs of those."""

    def cast(tensor: Any) -> Array:
        array = np.asarray(tensor)
        if array.dtype.kind == "c":
            return array.astype(np.promote_types(dtype, np.complex64), copy=False)
        return array.astype(dtype, copy=False) if is_float(array.dtype) else array

    weights = {role: cast(weight) for role, weight in op.weights.items()}
    named = {role: weight for role, weight in weights.items() if place_of(role) is None}
    function = op.definition.function
    assert function, op.kind
    if is_quantised(op):
        function = rounding_as_described(function)
    with np.errstate(all="ignore"):
        result = function(*in_order(list(map(cast, inputs)), weights), **op.settings, **named)
        return tuple(map(cast, result if isinstance(result, tuple) else (result,)))
