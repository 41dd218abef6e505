"""Make one seed's slip, run paritylab on it, and mark the answer against the changed line."""

import random
import tempfile
import time
import traceback
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

import paritylab
from benchmarks.slips.edits import Edit, edits
from benchmarks.slips.subjects import SUBJECTS, Subject, distance, running_from, subject

ROTATION = ("mlx", "torch", "keras", "mlx", "numpy", "torch", "mlx", "jax")
PLAIN_TO_SEE = 10  # times the correct pair's own distance
_MOST_DRAWS = 200
COLUMNS = (
    "slips",
    "passed",
    "proven at the line",
    "blame nothing else",
    "confirmed elsewhere",
    "crashes",
)


@dataclass(frozen=True)
class Result:
    seed: int
    framework: str
    kind: str
    slip: str
    marks: frozenset[str]  # of COLUMNS
    answer: str
    seconds: float

    @property
    def is_right(self) -> bool:
        return self.marks == {"slips", "proven at the line", "blame nothing else"}


def framework_of(seed: int) -> str:
    return ROTATION[seed % len(ROTATION)]


@cache
def _edits(framework: str, name: str) -> dict[str, list[tuple[str, Edit]]]:
    found: dict[str, list[tuple[str, Edit]]] = {}
    for file, lines in sorted(subject(framework, name).lines.items()):
        for edit in edits(Path(file).read_text(), lines):
            found.setdefault(edit.kind, []).append((file, edit))
    return found


def run(seed: int) -> Result:
    """Draw changes until one still runs and moves the output."""
    rng, framework = random.Random(seed), framework_of(seed)
    name = rng.choice(SUBJECTS[framework])
    port, options = subject(framework, name), _edits(framework, name)
    with tempfile.TemporaryDirectory() as folder:
        for draw in range(_MOST_DRAWS):
            file, edit = rng.choice(options[rng.choice(sorted(options))])
            copy = Path(folder, str(draw), Path(file).name)
            copy.parent.mkdir()
            copy.write_text(source := edit.applied(Path(file).read_text()))
            with suppress(SyntaxError, ValueError), running_from(file, copy):
                if _moves_output(port):
                    before, after = (
                        text.split("\n")[edit.line - 1].strip()
                        for text in (Path(file).read_text(), source)
                    )
                    slip = f"{name} {copy.name}:{edit.line}  {before}  ->  {after}"
                    start = time.process_time()
                    marks, answer = _mark(port, (file, str(copy)), edit.line)
                    seconds = time.process_time() - start
                    return Result(seed, framework, edit.kind, slip, marks, answer, seconds)
    raise RuntimeError(f"None of {_MOST_DRAWS} changes to {name} ran and moved its output.")


def _moves_output(port: Subject) -> bool:
    try:
        with np.errstate(all="ignore"):
            output = port.run()
    except Exception:
        return False
    same_shape = output.shape == port.output.shape
    return same_shape and not distance(output, port.output) < PLAIN_TO_SEE * port.rounding


def _mark(port: Subject, files: tuple[str, str], line: int) -> tuple[frozenset[str], str]:
    """`files` are the edited file and its copy: code in other files still imports the first."""
    try:
        report = paritylab.diff(**port.arguments)
    except Exception:
        return frozenset({"slips", "crashes"}), traceback.format_exc()
    faults = [each for fault in report.faults for each in (fault, *fault.further)]
    shown = [fault.code.get(port.side, ()) for fault in faults]
    at_line = [
        len(lines) <= 5 and any(x.file in files and x.line == line for x in lines)
        for lines in shown
    ]
    marks = {
        "slips": True,
        "passed": report.verdict == "match",
        "proven at the line": any(f.confirmed and hit for f, hit in zip(faults, at_line)),
        "blame nothing else": all(at_line) or len({repr(lines) for lines in shown}) == 1,
        "confirmed elsewhere": any(f.confirmed and not hit for f, hit in zip(faults, at_line)),
    }
    answers = {
        (fault.cause, repr(fault.code)): "\n".join(
            [
                f"  {fault.layer}: {fault.cause}{'?' * (not fault.confirmed)}. {fault.explanation}",
                *(f"    {s.upper()} {x.line} {x.text}" for s, xs in fault.code.items() for x in xs),
            ]
        )
        for fault in reversed(faults)
    }
    answer = "\n".join(reversed(answers.values())) or f"  {report.verdict} {report.reasons}"
    return frozenset(name for name, holds in marks.items() if holds), answer


def table(results: Sequence[Result]) -> str:
    counts: dict[str, Counter[str]] = {}
    for groups in (
        [r.framework for r in results],
        [r.kind for r in results],
        ["all"] * len(results),
    ):
        for group, result in zip(groups, results):
            counts.setdefault(group, Counter()).update(result.marks)
    rows = [["", *COLUMNS], ["---"] * (len(COLUMNS) + 1)]
    rows += [[group, *(str(count[name]) for name in COLUMNS)] for group, count in counts.items()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def missed_targets(results: Sequence[Result]) -> list[str]:
    total = Counter(mark for result in results for mark in result.marks)
    targets = {
        "none passes": not total["passed"],
        "no crash": not total["crashes"],
        "95% proven at the line": total["proven at the line"] >= 0.95 * len(results),
        "95% blame nothing else": total["blame nothing else"] >= 0.95 * len(results),
        "none confirmed elsewhere": not total["confirmed elsewhere"],
    }
    return [target for target, met in targets.items() if not met]
