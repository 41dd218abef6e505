"""Assemble the report, and decide whether a match was earned."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from paritylab.core.arrays import is_float
from paritylab.core.errors import listing
from paritylab.isolate.links import Isolation, Link, oriented
from paritylab.judge.unseen import erased_differences
from paritylab.pipeline.coverage import tabulate
from paritylab.pipeline.outcome import Outcome
from paritylab.pipeline.rows import layer_order
from paritylab.report.findings import Finding
from paritylab.report.model import Report

_COARSEST_BUDGET = 0.25


def build_report(
    outcome: Outcome, label_a: str, label_b: str, unpaired: Sequence[Finding]
) -> Report:
    plan = outcome.isolation.plan
    order = layer_order(oriented(plan, plan.ours, plan.theirs)[0])
    faults = sorted(one_per_layer(outcome.faults.values()), key=lambda fault: order[fault.layer])
    reasons = tuple(_doubts(outcome.isolation))
    unsettled = [link for link in outcome.isolation.suspects if link.key not in outcome.undone]
    if unsettled and not faults:
        layer = plan.ours.producer[unsettled[0].key].layer
        reasons += (f"The sides differ at '{layer}', which could not be judged.",)
    return replace(
        tabulate(outcome, unpaired),
        side_a=label_a,
        side_b=label_b,
        faults=(*faults, *unpaired),
        notes=tuple(sorted(outcome.notes, key=lambda note: order.get(note.layer, math.inf))),
        reasons=reasons,
    )


def one_per_layer(faults: Iterable[Finding]) -> Iterable[Finding]:
    merged: dict[str, Finding] = {}
    for fault in faults:
        first = merged.setdefault(fault.layer, fault)
        if first is not fault and fault.cause not in (first.cause, *first.also):
            further = (*first.further, replace(fault, further=()), *fault.further)
            merged[fault.layer] = replace(first, further=further)
    return merged.values()


def _doubts(isolation: Isolation) -> Iterator[str]:
    """Each reason why agreement at the compared layers would not prove the port right."""
    plan, links = isolation.plan, isolation.links
    role = "A" if plan.ours_is_a else "B"
    if isolation.untrusted:
        yield isolation.untrusted
        return
    if isolation.failure:
        last = plan.ours.producer[list(links)[-1]].layer if links else "input"
        yield f"The layers after '{last}' were not judged: {role} cannot run on the other side's values."
        return
    a, b = oriented(plan, plan.ours, plan.theirs)
    paired_a, paired_b = oriented(plan, set(links), isolation.partners)
    trace, paired = (a, paired_a) if a.wired else (b, paired_b)
    outputs = [call for call in trace.of_kind("output") if not call.op.settings.get("optional")]
    missing = [call for call in outputs if paired.isdisjoint((*call.outputs, *call.inputs))]
    if missing and plan.only is None:
        names = listing(
            call.op.settings["name"] or trace.producer[call.inputs[0]].layer for call in missing
        )
        yield f"These outputs of {'A' if trace is a else 'B'} have no partner on the other side: {names}."
    elif not links or (trace.wired and not outputs):
        yield "The two sides have no layer or output in common."
    elif (
        not (a.wired or b.wired) and plan.only is None and paired_a.isdisjoint(a.calls[-1].outputs)
    ):
        yield f"A's last value, '{a.calls[-1].layer}', has no partner: B's dump may stop early."
    yield from erased_differences(isolation)
    layer = {key: plan.ours.producer[key].layer for key in links}
    broken = next(
        (link for link in links.values() if link.gap.nan or link.gap.error == math.inf), None
    )
    if nan := broken and broken.gap.nan and broken.key:  # after a fault, it is just that fault's
        yield f"Both sides give NaN, first at '{layer[nan]}', so those values say nothing."
    elif silent := _where_signal_ends(isolation):
        value = isolation.recorded(links[silent])
        infinite = np.isinf(value.astype(np.float64)).any()
        what = "empty" if not value.size else "all infinite" if infinite else "all zero"
        yield f"The activations are {what} at '{layer[silent]}', so the outputs say nothing about the layers."
    if coarse := next(
        (k for k, link in links.items() if _is_too_wide(link)),
        None,
    ):
        yield f"Rounding could explain any difference at '{layer[coarse]}'. Use a wider type, or pair more layers."


def _is_too_wide(link: Link) -> bool:
    return link.budget.doubtful or (link.budget.error > _COARSEST_BUDGET and not link.rule)


def _where_signal_ends(isolation: Isolation) -> str | None:
    """The first all-zero value that cuts the inputs off from every output, if there is one."""
    trace, links = isolation.plan.ours, isolation.links
    cut: dict[str, str | None] = {}  # by what; None for a value that no input feeds
    for call in trace.calls:
        causes = [cut[key] for key in call.inputs if key in cut]
        fed = call.op.kind == "input" or not trace.wired or len(causes) < len(call.inputs)
        for key in call.outputs:
            value = trace.values[key]
            gap = links[key].gap if key in links and links[key].passed else None
            zero = gap is not None and not gap.peak and not gap.nan
            if not fed:
                cut[key] = next(filter(None, causes), key if zero and call.inputs else None)
            elif zero and (is_float(value.dtype) or not value.size):
                cut[key] = key
    ends = [call.outputs[0] for call in trace.of_kind("output")] or list(links)[-1:]
    ends = [key for key in ends if key in links or trace.producer[key].inputs[0] in links]
    return next(filter(None, map(cut.get, ends)), None) if all(key in cut for key in ends) else None
