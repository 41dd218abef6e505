"""The training diff: the ordinary one in training mode, and then the phases that follow it."""

import math
from dataclasses import replace

from paritylab.core.errors import ParityError
from paritylab.inputs.options import Options
from paritylab.judge.repeatability import unrepeatable
from paritylab.pipeline.quantised import refuse_quantised
from paritylab.pipeline.recording import record_both
from paritylab.pipeline.rows import layer_order
from paritylab.pipeline.stages import Progress, conclude, examine
from paritylab.pipeline.verdict import one_per_layer
from paritylab.report.model import Report
from paritylab.sides.hosts import Host
from paritylab.training.backward import Backward
from paritylab.training.dropout import draws_of, judge_dropout
from paritylab.training.losses import judge_losses
from paritylab.training.optimizers import judge_optimizers
from paritylab.training.results import Results
from paritylab.training.side import ask, in_training
from paritylab.training.statistics import judge_statistics
from paritylab.training.steps import Steps


def compare_training(a: Host, b: Host, options: Options, progress: Progress = str) -> Report:
    _check(options)
    for host in (a, b):
        host.swap(in_training)
    recording = record_both(a, b, options)
    refuse_quantised(recording, "training be compared")
    draws = [ask(host, draws_of).result() for host in (a, b)]
    outcome = examine(recording, options, progress)
    steps, results = Steps.of(recording, outcome), Results()
    if outcome.faults:
        # Randomness that the randomness cannot stand in for would fail a correct port.
        results.reasons += filter(None, map(unrepeatable, (recording.a, recording.b)))
    if results.reasons:
        outcome.distrust()
    elif not outcome.isolation.failure:
        judge_dropout(steps, draws, results)
        progress("Running each layer backwards")
        runs = steps.run_backwards(
            {key for key, step in steps.all.items() if step.judged}, first=True
        )
        judge_statistics(steps, runs, results)
        backward = Backward(steps, runs)
        backward.judge(results)
        if options.losses:
            judge_losses(steps, options.losses, options.targets, results)
        if options.optimizers:
            judge_optimizers((a, b), options.optimizers, backward.weight_names(), results)
    return _extended(conclude(outcome, recording, options), results, layer_order(recording.a.trace))


def _check(options: Options) -> None:
    if options.only or options.in_turn or options.decode:
        raise ParityError("--train cannot be used with --only, --in-turn or --decode. Drop one.")
    for name, pair in (("losses", options.losses), ("optimizers", options.optimizers)):
        is_pair = isinstance(pair, tuple | list) and len(pair) == 2
        if pair is not None and not (is_pair and all(each is not None for each in pair)):
            raise ParityError(f"Give two {name}: A's and then B's.")


def _extended(report: Report, results: Results, order: dict[str, float]) -> Report:
    faults, notes = (
        tuple(sorted(findings, key=lambda finding: order.get(finding.layer, math.inf)))
        for findings in (
            one_per_layer([*report.faults, *results.faults]),
            [*report.notes, *results.notes],
        )
    )
    reasons = tuple(dict.fromkeys((*results.reasons, *report.reasons)))
    return replace(
        report,
        faults=faults,
        notes=notes,
        layers=(*report.layers, *results.rows),
        reasons=reasons,
    )
