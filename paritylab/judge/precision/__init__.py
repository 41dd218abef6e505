"""Tell coarse arithmetic, such as TF32, from faults, by imitating it."""

from paritylab.judge.precision.halves import hidden_by_rounding, in_their_half
from paritylab.judge.precision.notes import summary
from paritylab.judge.precision.recognise import Precision, beside_noise, coarser_arithmetic

__all__ = [
    "Precision",
    "beside_noise",
    "coarser_arithmetic",
    "hidden_by_rounding",
    "in_their_half",
    "summary",
]
