"""Recognise arithmetic that is coarser than the tensors' type says, such as TF32."""

from dataclasses import dataclass

import numpy as np

from paritylab.arrays import Array
from paritylab.diagnose.case import Case
from paritylab.graph import Call, Op

_PRODUCTS = ("conv", "conv_transpose", "dense", "matmul")


@dataclass(frozen=True)
class Precision:
    ours: str
    theirs: str
    error: float  # what is left once it is imitated


def to_tf32(array: Array) -> Array:
    bits = np.asarray(array, np.float32, order="C").view(np.uint32)
    return ((bits + np.uint32(0xFFF) + ((bits >> 13) & 1)) & np.uint32(0xFFFFE000)).view(np.float32)


def _in_tf32(call: Call, inputs: list[Array]) -> tuple[Op, list[Array]]:
    if call.op.kind not in _PRODUCTS:
        return call.op, inputs
    weights = {
        role: to_tf32(np.asarray(w)) for role, w in call.op.weights.items() if role == "weight"
    }
    return call.op.with_weights(**weights), [to_tf32(x) for x in inputs]


def coarser_arithmetic(case: Case) -> Precision | None:
    if case.link.gap.error > 0.01 or not any(case.calls(*_PRODUCTS)):
        return None
    gap = case.gap(case.replay(case.step, _in_tf32))
    return Precision("float32", "TF32", gap.error) if case.budget.times(8).allows(gap) else None
