"""The sentences and figures that every renderer shares. They hold the user's text unescaped."""

import math
import shlex
from collections.abc import Iterator
from pathlib import Path

from paritylab.core.errors import listing
from paritylab.core.sources import Source
from paritylab.report.findings import CodeLine, Finding
from paritylab.report.grouping import Group, grouped
from paritylab.report.model import JoinedStep, Report

_INSTALLED = {"site-packages", "dist-packages"}


def printable(text: str) -> str:
    """One line, in which newlines, terminal escapes and other invisible characters are spelt out."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def number(value: float | None) -> str:
    """Two digits in about six characters."""
    if value is None:
        return "-"
    if not value or not math.isfinite(value) or 0.01 <= abs(value) < 99.5:
        return f"{value:.2g}"
    mantissa, exponent = f"{value:.1e}".split("e")
    return f"{mantissa}e{int(exponent)}"


def percent(share: float) -> str:
    return f"{100 * share:.0f}%" if share >= 0.1 else f"{number(100 * share)}%"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def place(source: Source | CodeLine) -> str:
    """`port.py:31`. An installed file has only its own folder before it."""
    path, here = Path(source.file), Path.cwd()
    if not _INSTALLED.isdisjoint(path.parts):
        path = Path(*(part for part in path.parts[-2:] if part not in _INSTALLED))
    return f"{path.relative_to(here) if path.is_relative_to(here) else path}:{source.line}"


def sides(report: Report) -> str:
    pair = f"{report.side_a} (A) vs {report.side_b} (B)"
    return f"{report.model}: {pair}" if report.model else pair


def coverage(report: Report) -> str:
    seen = report.coverage
    text = f"{seen.compared:,} of {counted(seen.layers, 'layer')} compared"
    if steps := [step.a for step in report.joined if len(step.a) > 1]:
        how = "as one step" if len(steps) == 1 else f"in {len(steps):,} longer steps"
        return f"{text}, {len({layer for step in steps for layer in step}):,} judged {how}"
    if seen.weighted_compared < seen.weighted:
        text += f" ({seen.weighted_compared:,} of {seen.weighted:,} with weights)"
    return text


def setting(report: Report) -> str:
    given = f" Input: {report.input}." if report.input else ""
    return f"{sides(report)}. {coverage(report)}.{given}"


def phased(name: str, phase: str) -> str:
    return name if phase == "forward" else f"{name} [{phase}]"


def causes(finding: Finding) -> str:
    names = " and ".join((finding.cause, *finding.also))
    if finding.cause == "unknown":
        return "cause unknown"
    return f"{names}, {'confirmed' if finding.confirmed else 'unconfirmed'}"


def location(finding: Finding) -> str:
    """`layer2.0.conv1 (B's conv_6, port.py:31)`, without a line that its code shows anyway."""
    shown = {(each.file, each.line) for each in finding.code.get("b", ())}
    asides = [f"B's {finding.layer_b}"] * (finding.layer_b not in (finding.layer, ""))
    asides += [place(finding.source)] if finding.source and finding.source not in shown else []
    return phased(finding.layer, finding.phase) + (f" ({', '.join(asides)})" if asides else "")


def title(group: Group) -> str:
    """`layer2.0.conv1 (port.py:31): padding, confirmed`."""
    spread = f", in {len(group.findings)} layers" if len(group.findings) > 1 else ""
    return f"{location(group.first)}: {causes(group.first)}{spread}"


def note_title(group: Group) -> str:
    """`Note on maxpool (pad-value)`. A note is no charge, so nothing in it is "confirmed"."""
    first, others = group.first, len(group.findings) - 1
    where = f" on {phased(first.layer, first.phase)}" * bool(first.layer)
    spread = f" and {counted(others, 'more layer')}" * bool(others and first.layer)
    source = f", {place(first.source)}" if first.source else ""
    return f"Note{where}{spread} ({first.cause}{source})"


def code_lines(finding: Finding) -> list[tuple[str, str, str]]:
    """The side, the place and the text of each of a finding's lines: A's, and then B's."""
    lines = (
        (side.upper(), place(each), each.text.strip())
        for side in "ab"
        for part in (finding, *finding.further)
        for each in part.code.get(side, ())
    )
    return list(dict.fromkeys(lines))


