"""Run one pair, and count the results."""

import faulthandler
import sys
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import paritylab
from benchmarks.ports.pair import Pair
from benchmarks.ports.truth import Truth, truth_of

_LIMIT_SECONDS = 600
_OUTCOMES = {
    ("correct", "match"): "right",
    ("wrong", "diverged"): "right",
    ("correct", "diverged"): "false alarm",
    ("wrong", "match"): "passed",
}
_COLUMNS = (
    "correct",
    "wrong",
    "unclear",
    "false alarm",
    "passed",
    "inconclusive",
    "crash",
    "unbuilt",
)


@dataclass(frozen=True)
class Result:
    pair: Pair
    verdict: str  # paritylab's, "crash", "unbuilt" where a library failed, or "" if it was not run
    truth: Truth | None = None
    seconds: float = 0.0
    summary: str = ""
    details: str = ""  # the report or the traceback

    @property
    def outcome(self) -> str:
        if self.truth is None or self.verdict in ("crash", ""):
            return self.verdict
        if self.truth.label == "unclear":
            return "unscored"
        return _OUTCOMES.get((self.truth.label, self.verdict), self.verdict)

    @property
    def missed(self) -> bool:
        return self.outcome not in ("right", "unscored", "")

    def __str__(self) -> str:
        truth = self.truth
        known = f"{truth.label:7} {truth.distance:7.1e}/{truth.rounding:7.1e}" if truth else ""
        outcome = self.outcome.upper() if self.missed else self.outcome
        return f"{self.pair.name:52} {known:23} {outcome:12} {self.seconds:5.1f} s  {self.summary}"


def prefer_packages(folder: str | None) -> None:
    if folder:
        sys.path.insert(0, folder)


def run(pair: Pair, truth_only: bool) -> Result:
    """Meant for a worker process, which a pair that hangs ends."""
    warnings.simplefilter("ignore")
    faulthandler.dump_traceback_later(_LIMIT_SECONDS, exit=True)
    start, truth, verdict, summary, details = time.perf_counter(), None, "", "", ""
    try:
        built = pair.build()
        truth = truth_of(pair, built)
        if not truth_only:
            start = time.perf_counter()
            report = paritylab.diff(**built.arguments)
            verdict, summary, details = report.verdict, _summary(report), str(report)
        elif pair.dtype != "float32":
            built.run_port()  # its truth is its twin's, so nothing has shown yet that it runs
    except Exception as error:
        verdict = "crash" if truth and not truth_only else "unbuilt"
        summary = f"{type(error).__name__}: {error}".splitlines()[0][:160]
        details = traceback.format_exc()
    finally:
        faulthandler.cancel_dump_traceback_later()
    return Result(pair, verdict, truth, time.perf_counter() - start, summary, details)


def _summary(report: paritylab.Report) -> str:
    if first := report.first_divergence:
        more = f", and {len(report.faults) - 1} more" * (len(report.faults) > 1)
        return f"{first.layer}: {first.cause}{more}"
    return report.reasons[0][:160] if report.reasons else ""


def table(results: Sequence[Result]) -> str:
    counts: dict[str, Counter[str]] = {}
    for group in (*dict.fromkeys(result.pair.group for result in results), "all"):
        chosen = [result for result in results if group in (result.pair.group, "all")]
        counts[group] = Counter(result.outcome for result in chosen)
        counts[group].update(result.truth.label for result in chosen if result.truth)
        counts[group].update(pairs=len(chosen), seconds=round(sum(r.seconds for r in chosen)))
    columns = ("pairs", *_COLUMNS, "seconds")
    rows = [("group", *columns), ("---",) * (len(columns) + 1)]
    rows += [(group, *(str(count[c]) for c in columns)) for group, count in counts.items()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
