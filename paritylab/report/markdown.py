"""The report for a pull request or a job summary: the answer first, and short."""

import re
from collections.abc import Iterable, Iterator, Sequence

from paritylab.report import wording
from paritylab.report.grouping import MOST_FAULTS, Group, grouped, stretches
from paritylab.report.model import Report
from paritylab.report.table import (
    COST_HEADINGS,
    COSTS,
    HEADINGS,
    MOST_COSTS,
    cells,
    cost_cells,
    top_classes,
)

# GitHub turns these words into links or mentions even when they are escaped, but not in code.
_LINKED = re.compile(r"(\S*(?:@\w|://|www\.|#\d|:\w+:)\S*)")


def to_markdown(report: Report, title: str = "paritylab") -> str:
    return "\n\n".join(_blocks(report, title)) + "\n"


def _blocks(report: Report, title: str) -> Iterator[str]:
    yield f"## {_text(title)}: {_text(wording.conclusion(report))}"
    yield _text(f"Compared {wording.setting(report)}")
    faults = [(wording.label(group), group) for group in grouped(report.faults)]
    yield from _findings(faults, report)
    yield from (f"**Not proven:** {_text(reason)}" for reason in report.reasons)
    if report.layers:
        yield _layers(report)
    yield from map(_text, wording.remarks(report))
    if report.predictions:
        ranks = ([_text(cell.strip()) for cell in rank] for rank in top_classes(report))
        yield _table(("A's top classes", "B's"), ranks)
    if report.costs:
        yield f"{COSTS}:"
        yield _table(COST_HEADINGS, ([*map(_text, row)] for row in cost_cells(report)[:MOST_COSTS]))
    notes = grouped(report.notes)
    for group in notes[:MOST_FAULTS]:
        fixes = "".join(f" To be safe: {_code(fix)}" for fix in wording.fixes(group.first))
        yield f"**{_text(wording.note_title(group))}:** {_text(group.first.explanation)}{fixes}"
    yield from _left_out(len(notes))
    yield from _findings([("Accepted", group) for group in grouped(report.accepted)], report)
    yield from (f"**Gone:** {_text(text)}" for text in report.gone)


def _findings(findings: Sequence[tuple[str, Group]], report: Report) -> Iterator[str]:
    for heading, group in findings[:MOST_FAULTS]:
        yield f"### {heading}: {_text(wording.title(group))}"
        if code := wording.code_block(group.first):
            yield _fenced(code)
        if details := " ".join(wording.details(group, report)):
            yield _text(details)
        yield from (f"**Fix:** {_code(fix)}" for fix in wording.fixes(group.first))
    yield from _left_out(len(findings))


def _left_out(count: int) -> Iterator[str]:
    if count > MOST_FAULTS:
        yield f"And {count - MOST_FAULTS} more, which the HTML and JSON reports list."


def _layers(report: Report) -> str:
    rows = []
    for stretch in stretches(report):
        name, *figures, status = cells(stretch)
        name = _code(wording.phased(name, stretch.phase)).replace("|", "\\|")
        faulty = any(row.status == "fault" for row in stretch.rows)
        rows.append((name, *map(_text, figures), f"**{status}**" if faulty else status))
    return _table(HEADINGS, rows)


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows))


def _text(text: str) -> str:
    parts = _LINKED.split(wording.printable(text).strip())
    return "".join(
        _code(part) if index % 2 else re.sub(r"([\\`*_\[\]<>|&~#$!])", r"\\\1", part)
        for index, part in enumerate(parts)
    )


def _code(text: str) -> str:
    text = wording.printable(text)
    return f"{_fence(text)} {text} {_fence(text)}" if "`" in text else f"`{text}`"


def _fenced(lines: Sequence[str]) -> str:
    text = "\n".join(map(wording.printable, lines))
    return f"{_fence(text, 3)}\n{text}\n{_fence(text, 3)}"


def _fence(text: str, shortest: int = 1) -> str:
    """More backticks than the text has in a row."""
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])
