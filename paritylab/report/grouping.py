"""Shorten a report for reading: one finding for a repeated mistake, one line for a quiet stretch."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from paritylab.report.findings import Finding
from paritylab.report.model import Report, Row

MOST_FAULTS = 10  # shown one by one in a short report; the rest are counted
MOST_REPEATS = 3  # of one mistake that keep their own lines in the table
_MOST_QUIET_PHASES = 3  # in a row that keep their own lines in the table
_FIGURES = re.compile(r"[-+]?\d[-+\d.,e ]*")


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

    @property
    def phase(self) -> str:
        first, last = self.rows[0].phase, self.rows[-1].phase
        return first if first == last else f"{first} … {last}"

    def largest(self, figure: str) -> float | None:
        """Among the rows that the status speaks of: an undone difference is no error of the rest."""
        for statuses in (("fault",), ("ok", "inherited")):
            if rows := [row for row in self.rows if row.status in statuses]:
                break
        values = (getattr(row, figure) for row in rows or self.rows)
        return max((value for value in values if value is not None), default=None)


def grouped(findings: Iterable[Finding]) -> list[Group]:
    groups: list[list[Finding]] = []
    known: dict[Hashable, list[Finding]] = {}
    for each in findings:
        keys = [(each.phase, each.cause, each.also, each.reason, mark) for mark in _marks(each)]
        group = next((known[key] for key in keys if key in known), [])
        groups += [group] * (not group)
        group.append(each)
        known = dict.fromkeys(keys, group) | known
    return [Group(index, tuple(same)) for index, same in enumerate(groups, 1)]


def _marks(finding: Finding) -> Iterator[Hashable]:
    """Two findings of one cause are the same mistake if they have any of these in common."""
    lines = [
        (side, each.file, each.line)
        for part in (finding, *finding.further)
        for side in "ab"
        for each in part.code.get(side, ())
    ]
    if lines:
        yield finding.confirmed, *lines
    if finding.confirmed and not (lines and finding.cause == "code"):
        # Fitted values differ in their last digits from layer to layer.
        values = (f"{x:.2g}" if isinstance(x, float) else str(x) for x in (finding.a, finding.b))
        is_vague = finding.cause == "code" or (finding.a is None and finding.b is None)
        yield *values, finding.explanation * is_vague
    elif not lines:  # the same layer of a repeated block, with an error that looks the same
        yield finding.source, *(_FIGURES.sub("", x) for x in (finding.layer, finding.explanation))


def fault_numbers(report: Report) -> dict[tuple[str, str], int]:
    """The number of each fault's group, by its layer and phase."""
    return {
        (each.layer, each.phase): group.number
        for group in grouped(report.faults)
        for each in group.findings
    }


def single_rows(report: Report) -> list[Stretch]:
    """Every row, with the numbers of the faults that it is or holds."""
    numbers = fault_numbers(report)

    def status(row: Row) -> str:
        if row.status not in ("fault", "holds-fault"):
            return row.status
        places = ((layer, row.phase) for layer in row.holds or (row.layer,))
        found = sorted({numbers[place] for place in places if place in numbers})
        listed = ", ".join(map(str, found[:MOST_REPEATS])) + "…" * (len(found) > MOST_REPEATS)
        return f"{'holds ' * (row.status != 'fault')}FAULT {listed}".strip()

    return [Stretch((row,), status(row)) for row in report.layers]


def stretches(report: Report) -> list[Stretch]:
    """The table in short: a line for each fault, and one for all that lies between two."""
    groups = [*grouped(report.faults)[:MOST_FAULTS], *grouped(report.accepted)[:MOST_FAULTS]]
    shown = {
        (each.layer, each.phase)
        for group in groups
        for each in (group.findings if len(group.findings) <= MOST_REPEATS else [group.first])
    }
    eventful = {phase for _, phase in shown}

    def kinship(line: Stretch) -> tuple[str, str | None]:
        row = line.rows[0]
        return row.phase, row.layer if (row.layer, row.phase) in shown else None

    lines = [_joined(list(run)) for _, run in groupby(single_rows(report), kinship)]
    shortened: list[Stretch] = []
    for quiet, group in groupby(lines, lambda line: line.phase not in eventful):
        run = list(group)
        shortened += [_joined(run)] if quiet and len(run) > _MOST_QUIET_PHASES else run
    return shortened


def _joined(parts: Sequence[Stretch]) -> Stretch:
    if len(parts) == 1:
        return parts[0]
    rows = tuple(row for part in parts for row in part.rows)
    counts = Counter(row.status for row in rows if row.kind != "block" or row.status == "fault")
    if counts["fault"]:
        return Stretch(rows, f"{counts['fault']} faulty")
    statuses = {row.status for row in rows}
    rare = [f"{counts[each]} {each}" for each in ("unjudged", "accepted", "undone") if counts[each]]
    usual = [each for each in ("inherited", "ok") if each in statuses][:1]
    return Stretch(rows, ", ".join([*usual, *rare[:1]]) or parts[0].status)
