"""A fault or a note, as every stage after isolation hands it on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from paritylab.core.arrays import Array
from paritylab.core.sources import Source


@dataclass(frozen=True)
class Picture:
    """Small 2-D maps of a faulty layer on identical inputs, and its error by channel."""

    a: Array
    b: Array
    error: Array
    by_channel: Array
    spatial: bool  # the maps' axes are height and width


@dataclass(frozen=True)
class CodeLine:
    file: str
    line: int
    text: str


@dataclass(frozen=True)
class Finding:
    """A fault or a note. `a` and `b` are the two sides' values of whatever differs."""

    layer: str
    layer_b: str
    cause: str
    confirmed: bool
    a: Any = None
    b: Any = None
    fix: str = ""
    explanation: str = ""
    source: Source | None = None  # in B's code
    error: float | None = None  # the layer's own error
    proof: float | None = None  # the error left once the cause is applied
    effect: float | None = None  # on the model's output, were this the only fault
    certain: bool = True  # False when the layer could not be run alone
    phase: str = "forward"
    further: tuple["Finding", ...] = ()  # more causes in the same layer
    reason: str = ""  # why the user accepts this difference
    ranks: tuple[int, ...] = ()  # of a recording by several processes, those that differ
    code: Mapping[str, tuple[CodeLine, ...]] = field(default_factory=dict)  # of "a" and of "b"
    repro: str = ""  # the test that `--repro` wrote for it
    picture: Picture | None = field(default=None, compare=False, repr=False)

    @property
    def also(self) -> tuple[str, ...]:
        return tuple(finding.cause for finding in self.further)
