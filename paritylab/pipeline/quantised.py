"""Let the other stages judge a quantised side as a float port, and add its audit to their report."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import TypeVar

from paritylab.budgets.budget import HALF
from paritylab.core.arrays import is_float, roundoff
from paritylab.core.errors import ParityError
from paritylab.graph import Trace
from paritylab.inputs.options import Options
from paritylab.judge.quantisation.audit import Audit, Doubt
from paritylab.judge.quantisation.costs import half_precision_costs, quantisation_costs
from paritylab.judge.quantisation.effects import apart, outputs_of
from paritylab.judge.quantisation.twins import as_it_ran, has_quantised_calls, round_alike
from paritylab.judge.quantisation.unrounded import replaced
from paritylab.ops.quantisation import Quantisation, is_quantised
from paritylab.ops.quantisers import code_count
from paritylab.pipeline.amending import with_faults, without_faults
from paritylab.pipeline.predictions import predictions
from paritylab.pipeline.recording import Recording
from paritylab.report.findings import Finding
from paritylab.report.model import Cost, Report
from paritylab.sides.hosts import Run

Located = TypeVar("Located", Finding, Cost)


@dataclass
class _Found:
    """What is known of one side's rounding, under that side's names for its layers."""

    role: str
    originals: dict[str, str] = field(default_factory=dict)
    faults: list[Finding] = field(default_factory=list)
    notes: list[Finding] = field(default_factory=list)
    costs: list[Cost] = field(default_factory=list)
    doubt: Doubt | None = None
    summary: str = ""
    effect: float = 0.0

    def named(self, things: Iterable[Located], report: Report) -> Iterator[Located]:
        """With both sides' names for each one's layer."""
        pairs = [(row.layer, row.layer_b) for row in report.layers if row.kind != "block"]
        partners = dict(pair if self.role == "A" else pair[::-1] for pair in pairs) | self.originals
        for each in things:
            own, paired = each.layer_b, each.layer or each.layer_b
            other = partners.get(paired, paired)
            a, b = (own, other) if self.role == "A" else (other, own)
            yield replace(each, layer=a, layer_b=b)


@dataclass(frozen=True)
class Unrounded:
    recording: Recording  # with neither side quantised
    _real: Recording
    _options: Options
    _sides: Sequence[_Found]

    def amend(self, report: Report) -> Report:
        """The report on the float port, as a report on the quantised one."""
        for side in self._sides:
            report = _withholding(report, side)
            compared = {row.layer for row in report.layers}
            faults = side.named(side.faults, report)
            report = with_faults(
                report, [f for f in faults if f.layer in compared or not self._options.only]
            )
            costs = sorted(side.named(side.costs, report), key=lambda cost: -cost.effect)
            notes = (*side.named(side.notes, report), *report.notes)
            report = replace(report, notes=notes, costs=(*report.costs, *costs))
        if not any(side.summary for side in self._sides):
            return report
        text = " ".join(side.summary for side in self._sides if side.summary)
        text += " The layers were compared without that rounding, which was checked on its own."
        effect = max(side.effect for side in self._sides)
        note = Finding("", "", "quantisation", True, explanation=text, effect=effect)
        real = predictions(self._real, self._options)
        return replace(report, notes=(note, *report.notes), predictions=real)


@contextmanager
def without_rounding(recording: Recording, options: Options) -> Iterator[Unrounded]:
    """Until the block ends, a quantised side runs as the float port that it stands for."""
    runs, sides = {"B": recording.b, "A": recording.a}, []
    quantised = [role for role, run in runs.items() if has_quantised_calls(run.trace)]
    if options.cost and not quantised:
        sides.append(_half_precision(recording))
    if quantised and not options.cost and round_alike(*runs.values()):
        runs, quantised = {role: as_it_ran(run) for role, run in runs.items()}, []
    with ExitStack() as stack:
        # Of two quantised sides, the coarser is taken to have been made from the other.
        for role in sorted(quantised, key=lambda role: _fewest_codes(runs[role].trace)):
            other = runs["B" if role == "A" else "A"].trace
            runs[role], found = _set_aside(runs[role], other, options, stack)
            sides.append(found)
        yield Unrounded(replace(recording, a=runs["A"], b=runs["B"]), recording, options, sides)


def refuse_quantised(recording: Recording, doing: str) -> None:
    """For the modes that need float weights. `doing` is such as "training be compared"."""
    for run in (recording.a, recording.b):
        if has_quantised_calls(run.trace):
            raise ParityError(
                f"Side {run.host.role} ({run.host.spec.label}) is quantised, and only between float "
                f"models can {doing}. Do that first, then quantise, and diff the result."
            )


def _set_aside(run: Run, other: Trace, options: Options, stack: ExitStack) -> tuple[Run, _Found]:
    """The side's run without its rounding, in which `stack` keeps it, and what that rounding was."""
    is_open = not (options.in_turn and run.host.role == "A")
    audit = Audit.of(run, other)
    found = _Found(run.host.role, audit.originals(), audit.faults(with_effects=is_open))
    found.doubt = audit.doubt(other)
    found.notes += filter(None, [audit.reoptimised()])
    found.costs += quantisation_costs(audit) if options.cost and is_open else ()
    if not audit.floats:
        return run, found
    shipped = audit.shipped_outputs() if is_open and not options.only else {}
    real, unrounded = (
        audit.run.trace,
        stack.enter_context(replaced(audit.run, audit.floats, is_open)),
    )
    found.effect = apart(outputs_of(real), outputs_of(unrounded.trace), real)
    found.faults += filter(None, [audit.optimising_fault(shipped, found.effect)])
    found.summary = audit.summary()
    return unrounded, found


def _fewest_codes(trace: Trace) -> float:
    described = (Quantisation.of(call.op) for call in trace.calls if is_quantised(call.op))
    counts = (code_count(grid.codes) for how in described for grid in how.grids.values())
    return min(counts, default=math.inf)


def _half_precision(recording: Recording) -> _Found:
    """The cost of one side's half precision is measured on the other side."""
    for run, other in ((recording.a, recording.b), (recording.b, recording.a)):
        ours, theirs = (_coarsest_type(each.trace) for each in (run, other))
        if roundoff(ours) < HALF <= roundoff(theirs):
            return _Found(run.host.role, costs=list(half_precision_costs(run, theirs)))
    text = "--cost found nothing to rank: no side is quantised, or alone in half precision."
    return _Found("B", notes=[Finding("", "", "not-seen", True, explanation=text)])


def _coarsest_type(trace: Trace) -> str:
    types = {value.dtype for value in trace.values.values() if is_float(value.dtype)}
    return max(types, key=roundoff, default="float32")


def _withholding(report: Report, side: _Found) -> Report:
    """Without the faults that may be only the rounding which could not be taken away."""
    if not (doubt := side.doubt):
        return report
    own = attrgetter("layer" if side.role == "A" else "layer_b")
    doubtful = [fault for fault in report.faults if doubt.covers(fault, own(fault))]
    return without_faults(report, doubtful, doubt.reason) if doubtful else report
