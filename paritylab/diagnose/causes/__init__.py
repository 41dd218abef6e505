"""Each cause is a function that yields guesses for a case. The first guess to be proven wins."""

from collections.abc import Callable, Iterator

from paritylab.diagnose.case import Case, Guess
from paritylab.diagnose.causes.norms import norm_eps
from paritylab.diagnose.causes.windows import pad_value, padding

CAUSES: tuple[Callable[[Case], Iterator[Guess]], ...] = (padding, pad_value, norm_eps)
