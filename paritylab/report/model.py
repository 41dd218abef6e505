"""The frozen result of a diff. Renderers read it; nothing here prints."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, Literal

import numpy as np

from paritylab.core.arrays import Shape
from paritylab.core.sources import Source
from paritylab.report.findings import Finding

FORMAT = 1
Verdict = Literal["match", "diverged", "inconclusive"]
Status = Literal["ok", "fault", "holds-fault", "inherited", "undone", "accepted", "unjudged"]
Measure = Literal["norm", "element", "proof", "output"]


@dataclass(frozen=True)
class Row:
    """One compared pair. Errors are relative L2 norms, unless `measure` says otherwise.

    A fault can be within its budget as a norm. Its `own_error` and `budget` are then the figures
    that showed it: those of its worst `element`, its error against what the `proof` leaves, or the
    change in the model's `output`.
    """

    layer: str
    layer_b: str
    status: Status
    kind: str  # an op's kind, or "block"
    shape: Shape
    dtype: str
    error: float | None  # accumulated: each side ran on its own
    own_error: float | None  # on identical inputs
    budget: float | None
    paired_by: str
    rule: str = "budget"  # or the user's tolerance that judged it
    worst: float | None = None  # the largest absolute own error of one element
    phase: str = "forward"
    measure: Measure = "norm"
    holds: tuple[str, ...] = ()  # the faulty layers in this block, or in this layer's step


@dataclass(frozen=True)
class JoinedStep:
    """Layers with no pair between them, so that only their joint result was compared."""

    a: tuple[str, ...]
    b: tuple[str, ...]


@dataclass(frozen=True)
class Coverage:
    """How many of A's layers, and of those with weights, were compared."""

    layers: int
    compared: int
    weighted: int
    weighted_compared: int


@dataclass(frozen=True)
class Cost:
    """What one layer's quantisation or half precision does when no other layer has any."""

    layer: str
    layer_b: str
    format: str  # such as "Q4_K weights" or "bfloat16"
    effect: float  # on the model's output, as a relative L2 norm
    own_error: float  # on the layer's own result
    clipped: float  # the share of its values that lie beyond the quantiser's range


@dataclass(frozen=True, repr=False)
class Report:
    side_a: str
    side_b: str
    faults: tuple[Finding, ...]
    notes: tuple[Finding, ...]
    layers: tuple[Row, ...]
    unmatched: Mapping[str, tuple[str, ...]]
    coverage: Coverage
    reasons: tuple[str, ...] = ()  # why a match was not earned
    model: str = ""
    input: str = ""  # where the input came from, and how it was prepared
    structure: tuple[tuple[str | None, str | None], ...] = ()  # A's and B's layers, side by side
    predictions: Mapping[str, tuple[tuple[str, float], ...]] = field(default_factory=dict)
    accepted: tuple[Finding, ...] = ()  # differences that the user knows of
    gone: tuple[str, ...] = ()  # accepted differences that are no longer there
    joined: tuple[JoinedStep, ...] = ()
    skipped: tuple[str, ...] = ()  # A's layers that `--only` left out, or that no run reached
    copy_remarks: tuple[str, ...] = ()  # on giving B the weights of A
    costs: tuple[Cost, ...] = ()  # with `--cost`, the dearest first

    @property
    def verdict(self) -> Verdict:
        return "diverged" if self.faults else "inconclusive" if self.reasons else "match"

    @property
    def first_divergence(self) -> Finding | None:
        return self.faults[0] if self.faults else None

    def to_dict(self) -> dict[str, Any]:
        """The report as strict JSON: a number that is not finite becomes a string."""
        return {"format": FORMAT, "verdict": self.verdict, **_plain(self)}

    def __str__(self) -> str:
        from paritylab.report.console import to_text
        from paritylab.report.terminal import report_lines

        return to_text(report_lines(self))

    def __repr__(self) -> str:
        from paritylab.report.wording import conclusion

        return f"<Report {conclusion(self)}>"

    def _repr_html_(self) -> str:
        from paritylab.report.html import to_frame

        return to_frame(self)


def _plain(thing: Any) -> Any:
    if isinstance(thing, np.generic | np.ndarray):
        return _plain(thing.tolist())
    if isinstance(thing, Source):
        return thing._asdict()
    if is_dataclass(thing):
        names = [f.name for f in fields(thing) if f.name != "picture"]
        names += ["also"] * isinstance(thing, Finding)
        return {name: _plain(getattr(thing, name)) for name in names}
    if isinstance(thing, Mapping):
        return {str(key): _plain(value) for key, value in thing.items()}
    if isinstance(thing, tuple | list):
        return [_plain(item) for item in thing]
    return str(thing) if isinstance(thing, float) and not math.isfinite(thing) else thing
