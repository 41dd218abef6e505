"""What the phases of training add to the report."""

from dataclasses import dataclass, field, replace

from paritylab.report.findings import Finding
from paritylab.report.model import Row, Status


@dataclass
class Results:
    faults: list[Finding] = field(default_factory=list)
    notes: list[Finding] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)

    def add_row(self, phase: str, layer: str, passed: bool, error: float, budget: float) -> None:
        """For a phase that belongs to no layer of the model."""
        status: Status = "ok" if passed else "fault"
        row = Row(layer, layer, status, phase, (), "float32", None, error, budget, "given")
        self.rows.append(replace(row, phase=phase))
