"""What a test tells pytest's main process. It is plain data, since xdist has to carry it there."""

import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from paritylab.core.errors import ParityError
from paritylab.core.files import write_text
from paritylab.report import github, wording
from paritylab.report.console import line, to_text
from paritylab.report.html import to_html
from paritylab.report.markdown import to_markdown
from paritylab.report.model import Report
from paritylab.testing.asserts import Mismatch

if TYPE_CHECKING:
    from paritylab.testing.fixture import Parity


def annotate(
    test: Any,
    item: pytest.Item,
    raised: pytest.ExceptionInfo[BaseException] | None,
    parity: "Parity | None",
    layer: dict[str, Any],
) -> None:
    """Add to pytest's report of a test. `layer` is the outcome of an item for one layer."""
    error = raised.value if raised else None
    reports, advice = parity.take_results() if parity else ([], [])
    if isinstance(error, Mismatch) and not any(each is error.report for each in reports):
        reports.append(error.report)  # from paritylab.assert_match
    test.parity_summaries = layer.get("summaries") or summaries(item, reports, advice, test.failed)
    if not (raised and test.failed) or item.config.getoption("fulltrace", False):
        return
    ours = isinstance(error, Mismatch) or (parity and isinstance(error, ParityError))
    if text := failure(raised.value) if ours else layer.get("failure"):
        own = [entry.lineno for entry in raised.traceback if entry.path == item.path]
        file, start, _ = item.location
        test.parity_failure = {**text, "place": f"{file}:{(own[-1] if own else start or 0) + 1}"}


def failure(error: BaseException) -> dict[str, str]:
    """The text of a failure, with and without colour."""
    if isinstance(error, Mismatch):
        return both_ways(error.text)
    return both_ways(lambda _: to_text(map(line, str(error).split("\n")), 10_000))


def both_ways(render: Callable[[bool], str]) -> dict[str, str]:
    return {"plain": render(False), "coloured": render(True)}


def summaries(
    node: pytest.Item, reports: list[Report], advice: list[str], failed: bool
) -> list[dict[str, Any]]:
    """An entry for the end of the run from each comparison, and each piece of advice."""
    entries: list[dict[str, Any]] = []
    for index, report in enumerate(reports):
        lines = [wording.conclusion(report), *report.gone]
        # A divergence that the test expects is no error of the job.
        counts = failed or report.verdict == "match"
        if (folder := node.config.getoption("parity_html")) and report.verdict != "match":
            name = file_name(node.nodeid) + f"-{index + 1}" * bool(index)
            page = node.config.invocation_params.dir / folder / f"{name}.html"
            lines.append(_write_page(page, report))
        entries.append({"verdict": report.verdict, "lines": lines})
        if github.is_active() and counts:
            entries[-1]["markdown"] = to_markdown(report, node.nodeid)
            entries[-1]["annotations"] = list(github.annotations(report))
    return entries + [{"lines": [text]} for text in advice]


def _write_page(page: Path, report: Report) -> str:
    try:
        write_text(in_folder(page), to_html(report))
    except ParityError as error:
        return str(error)
    return f"The report is in {page}"


def in_folder(path: Path) -> Path:
    """`path`, once its folder exists."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ParityError(f"Cannot write {path}: {error.strerror}. Choose another path.") from None
    return path


def file_name(test: str) -> str:
    """A name that any file system takes, and that no other test has."""
    name = test.replace("::", ".")
    safe = re.sub(r"[^a-zA-Z0-9_.-]+", "-", name).strip("-")[-100:]
    return safe if safe == name else f"{safe}-{zlib.crc32(name.encode()):08x}"