def code_block(finding: Finding) -> list[str]:
    """The same lines as plain text, in columns."""
    lines = code_lines(finding)
    width = max((len(where) for _, where, _ in lines), default=0)
    return [f"{side}  {where:{width}}  {text}" for side, where, text in lines]


def label(group: Group) -> str:
    return "First divergence" if group.number == 1 else f"Fault {group.number}"


def details(group: Group, report: Report) -> Iterator[str]:
    """What was found and how sure it is, a sentence or two at a time."""
    first = group.first
    yield from filter(None, (each.explanation for each in (first, *first.further)))
    if first.reason:
        yield f"Reason: {first.reason}"
    if not first.confirmed and first.error and math.isfinite(first.error):
        yield f"The layer's own error is {number(first.error)}."
    if first.confirmed and first.proof is not None:
        closeness = f"to {number(first.proof)}" if first.proof else "exactly"
        allowing = "With that spliced in" if first.cause == "code" else "Allowing for that"
        yield f"{allowing}, the sides agree {closeness}."
    for row in report.layers:
        if (row.layer, row.phase, row.status) == (first.layer, first.phase, "fault"):
            if row.rule != "budget":
                yield f"An element is off by {number(row.worst)}; the tolerance is {row.rule}."
            break
    if not first.certain:
        yield "This layer could not be run alone, so the location is less certain."
    if first.effect is not None and not math.isfinite(first.effect):
        yield "With this, the model's output has NaN, infinities or another shape."
    elif first.effect is not None:
        which = "Together, these change" if len(group.findings) > 1 else "Alone, this changes"
        yield f"{which} the model's output by {number(first.effect)} (relative)."
    if rest := group.findings[1:]:
        alike = "The same" if first.confirmed else "It looks the same"
        yield f"{alike} in {listing((each.layer for each in rest), 4)}."
    if first.repro:
        yield f"To test it alone: pytest {shlex.quote(first.repro)}"


def fixes(finding: Finding) -> list[str]:
    return list(dict.fromkeys(filter(None, (each.fix for each in (finding, *finding.further)))))


def remarks(report: Report) -> Iterator[str]:
    """Which layers were left out, and which were judged by the user's own rules."""
    if report.joined:
        spans = listing(map(_span, report.joined), 3)
        yield f"{'Judged' if len(report.joined) == 1 else 'Each judged'} as one step: {spans}"
    if report.skipped:
        yield f"Not compared, {counted(len(report.skipped), 'layer')}: {listing(report.skipped, 4)}"
    for side, layers in report.unmatched.items():
        if layers:
            yield f"Only in {side.upper()}, {counted(len(layers), 'layer')}: {listing(layers, 4)}"
    ruled: dict[str, dict[str, None]] = {}
    for row in report.layers:
        if row.rule != "budget":
            ruled.setdefault(row.rule, {})[row.layer] = None
    for rule, names in ruled.items():
        yield f"Your tolerance [{rule}] judged {counted(len(names), 'layer')}: {listing(names, 4)}"


def _span(step: JoinedStep) -> str:
    whose, layers = ("", step.a) if len(step.a) > 1 else ("B's ", step.b)
    return f"{whose}{layers[0]} … {layers[-1]} ({counted(len(layers), 'layer')})"


def conclusion(report: Report) -> str:
    """The whole answer in one line, which starts with the verdict."""
    if report.faults:
        groups, first = grouped(report.faults), report.faults[0]
        spread = f" in {len(report.faults)} layers" if len(report.faults) > len(groups) else ""
        where = f"{phased(first.layer, first.phase)} ({first.cause})"
        order = "the first at" if len(report.faults) > 1 else "at"
        return f"diverged: {counted(len(groups), 'fault')}{spread}, {order} {where}"
    if report.verdict != "match":
        return f"{report.verdict}: no fault was found, but a match is not proven"
    apart = f", apart from {counted(len(report.accepted), 'accepted difference')}"
    agreement = f"and all agree{_quantised(report)}{apart * bool(report.accepted)}"
    return f"match: {coverage(report)}, {agreement}"


def _quantised(report: Report) -> str:
    for note in report.notes:
        if note.cause == "quantisation" and not note.layer:
            moves = f", which moves the output by {percent(note.effect)}" if note.effect else ""
            return f", allowing for quantisation{moves}"
    return ""
