"""The report as one page that needs no network."""

import html
from collections.abc import Iterator, Mapping
from importlib.resources import files
from typing import Any

from paritylab.report import wording
from paritylab.report.charts import depth_chart
from paritylab.report.grouping import Group, fault_numbers, grouped, single_rows
from paritylab.report.markup import link, name, prose, row, table, text
from paritylab.report.model import Report
from paritylab.report.pictures import pictures
from paritylab.report.table import COST_HEADINGS, COSTS, cells, cost_cells, top_classes

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'"
_MOST_PICTURES = 40  # keeps the page small however many layers are wrong
_COLUMNS = ("layer", "status", "own error", "budget", "error", "kind and shape", "paired by")
_FIGURES = {
    "own error": "with both sides given the same input, as a relative L2 norm. Only this is judged.",
    "budget": "the own error that rounding can explain.",
    "accumulated error": "with each side running on its own, so earlier errors add to it.",
}
_STATUSES = {
    "ok": "the layer agrees.",
    "fault": "the layer differs on identical inputs.",
    "holds-fault": "a layer in this block or step differs.",
    "inherited": "the layer agrees on identical inputs, but comes after a fault.",
    "undone": "the layer differs, and a later one undoes the difference.",
    "accepted": "a difference that you have listed as known.",
    "unjudged": "the layer could not be judged alone.",
}


def to_html(report: Report) -> str:
    assets = files("paritylab.report")
    style, script = (assets.joinpath(f"page.{end}").read_text("utf-8") for end in ("css", "js"))
    body = "\n".join(_body(report))
    return f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<title>paritylab: {text(wording.conclusion(report))}</title>
<style>{style}</style>
</head>
<body>
{body}
<script>{script}</script>
</body>
</html>
"""


def to_frame(report: Report) -> str:
    """For a notebook, whose styles and scripts the page must not touch."""
    return (
        '<iframe title="paritylab report" sandbox="allow-scripts" style="width:100%;height:720px;'
        f'border:0" srcdoc="{html.escape(to_html(report))}"></iframe>'
    )


def _body(report: Report) -> Iterator[str]:
    verdict, _, rest = wording.conclusion(report).partition(": ")
    yield '<header><button id="theme" type="button">Light or dark</button>'
    yield f'<h1><span class="verdict {verdict}">{verdict}</span> {prose(rest)}</h1>'
    yield f"<p>{prose(wording.setting(report))}</p></header>"
    for heading, texts in (("Not proven", report.reasons), ("Gone", report.gone)):
        yield from (f'<p class="card"><b>{heading}:</b> {prose(each)}</p>' for each in texts)
    for group in grouped(report.faults):
        yield from _card("fault", wording.label(group), group, report)
    if report.layers:
        yield f"<h2>Error against depth</h2>{depth_chart(report)}{_glossary(_FIGURES)}"
    for group in grouped(report.accepted):
        yield from _card("accepted", "Accepted", group, report)
    yield from map(_note, grouped(report.notes))
    if report.costs:
        yield f"<h2>{COSTS}</h2>"
        costs = (row([name(layer), *map(prose, rest)]) for layer, *rest in cost_cells(report))
        yield table("costs", COST_HEADINGS, costs)
    if report.predictions:
        yield "<h2>Top classes</h2>"
        yield table("classes", ("A", "B"), (row(map(text, rank)) for rank in top_classes(report)))
    yield from _layers(report)
    yield from _appendices(report)


def _card(kind: str, heading: str, group: Group, report: Report) -> Iterator[str]:
    first = group.first
    yield f'<section class="card {kind}" id="{kind}-{group.number}" tabindex="-1">'
    yield f"<h3>{heading}: {name(wording.title(group))}</h3>"
    if lines := wording.code_lines(first):
        parts = (
            f"<b>{side}</b><span>{name(place)}</span><code>{text(code)}</code>"
            for side, place, code in lines
        )
        yield f'<div class="code">{"".join(parts)}</div>'
    yield f"<p>{prose(' '.join(wording.details(group, report)))}</p>"
    yield from (_fix("Fix", fix) for fix in wording.fixes(first))
    if first.picture and first.picture.error.size and group.number <= _MOST_PICTURES:
        yield from pictures(first.picture)
    for index, each in enumerate(report.layers):
        if (each.layer, each.phase) == (first.layer, first.phase):
            places = link(f"point-{index}", "the chart"), link(f"row-{index}", "the table")
            yield '<p class="hint links">Show in {} or {}.</p>'.format(*places)
            break
    yield "</section>"


def _fix(heading: str, fix: str) -> str:
    copy = '<button class="copy" type="button">Copy</button>'
    return f'<p class="fix"><b>{heading}:</b> <code>{prose(fix)}</code> {copy}</p>'


def _note(group: Group) -> str:
    fixes = "".join(_fix("To be safe", fix) for fix in wording.fixes(group.first))
    said = f"<b>{text(wording.note_title(group))}:</b> {prose(group.first.explanation)}"
    return f'<section class="card note"><p>{said}</p>{fixes}</section>'


def _glossary(terms: Mapping[Any, str]) -> str:
    items = (f"<li><b>{term}:</b> {meaning}</li>" for term, meaning in terms.items())
    return f'<ul class="hint">{"".join(items)}</ul>'


def _layers(report: Report) -> Iterator[str]:
    yield "<h2>Layers</h2>"
    yield from (f"<p>{prose(remark)}</p>" for remark in wording.remarks(report))
    present = {each.status for each in report.layers}
    statuses = {status: meaning for status, meaning in _STATUSES.items() if status in present}
    options = "".join(f"<option>{status}</option>" for status in statuses)
    yield _glossary(statuses)
    yield f"""<div class="controls" id="filter">
