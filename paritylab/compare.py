"""The pipeline: record, align, isolate, diagnose, report."""

from collections.abc import Callable
from dataclasses import replace
from operator import methodcaller

import numpy as np

from paritylab.align.likeness import likeliest_pair
from paritylab.align.names import expand_map
from paritylab.align.pairing import align
from paritylab.align.targets import find_targets, named_values
from paritylab.arrays import Array
from paritylab.crosschecks import add_amplified_fault, left_random, unrepeatable
from paritylab.diagnose.triage import Outcome, triage
from paritylab.errors import ParityError
from paritylab.graph import Trace
from paritylab.isolate.links import Isolation, Plan
from paritylab.isolate.substitution import isolate
from paritylab.judge.masks import padding_masks
from paritylab.judge.tolerances import check_patterns
from paritylab.narrowing import narrowed
from paritylab.ops import computable
from paritylab.ops.activations import softmax
from paritylab.options import Options
from paritylab.ranks import each_rank
from paritylab.recording import Recording
from paritylab.registry import model_family
from paritylab.report.model import Report
from paritylab.report.verdict import build_report
from paritylab.shipped import check_shipped
from paritylab.sides.hosts import Host

Progress = Callable[[str], object]
_MOST_RERUNS = 8


def compare(a: Host, b: Host, options: Options, progress: Progress = str) -> Report:
    if (options.losses or options.optimizers) and not options.train:
        raise ParityError(
            "Losses and optimizers are compared in training. Add --train (train=True)."
        )
    progress("Loading and running both sides")
    if not options.copy_weights:
        return _compare(a, b, options, progress)
    from paritylab.transfer.copying import copy_into

    remarks = copy_into(a, b, options).remarks
    report = _compare(a, b, options, progress)
    return replace(report, input="; ".join([report.input, "B was given A's weights", *remarks]))


def _compare(a: Host, b: Host, options: Options, progress: Progress) -> Report:
    if options.train:
        from paritylab.training.pipeline import compare_training

        return compare_training(a, b, options, progress)
    if options.decode:
        from paritylab.decoding.steps import compare_decoding

        return compare_decoding(a, b, options, progress)
    return each_rank(a, b, options, lambda recording: judge(recording, options, progress))


def judge(recording: Recording, options: Options, progress: Progress = str) -> Report:
    report = conclude(examine(recording, options, progress), recording, options)
    return report if options.only else check_shipped(recording, report, options.tolerances)


def examine(recording: Recording, options: Options, progress: Progress = str) -> Outcome:
    a, b = recording.a, recording.b
    host = (a if recording.reruns_a else b).host
    progress("Pairing the layers")
    plan = make_plan(recording, options)
    if options.only:
        plan = _narrowed_plan(plan, recording, options)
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
        verdict="inconclusive" if reasons and not report.faults else report.verdict,
        reasons=reasons,
        model=" ".join(
            [options.setup.model or "", *(f"(only {each})" for each in options.only)]
        ).strip(),
        input=recording.input.description,
        predictions=_predictions(recording, options),
    )


def run_isolation(host: Host, plan: Plan) -> Isolation:
    isolation = Isolation(plan, *host.submit(isolate, plan).result())
    for _ in range(_MOST_RERUNS):
        if plan.only is not None or not (found := likeliest_pair(isolation)):
            break
        plan = replace(plan, targets={**plan.targets, **found})
        isolation = Isolation(plan, *host.submit(isolate, plan).result())
    return isolation


def make_plan(recording: Recording, options: Options) -> Plan:
    a, b = recording.a, recording.b
    check_patterns(options.tolerances, a.trace, b.trace)
    layer_map = expand_map(options.layer_map, named_values(a.trace), named_values(b.trace))
    ours, theirs = (a, b) if recording.reruns_a else (b, a)
    if not recording.reruns_a:
        layer_map = {name_b: name_a for name_a, name_b in layer_map.items()}
    alignment = align(ours.trace, theirs.trace, layer_map)
    targets, their_trace = find_targets(ours.trace, theirs.trace, alignment, layer_map)
    inputs = {
        str(call.op.settings.get("name")): trace.load(call.outputs[0])
        for trace in (a.trace, b.trace)
        for call in trace.of_kind("input")
    }
    replayed = () if ours.host.profile.live else ours.trace.calls
    return Plan(
        ours=ours.trace,
        theirs=their_trace,
        ours_is_a=recording.reruns_a,
        feed=ours.feed,
        targets=targets,
        folder=ours.host.folder,
        tolerances=options.tolerances,
        masks=padding_masks(inputs),
        stuck=frozenset(c.name for c in replayed if not computable(c.op) and c.op.kind != "input"),
    )


def _narrowed_plan(plan: Plan, recording: Recording, options: Options) -> Plan:
    """The other side has only been sampled, so it runs again to store just what is needed."""
    plan = narrowed(plan, options.only)
    other = recording.b if recording.reruns_a else recording.a
    if options.in_turn or not other.host.profile.live:
        return plan
    partners = {target.key for target in plan.targets.values()}
    steps = (
        call
        for key in plan.only or ()
        for call in plan.theirs.segment(plan.targets[key].key, partners)
    )
    needed = partners | {key for call in steps for key in call.outputs}
    needed |= {key for each in partners for key in plan.theirs.producer[each].inputs}
    store = methodcaller("record", other.feed, other.host.folder, needed)
    other = replace(other, trace=other.host.submit(store).result())
    recording = replace(recording, b=other) if recording.reruns_a else replace(recording, a=other)
    return narrowed(make_plan(recording, options), options.only)


def _predictions(
    recording: Recording, options: Options
) -> dict[str, tuple[tuple[str, float], ...]]:
    """Each side's top five classes, for a built-in model with trained weights and an image."""
    setup = options.setup
    if not (recording.input.is_image and setup.model and setup.weights):
        return {}
    logits = {"a": _logits(recording.a.trace), "b": _logits(recording.b.trace)}
    names = model_family(setup.model).class_names(logits["a"].size)
    chances = {side: softmax(x, axes=[0]) for side, x in logits.items() if x.size == len(names) > 0}
    return {
        side: tuple((names[index], float(x[index])) for index in np.argsort(-x)[:5])
        for side, x in chances.items()
    }


def _logits(trace: Trace) -> Array:
    value = trace.values[trace.calls[-1].outputs[0]]
    return np.zeros(0) if value.data is None else np.asarray(value.data, np.float64)[0].ravel()
