"""The pipeline from two recordings: align, isolate, diagnose, report."""

from collections.abc import Callable
from dataclasses import replace

from paritylab.crosschecks import add_amplified_fault, left_random, unrepeatable
from paritylab.diagnose.outcome import Outcome
from paritylab.diagnose.triage import triage
from paritylab.isolate.passes import run_isolation
from paritylab.options import Options
from paritylab.planning import make_plan
from paritylab.predictions import predictions
from paritylab.recording import Recording
from paritylab.report.model import Report
from paritylab.report.verdict import build_report
from paritylab.shipped import check_shipped

Progress = Callable[[str], object]


def judge(recording: Recording, options: Options, progress: Progress = str) -> Report:
    report = conclude(examine(recording, options, progress), recording, options)
    return report if options.only else check_shipped(recording, report, options.tolerances)


def examine(recording: Recording, options: Options, progress: Progress = str) -> Outcome:
    a, b = recording.a, recording.b
    host = (a if recording.reruns_a else b).host
    progress("Pairing the layers")
    plan = make_plan(recording, options)
    progress("Running each layer alone")
    isolation = run_isolation(host, plan)
    progress("Looking for causes")
    outcome = triage(host, isolation)
    add_amplified_fault(host, outcome)
    return outcome


def conclude(outcome: Outcome, recording: Recording, options: Options) -> Report:
    a, b = recording.a, recording.b
    report = build_report(outcome, a.host.spec.label, b.host.spec.label)
    unexplained = not (options.train or options.in_turn) and any(
        not fault.confirmed for fault in report.faults
    )
    doubts = [unrepeatable(run) for run in (a, b) if unexplained and run.host.profile.live]
    reasons = (
        *report.reasons,
        *filter(None, [*doubts, None if options.train else left_random(a, b)]),
    )
    return replace(
        report,
        reasons=reasons,
        model=" ".join(
            [options.setup.model or "", *(f"(only {each})" for each in options.only)]
        ).strip(),
        input=recording.input.description,
        predictions=predictions(recording, options),
    )
