"""Fail a test unless two models match. Nothing here needs pytest."""

import inspect
import shutil
from pathlib import Path
from typing import Any

from paritylab.api import diff
from paritylab.config import Config, load_config
from paritylab.judge.tolerances import parse_tolerances
from paritylab.report.accepted import parse_accepted
from paritylab.report.console import to_text
from paritylab.report.model import Report
from paritylab.report.terminal import answer, evidence, paragraphs, verdict_line


class Mismatch(AssertionError):
    """The verdict was not `match`."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        return failure_text(self.report, shutil.get_terminal_size().columns)


def assert_match(a: Any, b: Any, *args: Any, **options: Any) -> Report:
    """Like `paritylab.diff`, but raises an AssertionError unless the verdict is `match`.

    The rules in `[tool.paritylab]` of the nearest pyproject.toml apply after the call's own.
    """
    __tracebackhide__ = True
    report = diff_under(load_config(Path.cwd()), a, b, *args, **options)
    if report.verdict != "match":
        raise Mismatch(report)
    return report


def diff_under(config: Config, *args: Any, **options: Any) -> Report:
    """`diff`, with the rules of `config` behind those of the call."""
    call = inspect.signature(diff).bind(*args, **options)
    own = call.arguments.get("tolerances") or {}
    own = own if isinstance(own, list | tuple) else parse_tolerances(own)
    call.arguments["tolerances"] = (*own, *config.tolerances)
    accepted = parse_accepted(call.arguments.get("accept") or ())
    call.arguments["accept"] = (*accepted, *config.accepted)
    return diff(*call.args, **call.kwargs)


def failure_text(report: Report, width: int, colour: bool = False) -> str:
    """The answer first, since test runners show the first line in their summaries."""
    lines = paragraphs(answer(report), evidence(report, width))
    verdict = to_text([verdict_line(report)], 1000, colour)
    return f"{verdict}\n\n{to_text(lines, width, colour)}"
