"""One test item for each layer. Only a run can name the layers, so it is made at collection."""

import inspect
import json
import sqlite3
import traceback
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from paritylab.core.errors import ParityError
from paritylab.report import wording
from paritylab.report.findings import Finding
from paritylab.report.grouping import Group
from paritylab.report.model import Report
from paritylab.report.terminal import finding_lines
from paritylab.testing import results
from paritylab.testing.asserts import Mismatch, explain
from paritylab.testing.fixture import Parity

# "id", and any of "failure", "skip", "xfail" and "summaries".
Outcome = dict[str, Any]
_LONGEST_WAIT = 24 * 3600  # seconds; the lock goes when its holder does


def parametrize(metafunc: pytest.Metafunc, shared: str | None) -> None:
    """`shared` is a folder that all of xdist's workers see."""
    run = partial(_run, metafunc)
    if shared and Path(shared).is_dir():
        outcomes = _once(Path(shared, "layers.db"), metafunc.definition.nodeid, run)
    else:
        outcomes = run()
    if "parity" not in metafunc.fixturenames:
        metafunc.fixturenames.append("parity")
    metafunc.parametrize("parity", outcomes, indirect=True, ids=lambda outcome: outcome["id"])


def _once(database: Path, key: str, run: Callable[[], list[Outcome]]) -> list[Outcome]:
    """Every worker collects every test. The first runs the models, and the others wait for it."""
    with closing(sqlite3.connect(database, timeout=_LONGEST_WAIT)) as db, db:
        db.execute("BEGIN EXCLUSIVE")
        db.execute("CREATE TABLE IF NOT EXISTS runs (key, outcomes)")
        stored = db.execute("SELECT outcomes FROM runs WHERE key = ?", (key,)).fetchone()
        outcomes: list[Outcome] = json.loads(stored[0]) if stored else run()
        if not stored:
            db.execute("INSERT INTO runs VALUES (?, ?)", (key, json.dumps(outcomes)))
    return outcomes


def _run(metafunc: pytest.Metafunc) -> list[Outcome]:
    node = metafunc.definition
    if _is_skipped(node):
        return [{"id": "run"}]
    parity = Parity(node, raises=False)
    outcomes: list[Outcome] = []
    try:
        test = getattr(metafunc.cls(), node.name) if metafunc.cls else metafunc.function
        if list(inspect.signature(test).parameters) != ["parity"]:
            raise ParityError(
                "A per_layer test runs before fixtures exist, so its only argument must be parity."
            )
        test(parity=parity)
        if not parity.reports:
            raise ParityError("This per_layer test compared nothing. Call parity.assert_match.")
    except pytest.skip.Exception as skipped:
        return [{"id": "run", "skip": str(skipped)}]
    except ParityError as error:
        outcomes = [{"id": "run", "failure": results.failure(error)}]
    except (Exception, pytest.fail.Exception) as error:
        frames = error.__traceback__ and error.__traceback__.tb_next
        text = "".join(traceback.format_exception(type(error), error, frames))
        headline = f"{type(error).__name__}: {error}".partition("\n")[0]
        outcomes = [{"id": "run", "failure": results.failure(Exception(f"{headline}\n{text}"))}]
    for index, report in enumerate(parity.reports, 1):
        prefix = f"{index}-" * (len(parity.reports) > 1)
        outcomes += [{**each, "id": prefix + each["id"]} for each in _outcomes(report)]
    carrier = next((each for each in outcomes if "failure" in each), outcomes[-1])
    carrier["summaries"] = results.summaries(node, parity.reports, parity.advice, failed=True)
    return outcomes


def _is_skipped(node: pytest.Item) -> bool:
    """A condition that is written as a string is left to pytest, after the run."""
    conditions = (
        condition
        for marker in node.iter_markers("skipif")
        for condition in marker.args or [marker.kwargs.get("condition", True)]
    )
    plain = (condition for condition in conditions if not isinstance(condition, str))
    return bool(node.get_closest_marker("skip")) or any(plain)


def _outcomes(report: Report) -> Iterator[Outcome]:
    faults = {(each.layer, each.phase): each for each in report.faults}
    reasons = {(each.layer, each.phase): each.reason for each in report.accepted}
    rows = {(row.layer, row.phase): row for row in report.layers if row.kind != "block"}
    for key in rows | faults:
        outcome: Outcome = {"id": wording.phased(*key)}
        if key in faults:
            outcome["failure"] = results.both_ways(partial(_explained, faults[key], report))
        elif key in reasons:
            outcome["xfail"] = wording.printable(f"accepted: {reasons[key]}")
        elif rows[key].status == "unjudged":
            outcome["skip"] = "this layer could not be judged alone"
        yield outcome
    doubt = {"failure": results.failure(Mismatch(report))} if report.reasons else {}
    yield {"id": "(coverage)", **doubt}


def _explained(fault: Finding, report: Report, colour: bool) -> str:
    headline, *body = finding_lines("Fault", "red", Group(0, (fault,)), report)
    return explain(headline, body, report, colour)
