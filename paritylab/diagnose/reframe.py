"""Other views of one case: from their side, and with its blameless end cut off."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from paritylab.align.views import nearest_view, views
from paritylab.diagnose.case import Case
from paritylab.diagnose.steps import Step, leading_to, starts
from paritylab.graph import Call
from paritylab.isolate.links import Isolation
from paritylab.judge.measure import measure
from paritylab.ops import computable

_BEFORE = 3  # values of a dump
_VIEWS = 6  # layouts tried for an input whose layout is not declared


def mirrored(case: Case) -> Case | None:
    """The case with the sides exchanged, if their step is known.

    Both steps began from the same values, so a change to theirs that reproduces our result is as
    good a proof. A cause therefore needs only one direction: it removes a layer, never invents one.
    """
    plan, link = case.isolation.plan, case.link
    values = plan.theirs.values
    keys = (key for call in case.their_step for key in (*call.inputs, *call.outputs))
    if not plan.theirs.wired or any(values[key].data is None for key in (*keys, link.partner)):
        return None
    view = link.view.inverse(values[link.partner].shape)
    if case.ours.shape != case.theirs.shape:
        view = nearest_view(
            replace(plan.ours.values[case.key], shape=case.ours.shape), values[link.partner]
        )
    turned = replace(plan, ours=plan.theirs, theirs=plan.ours, ours_is_a=not plan.ours_is_a)
    seen = {key: value.data for key, value in values.items() if value.data is not None}
    return Case(
        Isolation(turned, {}, seen),
        replace(link, key=link.partner, partner=link.key, view=view),
        case.their_step,
        case.step,
        link.partner,
        plan.theirs.load(link.partner),
        np.asarray(view(case.ours), order="C"),
        case.budget,
        observed=case.their_step,
        paired=tuple(each.partner for each in case.isolation.links.values()),
    )


def narrowed(case: Case) -> Case:
    """Cut off each last call that turns their input into their output: it is not to blame."""
    return next((narrowed(shorter) for shorter in _shorter(case)), case)


def _shorter(case: Case) -> Iterator[Case]:
    ours, theirs = _last(case.step), _last(case.their_step)
    plan = case.isolation.plan
    if not (ours and theirs and computable(ours.op)):
        return
    if not plan.theirs.wired:
        yield from _by_recorded_order(case, ours, theirs)
        return
    if len(ours.inputs) != len(theirs.inputs) and ours.op.kind != "rnn":
        return
    if ours.op.kind != theirs.op.kind and not (ours.op.weights and theirs.op.weights):
        return
    for key in ours.inputs:
        for partner in theirs.inputs:
            before, their_before = leading_to(case.step, key), leading_to(case.their_step, partner)
            origins = {
                case.isolation.links[k].partner
                for k in starts(before) or [key]
                if k in case.isolation.links
            }
            guessed = any(call.guessed for call in their_before)  # so its true inputs are unknown
            related = guessed or not origins.isdisjoint(starts(their_before) or [partner])
            if (
                related
                and (before or their_before)
                and plan.theirs.values[partner].data is not None
            ):
                yield from _ending_at(case, ours, (key, partner), (before, their_before))


def _by_recorded_order(case: Case, ours: Call, theirs: Call) -> Iterator[Case]:
    """A dump has no edges, but an unpaired value just before the layer may be its input."""
    other = case.isolation.plan.theirs
    end = other.position[theirs.name]
    for call in reversed(other.calls[max(end - _BEFORE, 0) : end]):
        if call.outputs[0] not in case.isolation.partners:
            parts = leading_to(case.step, ours.inputs[0]), (call,)
            yield from _ending_at(case, ours, (ours.inputs[0], call.outputs[0]), parts)


def _ending_at(
    case: Case, last: Call, ends: tuple[str, str], parts: tuple[Step, Step]
) -> Iterator[Case]:
    (key, partner), other = ends, case.isolation.plan.theirs
    ours = case.value(key)
    options = views(other.values[partner], replace(case.trace.values[key], shape=ours.shape))
    for view in options[:_VIEWS]:
        theirs = np.asarray(view(other.load(partner)), order="C")
        gap = measure(ours, theirs)
        if case.budget.allows(gap):
            return
        fed = replace(case, loaded={**case.loaded, key: theirs})
        rest = case.step[[call.name for call in case.step].index(last.name) :]
        result = fed.replay(rest)
        left = case.gap(result)
        if result is None or left.error > case.distance.error / 4:
            continue
        if case.budget.allows(left) or fed.budget_for(rest, result).allows(left):
            link = replace(case.link, key=key, partner=partner, view=view, gap=gap)
            yield replace(
                case, link=link, key=key, step=parts[0], observed=parts[0], their_step=parts[1],
                ours=ours, theirs=theirs,
            )  # fmt: skip


def _last(step: Step) -> Call | None:
    return next((call for call in reversed(step) if not call.op.only_moves), None)
