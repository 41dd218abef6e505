"""The report for a pull request or a job summary: the answer first, and short."""

import re
from collections.abc import Iterable, Iterator, Sequence

from paritylab.report import wording
from paritylab.report.grouping import MOST_FAULTS, Group, grouped, stretches
from paritylab.report.model import Report
from paritylab.report.table import HEADINGS, cells, top_classes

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
    yield from _findings(list(wording.asides(report)), report)
    yield from (f"**Gone:** {_text(text)}" for text in report.gone)


def _findings(findings: Sequence[tuple[str, Group]], report: Report) -> Iterator[str]:
    for heading, group in findings[:MOST_FAULTS]:
        yield f"### {heading}: {_text(wording.title(group))}"
        if details := " ".join(wording.details(group, report)):
            yield _text(details)
        yield from (f"**Fix:** {_code(fix)}" for fix in wording.fixes(group.first))
    if len(findings) > MOST_FAULTS:
        yield f"And {len(findings) - MOST_FAULTS} more, which the HTML and JSON reports list."


def _layers(report: Report) -> str:
    rows = []
    for stretch in stretches(report):
        name, *figures, status = cells(stretch)
        name = _code(wording.phased(name, stretch.rows[0].phase)).replace("|", "\\|")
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
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"
