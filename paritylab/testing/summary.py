"""In pytest's main process: show a failure, and sum up the comparisons at the end of the run."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from paritylab.report import github
from paritylab.report.console import Line, line, to_text

_STYLES = {"match": "green", "diverged": "red", "inconclusive": "yellow"}


@dataclass(frozen=True)
class Failure:
    """Stands in for a traceback. Files such as JUnit's get the plain text."""

    plain: str
    coloured: str
    place: str  # the test's own line

    @dataclass(frozen=True)
    class Crash:
        """What pytest quotes in its one-line summaries."""

        message: str
        place: str

        def __str__(self) -> str:
            return f"{self.place}: {self.message}"

    @property
    def reprcrash(self) -> Crash:
        return self.Crash(self.plain.partition("\n")[0], self.place)

    def toterminal(self, writer: Any) -> None:
        for text in f"{self.coloured if writer.hasmarkup else self.plain}\n\n{self.place}".split(
            "\n"
        ):
            writer.line(text)

    def __str__(self) -> str:
        return f"{self.plain}\n\n{self.place}"


def write_summary(terminal: Any, entries: list[tuple[str, Any]]) -> None:
    """Each entry comes with its test's id."""
    entries = sorted(entries, key=lambda pair: pair[0])
    terminal.section("paritylab")
    lines = _lines(entries, every=terminal.verbosity > 0)
    for text in to_text(lines, 10_000, terminal.hasmarkup).split("\n"):
        terminal.write_line(text)
    for _, entry in entries:
        if "markdown" in entry:
            for command in github.send(entry["markdown"], entry["annotations"]):
                terminal.write_line(command)


def _lines(entries: list[tuple[str, Any]], every: bool) -> Iterator[Line]:
    for test, entry in entries:
        (first, *rest), verdict = entry["lines"], entry.get("verdict")
        if every or rest or verdict != "match":
            yield line(f"{test}: ", (first, _STYLES.get(verdict, "yellow")))
            yield from (line((text, "yellow"), indent=2) for text in rest)
    verdicts = Counter(entry["verdict"] for _, entry in entries if "verdict" in entry)
    if counts := [f"{verdicts[verdict]} {verdict}" for verdict in _STYLES if verdicts[verdict]]:
        yield line((f"Comparisons: {', '.join(counts)}", "bold"))
