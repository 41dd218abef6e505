"""The HTML report's charts, as SVG. Colours come from the page's style sheet."""

import html
import math
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

import numpy as np

from paritylab.core.arrays import Array, finite_peak, shrunk
from paritylab.report.grouping import Stretch, single_rows
from paritylab.report.model import Report
from paritylab.report.wording import number, phased, printable

_SERIES = {"error": "accumulated error", "own_error": "own error", "budget": "budget"}
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 1040, 300, 52, 1024, 24, 268
_MOST_DECADES = 16
_MOST_BARS = 128


def depth_chart(report: Report) -> str:
    lines = single_rows(report)
    values = (getattr(row, series) for row in report.layers for series in _SERIES)
    powers = [math.log10(value) for value in values if value and math.isfinite(value)] or [-7.0]
    high = math.floor(max(powers)) + 1
    zero = max(math.floor(min(powers)), high - _MOST_DECADES) - 1  # the bottom line stands for 0
    step = (_RIGHT - _LEFT) / len(lines)

    def x(index: float) -> float:
        return round(_LEFT + (index + 0.5) * step, 1)

    def y(value: float) -> float:
        power = high if not math.isfinite(value) else math.log10(value) if value else zero
        return round(_BOTTOM - max(power - zero, 0) / (high - zero) * (_BOTTOM - _TOP), 1)

    parts = [
        f'<path class="grid" d="M{_LEFT} {y(10.0**power)}H{_RIGHT}"/><text x="{_LEFT - 8}" '
        f'y="{y(10.0**power) + 4}" text-anchor="end">{f"1e{power}" if power > zero else 0}</text>'
        for power in range(zero, high + 1)
    ]
    parts += [*_depth_axis(lines, x), *_series(lines, x, y), *_marks(lines, x, y, step)]
    legend = "".join(
        f'<label class="{series}"><input type="checkbox" value="{series}" checked> {name}</label>'
        for series, name in _SERIES.items()
    )
    return (
        f'<div class="controls" id="legend">{legend}</div><svg id="depth" role="img" '
        f'aria-label="Error against depth" viewBox="0 0 {_WIDTH} {_HEIGHT}">{"".join(parts)}</svg>'
        '<p class="hint">Relative L2 norms. Accumulated error is with each side on its own; own '
        "error is with both given the same input, and is what the budget judges. "
        "Click a layer to find it in the table.</p>"
    )


def _name(text: str) -> str:
    return html.escape(printable(text))


def _depth_axis(lines: Sequence[Stretch], x: Callable[[float], float]) -> Iterator[str]:
    last = len(lines) - 1
    for index in dict.fromkeys(round(last * share / 4) for share in range(5)):
        name = lines[index].rows[0].layer
        name = name if len(name) <= 22 else f"…{name[-21:]}"
        anchor = "start" if index == 0 else "end" if index == last else "middle"
        yield f'<text x="{x(index)}" y="{_BOTTOM + 20}" text-anchor="{anchor}">{_name(name)}</text>'
    phases = [next(run) for _, run in groupby(range(last + 1), lambda i: lines[i].rows[0].phase)]
    for index in phases if len(phases) > 1 else ():
        left = x(index - 0.5)
        yield f'<path class="phase" d="M{left} 4V{_BOTTOM}"/>'
        yield f'<text x="{left + 4}" y="14">{_name(lines[index].rows[0].phase)}</text>'


def _series(
    lines: Sequence[Stretch], x: Callable[[float], float], y: Callable[[float], float]
) -> Iterator[str]:
    for series in _SERIES:
        values = enumerate(getattr(line.rows[0], series) for line in lines)
        points = [f"{x(index)} {y(value)}" for index, value in values if value is not None]
        # Layers' own errors are independent of each other, so they are dots and not a line.
        path = "".join(f"M{point}h0" for point in points)
        if series == "error" and points:
            path = f"M{'L'.join(points)}"
        elif series == "budget":
            path = "".join(f"M{point}m-2.5 0h5" for point in points)
        yield f'<path class="series {series}" d="{path}"/>'


def _marks(
    lines: Sequence[Stretch], x: Callable[[float], float], y: Callable[[float], float], step: float
) -> Iterator[str]:
    for index, line in enumerate(lines):
        row = line.rows[0]
        if row.status == "fault":
            value = math.inf if row.own_error is None else row.own_error
            yield f'<circle class="fault" cx="{x(index)}" cy="{y(value)}" r="7"/>'
        figures = ", ".join(f"{name} {number(getattr(row, key))}" for key, name in _SERIES.items())
        yield (
            f'<rect class="layer" x="{x(index - 0.5)}" y="{_TOP}" width="{step:.2f}" '
            f'height="{_BOTTOM - _TOP}"><title>{_name(phased(row.layer, row.phase))}: '
            f"{line.status}\n{figures}</title></rect>"
        )


def channel_chart(by_channel: Array) -> str:
    if not by_channel.size:
        return ""
    errors = np.abs(np.ravel(by_channel))
    top, bars = finite_peak(errors), shrunk(errors, _MOST_BARS)
    heights = np.clip(np.nan_to_num(bars / (top or 1), nan=1), 0, 1) * 100
    path = "".join(f"M{at} 100h.85v-{height:.1f}h-.85z" for at, height in enumerate(heights))
    worst = int(np.argmax(errors))
    return (
        f'<figure class="channels"><svg role="img" aria-label="Error by channel" '
        f'viewBox="0 0 {len(bars)} 100" preserveAspectRatio="none"><path d="{path}"/></svg>'
        f"<figcaption>Error by channel, 0 to {errors.size - 1}: most in {worst}, "
        f"at {number(float(errors[worst]))}</figcaption></figure>"
    )
