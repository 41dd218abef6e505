"""Add faults to a finished report, or withdraw some, and keep its table in agreement."""

from collections.abc import Sequence
from dataclasses import replace

from paritylab.report.findings import Finding
from paritylab.report.model import Report, Row


def with_faults(report: Report, faults: Sequence[Finding]) -> Report:
    """A layer that has a fault already gets these as further causes."""
    rows, merged = list(report.layers), {fault.layer: fault for fault in report.faults}
    for fault in faults:
        first = merged.setdefault(fault.layer, fault)
        if first is not fault:
            if all((fault.a, fault.b) != (each.a, each.b) for each in (first, *first.further)):
                merged[fault.layer] = replace(first, further=(*first.further, fault))
        elif any(row.layer == fault.layer for row in rows):
            rows = [_convicted(row, fault) for row in rows]
        else:
            own = Row(fault.layer, fault.layer_b, "ok", "", (), "", None, None, None, "given")
            rows = [_convicted(row, fault) for row in (*rows, own)]
    order = {row.layer: index for index, row in enumerate(rows)}
    found = sorted(merged.values(), key=lambda fault: order.get(fault.layer, -1))
    return replace(report, faults=tuple(found), layers=tuple(rows)) if faults else report


def _convicted(row: Row, fault: Finding) -> Row:
    if row.layer == fault.layer:
        return replace(row, status="fault", own_error=fault.error, budget=None, worst=None)
    if row.kind == "block" and row.status != "fault" and fault.layer.startswith(f"{row.layer}."):
        holds = (*row.holds, fault.layer)
        return replace(row, status="holds-fault", holds=holds, own_error=None, budget=None)
    return row


def without_faults(report: Report, faults: Sequence[Finding], reason: str) -> Report:
    layers = {fault.layer for fault in faults}

    def cleared(row: Row) -> Row:
        holds = tuple(layer for layer in row.holds if layer not in layers)
        is_cleared = row.layer in layers or (row.holds and not holds)
        return replace(row, holds=holds, status="unjudged" if is_cleared else row.status)

    return replace(
        report,
        faults=tuple(fault for fault in report.faults if fault.layer not in layers),
        layers=tuple(map(cleared, report.layers)),
        reasons=(*report.reasons, reason),
    )
