"""The HTML report's chart of error against depth. Colours come from the page's style sheet.

Across, it is laid out in percentages, so that it takes any width and its text keeps its size.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from paritylab.report.grouping import fault_numbers, single_rows
from paritylab.report.markup import text
from paritylab.report.model import Report, Row
from paritylab.report.wording import number, phased

_SERIES = {"error": "accumulated error", "own_error": "own error", "budget": "budget"}
_HEIGHT, _TOP, _BOTTOM = 272, 12, 248
_MOST_DECADES = 14
_MOST_PHASE_LABELS = 5
_LONGEST_NAME = 20


@dataclass(frozen=True)
class _Axes:
    count: int  # of rows
    zero: int  # the power of ten at the bottom line, which stands for 0
    high: int  # and that at the top line
    has_broken: bool  # then the top line stands for NaN and infinity

    @classmethod
    def of(cls, rows: Sequence[Row]) -> "_Axes":
        values = [value for row in rows for series in _SERIES if (value := getattr(row, series))]
        powers = [math.log10(value) for value in values if math.isfinite(value)]
        has_broken = len(powers) < len(values)
        high = math.floor(max(powers, default=-7)) + 1
        high = max(high, 0) + 1 if has_broken else high
        zero = max(math.floor(min(powers, default=-7)), high - _MOST_DECADES) - 1
        return cls(len(rows), zero, high, has_broken)

    def x(self, index: float) -> str:
        return f"{100 * (index + 0.5) / self.count:.3f}%"

    def y(self, value: float) -> float:
        power = self.high if not math.isfinite(value) else math.log10(value) if value else self.zero
        share = max(power - self.zero, 0) / (self.high - self.zero)
        return round(_BOTTOM - share * (_BOTTOM - _TOP), 1)


def depth_chart(report: Report) -> str:
    rows = report.layers
    axes = _Axes.of(rows)
    parts = [*_grid(axes), *_names(rows, axes), _series(rows, axes)]
    parts += [*_columns(report, axes), *_rings(report, axes)]  # rings last, so that they get clicks
    legend = "".join(
        f'<label class="{series}"><input type="checkbox" value="{series}" checked> {name}</label>'
        for series, name in _SERIES.items()
    )
    ring = '<span><i class="ring"></i> fault</span>' * bool(report.faults)
    return (
        f'<div class="controls" id="legend">{legend}{ring}</div>'
        f'<div id="chart">{_phase_labels(rows)}<svg id="depth" height="{_HEIGHT}" tabindex="0" '
        f'role="group" aria-label="Error against depth">{"".join(parts)}</svg></div>'
        '<p class="hint" id="readout" aria-live="polite">Click a layer for its row, or a ring for '
        "its fault. The arrow keys and Enter do the same.</p>"
    )


def _grid(axes: _Axes) -> Iterator[str]:
    special = {0: "1", axes.zero: "0"} | ({axes.high: "NaN, inf"} if axes.has_broken else {})
    for power in range(axes.zero, axes.high + 1):
        y = axes.y(10.0**power)
        yield f'<line class="grid" x2="100%" y1="{y}" y2="{y}"/>'
        yield f'<text x="-6" y="{y + 4}" text-anchor="end">{special.get(power, f"1e{power}")}</text>'


def _names(rows: Sequence[Row], axes: _Axes) -> Iterator[str]:
    last = len(rows) - 1
    for index in dict.fromkeys(round(last * share / 4) for share in range(5)):
        name = rows[index].layer
        name = name if len(name) <= _LONGEST_NAME else f"…{name[1 - _LONGEST_NAME :]}"
        x, anchor = {last: ("100%", "end"), 0: ("0", "start")}.get(index, (axes.x(index), "middle"))
        yield f'<text class="{anchor}" x="{x}" y="{_BOTTOM + 18}">{text(name)}</text>'
    for index in range(1, len(rows)):
        if rows[index].phase != rows[index - 1].phase:
            x = axes.x(index - 0.5)
            yield f'<line class="phase" x1="{x}" x2="{x}" y2="{_BOTTOM}"/>'


def _phase_labels(rows: Sequence[Row]) -> str:
    """A phase too short for a label of its own shares one with its neighbours."""
    spans: list[list[str]] = [[]]
    room, left = len(rows) / _MOST_PHASE_LABELS, len(rows)
    for _, run in groupby(row.phase for row in rows):
        if len(spans[-1]) >= room <= left:
            spans.append([])
        phases = list(run)
        spans[-1] += phases
        left -= len(phases)
    labels = (span[0] + " …" * (span[0] != span[-1]) for span in spans)
    cells = (
        f'<span style="flex:{len(span)}">{text(each)}</span>' for span, each in zip(spans, labels)
    )
    return f'<div id="phases">{"".join(cells)}</div>' * (rows[-1].phase != "forward")


def _series(rows: Sequence[Row], axes: _Axes) -> str:
    paths = []
    for series in _SERIES:
        values = enumerate(getattr(row, series) for row in rows)
        points = [f"{at + 0.5} {axes.y(value)}" for at, value in values if value is not None]
        # Layers' own errors are independent of each other, so they are dots and not a line.
        path = "".join(f"M{point}h0" for point in points)
        if series == "error" and points:
            path = f"M{'L'.join(points)}"
        elif series == "budget":
            path = "".join(f"M{point}m-.35 0h.7" for point in points)
        paths.append(f'<path class="series {series}" d="{path}"/>')
    box = f"0 0 {len(rows)} {_HEIGHT}"
    return f'<svg viewBox="{box}" preserveAspectRatio="none">{"".join(paths)}</svg>'


def _columns(report: Report, axes: _Axes) -> Iterator[str]:
    for index, line in enumerate(single_rows(report)):
        row = line.rows[0]
        figures = ", ".join(f"{name} {number(getattr(row, key))}" for key, name in _SERIES.items())
        yield (
            f'<rect class="layer" id="point-{index}" x="{axes.x(index - 0.5)}" y="{_TOP}" '
            f'width="{100 / axes.count:.3f}%" height="{_BOTTOM - _TOP}"><title>'
            f"{text(phased(row.layer, row.phase))}: {line.status}; {figures}</title></rect>"
        )


def _rings(report: Report, axes: _Axes) -> Iterator[str]:
    numbers, seen = fault_numbers(report), set()
    for index, row in enumerate(report.layers):
        if fault := numbers.get((row.layer, row.phase)):
            y = axes.y(math.inf if row.own_error is None else row.own_error)
            skipped = ' tabindex="-1"' * (fault in seen)  # one stop for each finding is enough
            seen.add(fault)
            yield (
                f'<a href="#fault-{fault}" data-row="{index}"{skipped}><title>Fault {fault}: '
                f'{text(row.layer)}</title><circle class="fault" cx="{axes.x(index)}" cy="{y}" r="7"/></a>'
            )
