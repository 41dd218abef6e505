"""On GitHub Actions: the job summary, and an annotation at each faulty line."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from paritylab.core.sources import Source
from paritylab.report import wording
from paritylab.report.grouping import MOST_FAULTS, grouped
from paritylab.report.markdown import to_markdown
from paritylab.report.model import Report


def is_active() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def publish(report: Report, stream: IO[str]) -> None:
    """`stream` is standard output or error. Outside GitHub Actions this does nothing."""
    if is_active():
        stream.writelines(
            f"{command}\n" for command in send(to_markdown(report), annotations(report))
        )


def send(summary: str, commands: Iterable[str]) -> list[str]:
    """Add to the job summary, and give the lines to print. A failure here changes no verdict."""
    lines = list(commands)
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with Path(path).open("a", encoding="utf-8") as file:
                file.write(f"{summary}\n")
        except OSError as error:
            lines.append(_command("warning", "job summary", [f"Cannot write it: {error}"]))
    return lines


def annotations(report: Report) -> Iterator[str]:
    for group in grouped(report.faults)[:MOST_FAULTS]:
        first = group.first
        fixes = (f"Fix: {fix}" for fix in wording.fixes(first))
        code = wording.code_block(first)
        message = [wording.title(group), *code, *wording.details(group, report), *fixes]
        lines = (Source(each.file, each.line) for each in first.code.get("b", ()))
        # For a library layer, the line that made it is the one to change, not the one that ran it.
        source = next(lines, first.source) if first.cause == "code" else first.source
        yield _command(
            "error", f"{first.cause} at {first.layer}", message, source or next(lines, None)
        )
    if report.verdict == "inconclusive":
        yield _command("error", "inconclusive", report.reasons)
    for text in report.gone:
        yield _command("warning", "an accepted difference has gone", [text])


def _command(level: str, title: str, lines: Iterable[str], source: Source | None = None) -> str:
    properties = {"title": f"paritylab: {title}"}
    if source:
        path, root = Path(source.file).absolute(), Path(os.environ.get("GITHUB_WORKSPACE", "."))
        inside = path.is_relative_to(root := root.absolute())
        file = path.relative_to(root) if inside else path
        properties = {"file": file.as_posix(), "line": str(source.line), **properties}
    listed = ",".join(
        f"{key}={_escaped(value).replace(':', '%3A').replace(',', '%2C')}"
        for key, value in properties.items()
    )
    return f"::{level} {listed}::{'%0A'.join(map(_escaped, lines))}"


def _escaped(text: str) -> str:
    return wording.printable(text).replace("%", "%25").encode("ascii", "backslashreplace").decode()
