"""Fail a test unless two models match. Nothing here needs pytest."""

import inspect
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from paritylab.api.config import Config, load_config
from paritylab.api.diff import diff
from paritylab.budgets.tolerances import parse_tolerances
from paritylab.core.errors import ParityError, suggest
from paritylab.pipeline.accepted import parse_accepted
from paritylab.report.console import Line, line, to_text
from paritylab.report.model import Report
from paritylab.report.terminal import answer, evidence, paragraphs, verdict_line


class Mismatch(AssertionError):
    """The verdict was not `match`."""

    def __init__(self, report: Report) -> None:
        super().__init__(report)
        self.report, self.hint = report, ""

    def __str__(self) -> str:
        return self.text()

    def text(self, colour: bool = False) -> str:
        hint = [line(self.hint)] * bool(self.hint)
        return explain(
            verdict_line(self.report), [*answer(self.report), *hint], self.report, colour
        )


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
    signature = inspect.signature(diff)
    for name in options.keys() - signature.parameters:
        raise ParityError(
            f"The call has the unknown option '{name}'. {suggest(name, signature.parameters)}"
        )
    call = signature.bind(*args, **options)
    own = parse_tolerances(call.arguments.get("tolerances") or ())
    call.arguments["tolerances"] = (*own, *config.tolerances)
    accepted = parse_accepted(call.arguments.get("accept") or ())
    call.arguments["accept"] = (*accepted, *config.accepted)
    return diff(*call.args, **call.kwargs)


def explain(headline: Line, body: Iterable[Line], report: Report, colour: bool) -> str:
    """The answer first and unwrapped, since test runners quote the first line. Then the table."""
    width = shutil.get_terminal_size().columns
    rest = to_text(paragraphs(body, evidence(report, width)), width, colour)
    return f"{to_text([headline], sys.maxsize, colour)}\n\n{rest}"
