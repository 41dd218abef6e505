"""The report as one page that needs no network. Every piece of text goes through `_text`."""

import html
from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files

from paritylab.core.arrays import finite_peak
from paritylab.report import wording
from paritylab.report.charts import channel_chart, depth_chart
from paritylab.report.findings import Picture
from paritylab.report.grouping import Group, grouped, single_rows
from paritylab.report.model import Report
from paritylab.report.pictures import heat_map
from paritylab.report.table import cells, top_classes

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'"
_MOST_PICTURES = 40  # keeps the page small however many layers are wrong
_IMAGE_AXES = "By height and width: the mean over channels, and the difference's root mean square."
_COLUMNS = (
    "layer in A", "layer in B", "kind", "shape", "error", "own error", "budget", "status",
    "paired by", "judged by",
)  # fmt: skip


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
<title>paritylab: {_text(wording.conclusion(report))}</title>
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


def _text(text: str) -> str:
    return html.escape(wording.printable(text))


def _body(report: Report) -> Iterator[str]:
    verdict, _, rest = wording.conclusion(report).partition(": ")
    yield '<header><button id="theme" type="button">Light or dark</button>'
    yield f'<h1><span class="verdict {verdict}">{verdict}</span> {_text(rest)}</h1>'
    yield f"<p>{_text(wording.setting(report))}</p></header>"
    for heading, texts in (("Not proven", report.reasons), ("Gone", report.gone)):
        yield from (f'<p class="card"><b>{heading}:</b> {_text(text)}</p>' for text in texts)
    for group in grouped(report.faults):
        yield from _finding(wording.label(group), "fault", group, report)
    if report.layers:
        yield "<h2>Error against depth</h2>"
        yield depth_chart(report)
    for heading, findings in (("Note", report.notes), ("Accepted", report.accepted)):
        for group in grouped(findings):
            yield from _finding(heading, "note", group, report)
    if report.predictions:
        yield "<h2>Top classes</h2>"
        yield _table(("A", "B"), (("", rank) for rank in top_classes(report)), "classes")
    yield from _layers(report)
    if report.structure:
        opened = " open" * any(report.unmatched.values())
        yield f"<details{opened}><summary>The two structures, side by side</summary>"
        pairs = (("" if a and b else "alone", (a or "-", b or "-")) for a, b in report.structure)
        yield _table(("A", "B"), pairs, "structure") + "</details>"


def _finding(heading: str, kind: str, group: Group, report: Report) -> Iterator[str]:
    first = group.first
    yield f'<section class="card {kind}"><h3>{heading}: {_text(wording.title(group))}</h3>'
    if code := wording.code_block(first):
        yield "<pre>" + "\n".join(map(_text, code)) + "</pre>"
    yield f"<p>{_text(' '.join(wording.details(group, report)))}</p>"
    for fix in wording.fixes(first):
        yield f'<p class="fix"><b>Fix:</b> <code>{_text(fix)}</code></p>'
    if first.picture and first.picture.error.size and group.number <= _MOST_PICTURES:
        yield from _pictures(first.picture)
    yield "</section>"


def _pictures(picture: Picture) -> Iterator[str]:
    both = finite_peak(picture.a, picture.b)
    maps = (
        ("A", picture.a, both),
        ("B", picture.b, both),
        ("Difference", picture.error, finite_peak(picture.error)),
    )
    yield '<div class="pictures">'
    for name, values, limit in maps:
        yield (
            f'<figure><img alt="{name}" src="{heat_map(values, limit)}">'
            f"<figcaption>{name}, up to {wording.number(limit)}</figcaption></figure>"
        )
    yield f"{channel_chart(picture.by_channel)}</div>"
    axes = _IMAGE_AXES if picture.spatial else "Channels run from left to right."
    yield f'<p class="hint">Both sides had the same input. {axes} Red is positive, blue negative, black not finite.</p>'


def _layers(report: Report) -> Iterator[str]:
    yield "<h2>Layers</h2>"
    yield from (f"<p>{_text(remark)}</p>" for remark in wording.remarks(report))
    statuses = dict.fromkeys(row.status for row in report.layers)
    options = "".join(f"<option>{status}</option>" for status in statuses)
    yield f"""<div class="controls">
<input id="search" type="search" placeholder="Filter by name, kind or phase" aria-label="Filter">
<select id="status" aria-label="Status"><option value="">any status</option>{options}</select>
<output id="count"></output></div>"""
    rows = []
    for stretch in single_rows(report):
        row, (_, *figures) = stretch.rows[0], cells(stretch)
        name = wording.phased(row.layer, row.phase)
        rows.append((row.status, (name, row.layer_b, row.kind, *figures, row.paired_by, row.rule)))
    yield _table(_COLUMNS, rows, "layers")


def _table(headings: Sequence[str], rows: Iterable[tuple[str, Sequence[str]]], name: str) -> str:
    """Each row is its class and its cells."""
    head = "".join(f"<th>{heading}</th>" for heading in headings)
    body = "\n".join(
        f'<tr class="{kind}">{"".join(f"<td>{_text(cell)}</td>" for cell in row)}</tr>'
        for kind, row in rows
    )
    return (
        f'<div class="scroll"><table id="{name}"><thead><tr>{head}</tr></thead>'
        f"<tbody>{body}</tbody></table></div>"
    )
