"""What the phases of training add to the report. Only `Results.add` gives a row its status."""

from dataclasses import dataclass, field, replace

from paritylab.report.findings import Finding
from paritylab.report.model import Row, Status


@dataclass
class Results:
    faults: list[Finding] = field(default_factory=list)
    notes: list[Finding] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)

    def add(self, row: Row, fault: Finding | None = None, undone: bool = False) -> None:
        """A comparison, with its fault if it has one. With `undone`, its sides differ by design."""
        status: Status = "fault" if fault else "undone" if undone else "ok"
        self.rows.append(replace(row, status=status))
        self.faults += [fault] if fault else []


def phase_row(phase: str, error: float, budget: float) -> Row:
    """For a phase that belongs to no layer of the model."""
    row = Row(phase, phase, "unjudged", phase, (), "float32", None, error, budget, "given")
    return replace(row, phase=phase)
