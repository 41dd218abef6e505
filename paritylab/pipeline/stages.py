"""The pipeline from two recordings: align, isolate, diagnose, report."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from paritylab.inputs.options import Options
from paritylab.isolate.links import Isolation
from paritylab.isolate.passes import run_isolation
from paritylab.judge.optimised import optimisation_faults
from paritylab.judge.repeatability import left_random, unrepeatable
from paritylab.pipeline.outcome import Outcome
from paritylab.pipeline.planning import make_plan
from paritylab.pipeline.predictions import predictions
from paritylab.pipeline.recording import Recording
from paritylab.pipeline.triage import triage
from paritylab.pipeline.verdict import build_report
from paritylab.report.findings import Finding
from paritylab.report.model import Report

Progress = Callable[[str], object]


def judge(recording: Recording, options: Options, progress: Progress = str) -> Report:
    outcome = examine(recording, options, progress)
    runs = () if options.only else (recording.a, recording.b)
    optimised = {
        fault.layer: fault for run in runs for fault in optimisation_faults(run, options.tolerances)
    }
    return conclude(outcome, recording, options, list(optimised.values()))


def examine(
    recording: Recording,
    options: Options,
    progress: Progress = str,
    earlier: Sequence[Isolation] = (),
) -> Outcome:
    """`earlier` are the decoding steps before this one."""
    a, b = recording.a, recording.b
    host = (a if recording.reruns_a else b).host
    progress("Pairing the layers")
    plan = make_plan(recording, options)
    progress("Running each layer alone")
    isolation = run_isolation(host, plan)
    progress("Looking for causes")
    return triage(host, isolation, earlier)


def conclude(
    outcome: Outcome, recording: Recording, options: Options, unpaired: Sequence[Finding] = ()
) -> Report:
    """`unpaired` are faults of a side as a whole, which belong to no pair."""
    a, b = recording.a, recording.b
    report = build_report(outcome, a.host.spec.label, b.host.spec.label, unpaired)
    unexplained = not (options.train or options.in_turn) and any(
        not fault.confirmed for fault in outcome.faults.values()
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
