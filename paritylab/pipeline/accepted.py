"""Differences that the user knows of. They are still shown, but do not fail the comparison."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

from paritylab.core.errors import ParityError, listing, suggest
from paritylab.report.findings import Finding
from paritylab.report.model import Report

_KEYS = ("layer", "cause", "reason")
# An entry for `unknown` accepts a difference outside the catalogue of library layers' mistakes,
# whether or not that difference can be traced further.
_UNKNOWN = {"unknown", "code", "soft-cap", "routing", "position-bias", "compiled", "quantisation"}


@dataclass(frozen=True)
class Accepted:
    layer: str  # a name or a glob, on either side
    cause: str
    reason: str
    origin: str = ""  # where it was written, if not in the call itself
    required: bool = True  # it is an error if `layer` matches nothing

    def names(self, *layers: str) -> bool:
        return any(layer == self.layer or fnmatchcase(layer, self.layer) for layer in layers)

    def covers(self, finding: Finding) -> bool:
        causes = _UNKNOWN if self.cause == "unknown" else {self.cause}
        return finding.cause in causes and self.names(finding.layer, finding.layer_b)


def parse_accepted(table: Any, origin: str = "", required: bool = True) -> tuple[Accepted, ...]:
    """From a list of `{"layer": ..., "cause": ..., "reason": ...}`. Parsed entries pass through."""
    where = origin or "accept"
    if not isinstance(table, list | tuple):
        raise ParityError(f"{where} must be a list of tables with a layer, a cause and a reason.")
    return tuple(
        entry
        if isinstance(entry, Accepted)
        else Accepted(*_checked(entry, where), origin, required)
        for entry in table
    )


def _checked(entry: Any, where: str) -> tuple[str, str, str]:
    if not isinstance(entry, Mapping):
        raise ParityError(f"{where}: {entry!r} must be a table with a layer, a cause and a reason.")
    for key in entry:
        if key not in _KEYS:
            raise ParityError(f"{where} has the unknown key '{key}'. {suggest(str(key), _KEYS)}")
    for key in _KEYS:
        if not isinstance(entry.get(key), str) or not entry[key].strip():
            raise ParityError(f"{where}: {dict(entry)} needs a '{key}', as text.")
    return entry["layer"], entry["cause"], entry["reason"]


def accept(report: Report, accepted: Sequence[Accepted]) -> Report:
    """Set aside each fault all of whose causes are accepted."""
    if not accepted:
        return report
    faults, known = [], []
    for fault in report.faults:
        if is_accepted(fault, accepted):
            covers = (_entry_for(part, accepted) for part in _parts(fault))
            reasons = dict.fromkeys(entry.reason for entry in covers if entry)
            known.append(replace(fault, reason="; ".join(reasons)))
        else:
            faults.append(fault)
    places = {(fault.layer, fault.phase) for fault in known}
    rows = tuple(
        replace(row, status="accepted")
        if all((layer, row.phase) in places for layer in row.holds or (row.layer,))
        else row
        for row in report.layers
    )
    doubts = report.reasons
    if known and not faults and (unjudged := [r.layer for r in rows if r.status == "unjudged"]):
        doubts += (f"An accepted difference keeps these from being judged: {listing(unjudged)}.",)
    return replace(
        report,
        faults=tuple(faults),
        layers=rows,
        reasons=doubts,
        accepted=(*report.accepted, *known),
        gone=(*report.gone, *filter(None, (_gone(entry, report) for entry in accepted))),
    )


def is_accepted(fault: Finding, accepted: Sequence[Accepted]) -> bool:
    return all(_entry_for(part, accepted) for part in _parts(fault))


def _entry_for(finding: Finding, accepted: Sequence[Accepted]) -> Accepted | None:
    return next((entry for entry in accepted if entry.covers(finding)), None)


def _parts(fault: Finding) -> list[Finding]:
    """Each cause of a fault, under the name of the layer that the report blames."""
    return [replace(fault, cause=cause) for cause in (fault.cause, *fault.also)]


def _gone(entry: Accepted, report: Report) -> str | None:
    """What to say if the entry has nothing left to accept."""
    findings = (*report.faults, *report.accepted)
    if any(entry.covers(part) for fault in findings for part in _parts(fault)):
        return None
    compared = [name for row in report.layers for name in (row.layer, row.layer_b)]
    compared += [name for step in report.joined for name in (*step.a, *step.b)]
    layers = [*compared, *(name for fault in findings for name in (fault.layer, fault.layer_b))]
    if entry.names(*layers):
        where = f" from {entry.origin}" if entry.origin else ""
        missing = f"The accepted {entry.cause} at '{entry.layer}' was not found"
        others = {each.cause: None for each in findings if entry.names(each.layer, each.layer_b)}
        return (
            f"{missing}, but {listing(others)} was." if others else f"{missing}. Remove it{where}."
        )
    if entry.required:
        raise ParityError(
            f"The accepted layer '{entry.layer}' matches no compared layer. "
            f"{suggest(entry.layer, dict.fromkeys(layers))}"
        )
    return None  # the project's entry for another model
