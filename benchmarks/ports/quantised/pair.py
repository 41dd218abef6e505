"""One quantised pair, and what a right answer for it is."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from paritylab.report.model import Report

Arguments = dict[str, Any]


@dataclass(frozen=True)
class Pair:
    name: str
    build: Callable[[], Arguments]  # those of `paritylab.diff`
    layers: tuple[
        str, ...
    ] = ()  # A's names for the place of the planted bug; none if it is correct
    causes: tuple[str, ...] = ()  # those that are true of it

    def outcome(self, report: Report) -> str:
        """One of "match", "named" and "located", or else a miss in capitals."""
        if not self.layers:
            return {"match": "match", "diverged": "FALSE ALARM"}.get(report.verdict, "INCONCLUSIVE")
        parts = [part for fault in report.faults for part in (fault, *fault.further)]
        here = [part for part in parts if part.layer.partition("#")[0] in self.layers]
        if any(
            part.confirmed and (part not in here or part.cause not in self.causes) for part in parts
        ):
            return "WRONG CAUSE"
        if not here or len(here) < len(parts):
            return "MISPLACED" if parts else "MISSED"
        return "named" if any(part.confirmed for part in here) else "located"
