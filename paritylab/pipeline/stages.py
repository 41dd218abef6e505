"""The pipeline from two recordings: align, isolate, diagnose, report."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from paritylab.align.last_position import returns_only_last
from paritylab.inputs.front_ends import with_front_ends
from paritylab.inputs.options import Options
from paritylab.inputs.reach import unreached
from paritylab.isolate.links import Isolation, Plan
from paritylab.isolate.passes import run_isolation
from paritylab.judge.guessed_pairs import without_wrong_guesses
from paritylab.judge.idle_weights import idle_weight_faults
from paritylab.judge.padding import shown_padding
from paritylab.judge.repeatability import left_random, trusted_part
from paritylab.judge.unobserved import compiled_findings
from paritylab.judge.unseen import unseen_notes
from paritylab.pipeline.outcome import Outcome
from paritylab.pipeline.planning import make_plan
from paritylab.pipeline.predictions import predictions
from paritylab.pipeline.quantised import without_rounding
from paritylab.pipeline.recording import Recording, chooses_input, record_both
from paritylab.pipeline.second_input import try_second_input
from paritylab.pipeline.triage import triage
from paritylab.pipeline.verdict import build_report
from paritylab.report.findings import Finding
from paritylab.report.model import Report
from paritylab.sides.hosts import Host, Run

Progress = Callable[[str], object]
Sequel = Callable[[Report, Outcome, Recording], Report]


def judge(
    recording: Recording,
    options: Options,
    progress: Progress = str,
    sequel: Sequel = lambda report, *_: report,
) -> Report:
    """`sequel` may add to the report while the sides can still be run."""
    a, b = recording.a, recording.b
    with without_rounding(recording, options) as unrounded:
        floats = unrounded.recording
        outcome = examine(floats, options, progress)
        unpaired = faults_of_whole_sides(outcome, floats.a, floats.b, options)
        report = unrounded.amend(conclude(outcome, floats, options, unpaired))
    report = with_front_ends(report, recording.input)
    if report.verdict != "match" or options.only or not chooses_input(a.host, b.host, options):
        return sequel(report, outcome, recording)
    progress("Trying another size")
    second = try_second_input(recording, outcome.isolation, options.setup.seed)
    if second and second.differs:
        options = replace(options, inputs=second.feed)
        other = judge(record_both(a.host, b.host, options), options, progress, sequel)
        if other.verdict != "match":
            return replace(other, input=f"{other.input}, after a match on {report.input}")
    return sequel(second.noted_in(report) if second else report, outcome, recording)


def examine(
    recording: Recording,
    options: Options,
    progress: Progress = str,
    earlier: Sequence[Isolation] = (),
) -> Outcome:
    """`earlier` are the decoding steps before this one."""
    host = (recording.a if recording.reruns_a else recording.b).host
    progress("Pairing the layers")
    plan = make_plan(recording, options)
    progress("Running each layer alone")
    isolation = _isolated(host, plan, recording)
    progress("Looking for causes")
    outcome = triage(host, isolation, earlier)
    for run in _repeatable_runs(recording, options) if outcome.faults else ():
        if trusted := trusted_part(isolation, run, run.host is host):
            isolation = trusted
    return triage(host, isolation, earlier) if isolation.untrusted else outcome


def conclude(
    outcome: Outcome, recording: Recording, options: Options, unpaired: Sequence[Finding] = ()
) -> Report:
    """`unpaired` are faults of a side as a whole, which belong to no pair."""
    a, b = recording.a, recording.b
    outcome.notes.extend(unseen_notes(outcome.isolation))
    report = build_report(outcome, a.host.spec.label, b.host.spec.label, unpaired)
    only = (f"(only {each})" for each in options.only)
    return replace(
        report,
        reasons=(*report.reasons, *filter(None, [None if options.train else left_random(a, b)])),
        notes=(*report.notes, *unreached(a, b), *_last_position_note(a, b)),
        model=" ".join([options.setup.model or "", *only]).strip(),
        input=recording.input.description,
        predictions=predictions(recording, options),
    )


def _last_position_note(a: Run, b: Run) -> Iterator[Finding]:
    for short, full in ((a, b), (b, a)):
        if returns_only_last(short.trace, full.trace):
            text = f"{short.host.role} returns only the last position's logits, so they were compared there."
            yield Finding("", "", "last-position", True, explanation=text)


def _isolated(host: Host, plan: Plan, recording: Recording) -> Isolation:
    isolation = without_wrong_guesses(host, run_isolation(host, plan))
    runs = recording.a, recording.b
    excuses = any(link.masked for link in isolation.links.values()) or any(
        run.host.profile.runs_optimised for run in runs
    )
    if excuses and len(shown := shown_padding(*runs, plan.masks)) < len(plan.masks):
        return without_wrong_guesses(host, run_isolation(host, replace(plan, masks=shown)))
    return isolation


def _repeatable_runs(recording: Recording, options: Options) -> list[Run]:
    """Those that can be run again just as they were recorded. Training checks its own."""
    if options.train or options.in_turn:
        return []
    # Beside a side with a cache, one without is cut from a single longer run.
    cut = [options.decode and not cached and any(options.cache) for cached in options.cache]
    runs = zip((recording.a, recording.b), cut)
    return [run for run, is_cut in runs if run.host.profile.live and not is_cut]


def faults_of_whole_sides(
    outcome: Outcome, a: Run, b: Run, options: Options, weights: bool = True
) -> list[Finding]:
    """Those that belong to no pair: in compiled code, or in weights that the input did not reach."""
    if options.only or options.in_turn or outcome.isolation.untrusted:
        return []
    faults, notes = compiled_findings(a, b, outcome.isolation)
    outcome.notes.extend(notes)
    excused = outcome.faults or outcome.undone or options.tolerances or not weights
    return faults if excused else [*faults, *idle_weight_faults(a, b)]
