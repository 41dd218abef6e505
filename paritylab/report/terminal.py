"""The report for a terminal or a log: the evidence, and then the answer."""

from collections.abc import Iterable, Iterator

import numpy as np
from rich.console import Console

from paritylab.core.arrays import finite_peak, shrunk
from paritylab.report import wording
from paritylab.report.console import Line, line, write
from paritylab.report.grouping import MOST_FAULTS, Group, grouped
from paritylab.report.model import Report
from paritylab.report.table import class_table, cost_table, layer_table, structure_table

_VERDICT_STYLES = {"match": "bold green", "diverged": "bold red", "inconclusive": "bold yellow"}
_EXPLAINED = 3  # more faults than this would push the first off the screen
_MOST_ASIDES = 4  # notes, or accepted differences: a match should fit on a screen
_MAP_SIDE = 8
_SHADES = "·░▒▓█"


def print_report(
    report: Report, console: Console, *, every_layer: bool = False, structure: bool = False
) -> None:
    write(report_lines(report, console.width, every_layer, structure), console)


def report_lines(
    report: Report, width: int = 100, every_layer: bool = False, structure: bool = False
) -> Iterator[Line]:
    return paragraphs(
        evidence(report, width, every_layer, structure),
        answer(report, every_layer),
        [verdict_line(report)],
    )


def paragraphs(*blocks: Iterable[Line]) -> Iterator[Line]:
    for index, block in enumerate(filter(None, map(list, blocks))):
        yield from [line()] * bool(index)
        yield from block


def verdict_line(report: Report) -> Line:
    verdict, colon, rest = wording.conclusion(report).partition(":")
    return line((verdict.upper(), _VERDICT_STYLES[report.verdict]), colon + rest)


def evidence(
    report: Report, width: int, every_layer: bool = False, structure: bool = False
) -> Iterator[Line]:
    heading = [line((wording.sides(report), "bold"), "   ", wording.coverage(report))]
    # One-sided layers may be why the sides differ. If they agree, a line about them is enough.
    one_sided = any(report.unmatched.values()) and report.verdict != "match"
    notes, accepted = grouped(report.notes), grouped(report.accepted)
    most = None if every_layer else _MOST_ASIDES
    return paragraphs(
        heading + [line(f"Input: {report.input}")] * bool(report.input),
        map(line, report.copy_remarks[1:] if every_layer else ()),
        layer_table(report, width, every_layer) if report.layers else (),
        structure_table(report, width, structure) if structure or one_sided else (),
        map(line, wording.remarks(report)),
        class_table(report, width) if report.predictions else (),
        cost_table(report, every_layer) if report.costs else (),
        *(_error_map(group) for group in grouped(report.faults)[:_EXPLAINED]),
        [
            *(each for group in notes[:most] for each in _note_lines(group)),
            *_left_out(len(notes) - len(notes[:most]), "note"),
        ],
        *(finding_lines("Accepted", "yellow", group, report) for group in accepted[:most]),
        _left_out(len(accepted) - len(accepted[:most]), "accepted difference"),
        (line(("Gone: ", "bold yellow"), text) for text in report.gone),
    )


def answer(report: Report, everything: bool = False) -> Iterator[Line]:
    groups = grouped(report.faults)
    shown = groups if everything else groups[:MOST_FAULTS]
    explained = shown if everything else shown[:_EXPLAINED]
    return paragraphs(
        (line(("Not proven: ", "bold yellow"), reason) for reason in report.reasons),
        *(finding_lines(wording.label(group), "red", group, report) for group in explained),
        (
            each
            for group in shown[len(explained) :]
            for each in finding_lines(wording.label(group), "red", group, report, brief=True)
        ),
        _left_out(len(groups) - len(shown), "fault"),
    )


def finding_lines(
    heading: str, colour: str, group: Group, report: Report, brief: bool = False
) -> Iterator[Line]:
    yield line((f"{heading}: ", f"bold {colour}"), (wording.title(group), "bold"), hang=4)
    yield from (line((text, "cyan"), indent=2, hang=5) for text in wording.code_block(group.first))
    if not brief:
        yield from (line(text, indent=2) for text in wording.details(group, report))
    for fix in wording.fixes(group.first):
        yield line(("Fix: ", "bold green"), fix, indent=2, hang=5)


def _note_lines(group: Group) -> Iterator[Line]:
    yield line((f"{wording.note_title(group)}: ", "dim"), group.first.explanation)
    for fix in wording.fixes(group.first):
        yield line(("To be safe: ", "dim"), fix, indent=2)


def _left_out(count: int, noun: str) -> list[Line]:
    text = f"{wording.counted(count, f'more {noun}')}: the HTML and JSON reports list them all."
    return [line(text)] * bool(count)


def _error_map(group: Group) -> Iterator[Line]:
    picture = group.first.picture
    if picture is None or not picture.spatial or min(picture.error.shape) < 2:
        return
    error = shrunk(np.abs(picture.error), _MAP_SIDE)
    share = np.where(np.isfinite(error), error, np.inf) / (finite_peak(error) or 1)
    levels = np.ceil(np.clip(share - 0.02, 0, 1) * (len(_SHADES) - 1)).astype(int)
    if levels.min() > 1:
        return  # an error that is everywhere has no place to show
    where = wording.phased(group.first.layer, group.first.phase)
    yield line(f"Where {where} differs, by height and width ({_SHADES[-1]} is the most):")
    for row in levels:
        yield line(("".join(_SHADES[level] * 2 for level in row), "red"), indent=2)
