"""The terminal's tables: the compared layers, the two structures, top classes and costs."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from rich.cells import cell_len

from paritylab.core.arrays import compact
from paritylab.report.console import Line, line
from paritylab.report.grouping import Stretch, single_rows, stretches
from paritylab.report.model import Report, Row
from paritylab.report.wording import counted, number, percent, printable

HEADINGS = ("layer", "shape", "error", "own error", "budget", "")
COSTS = "Layers to keep in float first"
COST_HEADINGS = ("layer", "format", "moves the output", "own error", "clipped")
MOST_COSTS = 10
_GAP = "  "
_CONTEXT = 1  # paired layers shown on each side of a one-sided one
_MOST_STRUCTURE = 16
_MEASURES = {"element": "by one element", "proof": "by its proof", "output": "by the output"}


def cells(stretch: Stretch) -> tuple[str, ...]:
    """Under HEADINGS. A stretch shows its largest errors."""
    first, last = stretch.rows[0], stretch.rows[-1]
    errors = number(stretch.largest("error")), number(stretch.largest("own_error"))
    if first is not last:
        # Blocks have rows but are not counted in the coverage.
        layers = {row.layer for row in stretch.rows if row.kind not in ("block", "input")}
        size = counted(len(layers or stretch.rows), "layer")
        return f"{first.layer} … {last.layer}", size, *errors, "", stretch.status
    budget = number(first.budget) if first.rule == "budget" else "yours"
    status = ", ".join(filter(None, [stretch.status, _MEASURES.get(first.measure)]))
    return first.layer, compact(first.dtype, first.shape), *errors, budget, status


def layer_table(report: Report, width: int, every_layer: bool) -> Iterator[Line]:
    shown = single_rows(report) if every_layer else stretches(report)
    table = [tuple(map(printable, cells(stretch))) for stretch in shown]
    widths = [max(map(cell_len, column)) for column in zip(HEADINGS, *table)]
    widths[0] = min(widths[0], max(width - sum(w + len(_GAP) for w in widths[1:]), 5))
    spare = width - sum(w + len(_GAP) for w in widths)
    pairings = [_pairing(stretch.rows[0]) if every_layer else "" for stretch in shown]
    beside = max(map(cell_len, pairings), default=0) <= spare
    phases = {row.phase for row in report.layers}
    yield line((_padded(HEADINGS, widths), "bold"))
    phase = None
    for stretch, (name, *figures), pairing in zip(shown, table, pairings):
        if phases != {"forward"} and stretch.phase != phase:
            yield line((f"[{(phase := stretch.phase)}]", "bold cyan"))
        if cell_len(name) > widths[0] and len(stretch.rows) > 1:
            name = printable(f"… {stretch.rows[-1].layer}")
        style = _style(stretch)
        if cell_len(name) > widths[0]:  # on a line of its own, so that it can be searched for
            yield line((name, style))
            name = ""
        text = _padded((name, *figures), widths) + _GAP
        yield line((text, style), (pairing if beside else "", "dim"))
        if pairing and not beside:
            yield line((pairing, "dim"), indent=4)


def _pairing(row: Row) -> str:
    partner = f"B's {row.layer_b}, " if row.layer_b != row.layer else ""
    rule = f"; {row.rule}" if row.rule != "budget" else ""
    return f"{partner}paired: {row.paired_by}{rule}"


def _style(stretch: Stretch) -> str:
    statuses = {row.status for row in stretch.rows}
    if "fault" in statuses:
        return "bold red" if len(stretch.rows) == 1 else "red"
    return "" if statuses <= {"ok", "inherited", "holds-fault"} else "yellow"


def _padded(texts: Sequence[str], widths: Sequence[int]) -> str:
    return _GAP.join(text + " " * (width - cell_len(text)) for text, width in zip(texts, widths))


def _two_columns(pairs: Sequence[tuple[str, str]], width: int) -> list[str]:
    pairs = [(printable(left), right) for left, right in pairs]
    left_width = min(max(cell_len(left) for left, _ in pairs), width // 2)
    return [_padded(pair, (left_width + 2, 0)) for pair in pairs]


def structure_table(report: Report, width: int, whole: bool) -> Iterator[Line]:
    """The two models side by side: whole, or only around the layers that one side lacks."""
    structure = report.structure
    near = {
        index + offset
        for index, pair in enumerate(structure)
        if None in pair
        for offset in range(-_CONTEXT, _CONTEXT + 1)
    }
    rows: list[tuple[tuple[str, str], str]] = [(("A", "B"), "bold")]
    for keep, run in groupby(range(len(structure)), lambda index: whole or index in near):
        pairs = [structure[index] for index in run]
        if keep:
            rows += [((a or "-", b or "-"), "" if a and b else "yellow") for a, b in pairs]
        else:
            rows.append(((f"… {counted(len(pairs), 'pair')}", ""), "dim"))
    if not whole and len(rows) > _MOST_STRUCTURE + 1:
        rows[_MOST_STRUCTURE:] = [(("…", "--structure shows all"), "dim")]
    texts = _two_columns([pair for pair, _ in rows], width)
    return (line((text, style)) for text, (_, style) in zip(texts, rows))


def top_classes(report: Report) -> list[tuple[str, str]]:
    """A's and B's, rank by rank."""
    a, b = (
        [f"{chance:6.1%} {name}" for name, chance in report.predictions.get(side, ())]
        for side in "ab"
    )
    ranks = max(len(a), len(b))
    return list(zip(a or [""] * ranks, b or [""] * ranks))


def class_table(report: Report, width: int) -> Iterator[Line]:
    heading, *rest = _two_columns([("A's top classes", "B's"), *top_classes(report)], width)
    yield line((heading, "bold"))
    yield from map(line, rest)


def cost_cells(report: Report) -> list[tuple[str, ...]]:
    """Under COST_HEADINGS."""
    return [
        (
            each.layer,
            each.format,
            percent(each.effect),
            number(each.own_error),
            percent(each.clipped),
        )
        for each in report.costs
    ]


def cost_table(report: Report, every_layer: bool) -> Iterator[Line]:
    rows = [tuple(map(printable, row)) for row in cost_cells(report)]
    shown = rows if every_layer else rows[:MOST_COSTS]
    widths = [max(map(cell_len, column)) for column in zip(COST_HEADINGS, *shown)]
    yield line(f"{COSTS}:")
    yield line((_padded(COST_HEADINGS, widths), "bold"))
    yield from (line(_padded(row, widths)) for row in shown)
    if len(rows) > len(shown):
        yield line((f"… {len(rows) - len(shown)} more: --all-layers shows all", "dim"))
