"""Stand in for random numbers, so that two frameworks draw alike.

A mask keeps everything, which leaves its scaling to be compared like any other arithmetic, and
its rate is written down. Normal noise is one deviation everywhere.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from paritylab.core.arrays import Array, Shape
from paritylab.graph import Trace
from paritylab.tape import Visit, current_tape

_LEVELS = (1 - 2**-8, 2**-8)
_GOLDEN = (math.sqrt(5) - 1) / 2
_REACH = 8  # values after a uniform draw, within which its mask has to show


class Draw(NamedTuple):
    position: int  # of the call that was running
    rate: float | None  # the share that its mask drops; None if it is not known to be a mask
    size: int  # how many of its numbers are independent
    slack: float = 1e-6  # how far the rate may be from the true one


def kept_scale(rate: float) -> float:
    return 1 / (1 - rate) if rate < 1 else 0.0


@dataclass
class FixedRandomness:
    level: float | None = _LEVELS[0]  # of every uniform number; None spreads them evenly
    rolled_uniform: bool = False
    draws: list[Draw] = field(default_factory=list)

    def mask(self, rate: float, size: int) -> float:
        """Note a mask, and give the factor by which dropout scales what it keeps."""
        if rate:
            self._note(round(float(rate), 6), size)
        return kept_scale(rate)

    def uniform(self, shape: Shape) -> Array:
        self.rolled_uniform = True
        self._note(None, size := math.prod(shape))
        if self.level is None:
            return np.asarray((np.arange(size) + 0.5) * _GOLDEN % 1, np.float32).reshape(shape)
        return np.full(shape, self.level, np.float32)

    def _note(self, rate: float | None, size: int) -> None:
        if tape := current_tape.get():
            self.draws.append(Draw(len(tape.calls), rate, size))


def record_keeping_all(
    randomness: FixedRandomness, record: Callable[[bool], Trace], rerun: Callable[[Visit], None]
) -> Trace:
    """For a model that makes its own masks from uniform numbers. Their rates are measured."""
    traces = {}
    for level in _LEVELS:  # `rand() > rate` keeps all at a high one, and `rand() < keep` at a low
        randomness.level = level
        traces[level] = record(True)
    level = min(traces, key=lambda level: _zeros(traces[level]))
    kept, randomness.level = traces[level], None

    def visit(key: str, array: Array) -> Array | None:
        if key not in kept.values or kept.values[key].shape != array.shape:
            return None
        whole, position = kept.load(key), kept.position[kept.producer[key].name]
        draw = randomness.draws[-1] if randomness.draws else None
        if draw is None or draw.rate is not None or position > draw.position + _REACH:
            return whole
        alive = np.count_nonzero(whole)
        if dropped := np.count_nonzero((whole != 0) & (array == 0)):
            slack = 3 / draw.size + (alive < whole.size) * 2 / math.sqrt(alive)
            randomness.draws[-1] = draw._replace(rate=round(dropped / alive, 3), slack=slack + 1e-3)
            return whole
        return None

    rerun(visit)
    randomness.level = level
    return kept


def _zeros(trace: Trace) -> int:
    floats = (value for value in trace.values.values() if value.dtype != "bool")
    return sum(not value.sampled().any() for value in floats)
