"""Shorten a report for reading: one finding for a repeated mistake, one line for a quiet stretch."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

from paritylab.report.findings import Finding
from paritylab.report.model import Report, Row

MOST_FAULTS = 10  # shown one by one in a short report; the rest are counted
_MOST_REPEATS = 3  # of one mistake that keep their own lines in the table


@dataclass(frozen=True)
class Group:
    """The same finding in one or more layers."""

    number: int
    findings: tuple[Finding, ...]

    @property
    def first(self) -> Finding:
        return self.findings[0]


@dataclass(frozen=True)
class Stretch:
    """Consecutive rows that share one line of the table."""

    rows: tuple[Row, ...]
    status: str

    def largest(self, figure: str) -> float | None:
        values = (getattr(row, figure) for row in self.rows)
        return max((value for value in values if value is not None), default=None)


def grouped(findings: Iterable[Finding]) -> list[Group]:
    alike: dict[object, list[Finding]] = {}
    for each in findings:
        # Fitted values differ in their last digits from layer to layer.
        values = tuple(f"{x:.2g}" if isinstance(x, float) else str(x) for x in (each.a, each.b))
        # Without a proof, two errors are not known to be one mistake.
        evidence = values if each.confirmed else each.layer
        key = each.phase, each.cause, each.also, each.reason, evidence
        alike.setdefault(key, []).append(each)
    return [Group(index, tuple(same)) for index, same in enumerate(alike.values(), 1)]


def single_rows(report: Report) -> list[Stretch]:
    """Every row, with the number of its fault."""
    numbers = {
        (each.layer, each.phase): group.number
        for group in grouped(report.faults)
        for each in group.findings
    }

    def status(row: Row) -> str:
        if row.status != "fault":
            return row.status
        return f"FAULT {numbers.get((row.layer, row.phase), '')}".strip()

    return [Stretch((row,), status(row)) for row in report.layers]


def stretches(report: Report) -> list[Stretch]:
    """The table in short: a line for each fault, and one for all that lies between two."""
    groups = [*grouped(report.faults)[:MOST_FAULTS], *grouped(report.accepted)[:MOST_FAULTS]]
    shown = {
        (each.layer, each.phase)
        for group in groups
        for each in (group.findings if len(group.findings) <= _MOST_REPEATS else [group.first])
    }

    def kinship(line: Stretch) -> tuple[str, str | None]:
        row = line.rows[0]
        return row.phase, row.layer if (row.layer, row.phase) in shown else None

    runs = (list(run) for _, run in groupby(single_rows(report), kinship))
    return [run[0] if len(run) == 1 else _joined(run) for run in runs]


def _joined(parts: Sequence[Stretch]) -> Stretch:
    rows = tuple(row for part in parts for row in part.rows)
    statuses = [row.status for row in rows]
    for rare in ("fault", "unjudged", "accepted", "undone"):
        if count := statuses.count(rare):
            return Stretch(rows, f"{count} {'faulty' if rare == 'fault' else rare}")
    return Stretch(rows, "inherited" if "inherited" in statuses else "ok")