<input id="search" type="search" placeholder="Name, glob, kind, phase or cause" aria-label="Filter">
<select id="status" aria-label="Status"><option value="">any status</option>{options}</select>
<output id="count"></output></div>"""
    yield table("layers", _COLUMNS, _layer_rows(report))


def _layer_rows(report: Report) -> Iterator[str]:
    numbers = fault_numbers(report)
    causes: dict[tuple[str, str], list[str]] = {}
    for found in (*report.faults, *report.accepted, *report.notes):
        causes.setdefault((found.layer, found.phase), []).extend([found.cause, *found.also])
    for index, line in enumerate(single_rows(report)):
        each, (_, shape, error, own_error, budget, status) = line.rows[0], cells(line)
        layer = link(f"point-{index}", name(wording.phased(each.layer, each.phase)))
        layer += f"<small>B's {name(each.layer_b)}</small>" * (each.layer_b != each.layer)
        if fault := numbers.get((next(iter(each.holds), each.layer), each.phase)):
            status = link(f"fault-{fault}", status)
        pairing = each.paired_by + f"; judged by {each.rule}" * (each.rule != "budget")
        terms = [each.layer, each.layer_b, each.kind, each.phase]
        searched = "\n".join(map(text, terms + causes.get((each.layer, each.phase), [])))
        yield row(
            (layer, status, own_error, budget, error, text(f"{each.kind} {shape}"), text(pairing)),
            f'id="row-{index}" class="{each.status}" tabindex="-1" data-terms="{searched}"',
        )


def _appendices(report: Report) -> Iterator[str]:
    if report.structure:
        opened = " open" * (any(report.unmatched.values()) and report.verdict != "match")
        yield f"<details{opened}><summary>The two structures, side by side</summary>"
        pairs = (
            row((name(a or "-"), name(b or "-")), "" if a and b else 'class="alone"')
            for a, b in report.structure
        )
        yield table("structure", ("A", "B"), pairs) + "</details>"
    if report.copy_remarks:
        items = "".join(f"<li>{text(remark)}</li>" for remark in report.copy_remarks)
        yield f"<details><summary>On copying the weights</summary><ul>{items}</ul></details>"
