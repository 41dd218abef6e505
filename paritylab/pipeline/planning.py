"""Decide which values isolation compares: all that can be paired, or those that `--only` names."""

from collections.abc import Sequence
from dataclasses import replace
from operator import methodcaller

from paritylab.align.last_position import cut_to_last, returns_only_last
from paritylab.align.names import expand_map, named_values
from paritylab.align.pairing import align
from paritylab.align.targets import find_targets
from paritylab.budgets.masks import padding_masks
from paritylab.budgets.tolerances import Tolerance, check_patterns, labels
from paritylab.core.errors import ParityError, suggest
from paritylab.inputs.options import Options
from paritylab.isolate.links import Plan
from paritylab.ops import computable
from paritylab.pipeline.recording import Recording


def make_plan(recording: Recording, options: Options) -> Plan:
    plan = _whole_plan(recording, options)
    return _narrowed_plan(plan, recording, options) if options.only else plan


def _whole_plan(recording: Recording, options: Options) -> Plan:
    a, b = recording.a, recording.b
    check_patterns(options.tolerances, a.trace, b.trace)
    layer_map = expand_map(options.layer_map, named_values(a.trace), named_values(b.trace))
    ours, theirs = (a, b) if recording.reruns_a else (b, a)
    if returns_only_last(ours.trace, theirs.trace):
        theirs = replace(theirs, trace=cut_to_last(theirs.trace, ours.trace))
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
    plan = _narrowed(plan, options.only)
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
    return _narrowed(_whole_plan(recording, options), options.only)


def _narrowed(plan: Plan, patterns: Sequence[str]) -> Plan:
    """Keep the targets that the patterns name in A, and the ones that feed them."""
    a = plan.ours if plan.ours_is_a else plan.theirs
    names = {
        key: labels(a, a.producer[key if plan.ours_is_a else target.key])
        for key, target in plan.targets.items()
    }
    wanted: set[str] = set()
    for pattern in patterns:
        found = {key for key, known in names.items() if Tolerance(pattern).names(known)}
        if not found:
            everything = {label for known in names.values() for label in known}
            raise ParityError(
                f"--only '{pattern}' matches no paired layer. {suggest(pattern, everything)}"
            )
        wanted |= found
    steps = (call for key in wanted for call in plan.ours.segment(key, plan.targets))
    feeding = {key for call in steps for key in call.inputs if key in plan.targets} - wanted
    targets = {key: target for key, target in plan.targets.items() if key in wanted | feeding}
    return replace(plan, targets=targets, only=frozenset(wanted))
