"""Tell coarse arithmetic, such as TF32, from faults, by imitating it."""

from paritylab.diagnose.precision.halves import hidden_by_rounding
from paritylab.diagnose.precision.imitation import Precision, coarser_arithmetic
from paritylab.diagnose.precision.notes import summary

__all__ = ["Precision", "coarser_arithmetic", "hidden_by_rounding", "summary"]
