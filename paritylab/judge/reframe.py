"""Other views of one case: from their side, and cut in two where its last layer begins."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from paritylab.align.nodes import unpadded
from paritylab.align.views import nearest_view, views
from paritylab.core.gaps import measure
from paritylab.graph import weight_size
from paritylab.isolate.links import Isolation
from paritylab.judge.case import Case
from paritylab.ops.kinds import LEARNED
from paritylab.replay.steps import Step, leading_to, starts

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
    for front, back in halves(case):
        left = back.distance
        if left.error <= case.distance.error / 4 and (
            case.budget.allows(left) or back.budget_for(back.step, back.ours).allows(left)
        ):
            return narrowed(front)
    return case


def halves(case: Case) -> Iterator[tuple[Case, Case]]:
    """What leads to our last layer, and that layer on their input, wherever the inputs differ."""
    ours, theirs = _last_layer(case.step), _last_layer(case.their_step)
    if not (ours and theirs and starts(ours)):
        return
    wired = case.isolation.plan.theirs.wired
    for key, partner in _inputs(case, ours, theirs) if wired else _dumped(case, ours, theirs):
        yield from _cut(case, key, partner)


def _inputs(case: Case, ours: Step, theirs: Step) -> Iterator[tuple[str, str]]:
    """Inputs of two last layers that may be the same value."""
    kind, sizes = ours[-1].op.kind, [max(map(weight_size, calls)) for calls in (ours, theirs)]
    if len(starts(ours)) != len(starts(theirs)) and kind != "rnn":
        return
    if kind != theirs[-1].op.kind and not 0 < sizes[0] == sizes[1]:
        return
    links, values = case.isolation.links, case.isolation.plan.theirs.values
    partners = starts(theirs)
    if kind == theirs[-1].op.kind == "conv":
        # Our convolution may hold the padding that they do in hidden code.
        bare = unpadded(case.isolation.plan.theirs, theirs[-1])
        partners = list(dict.fromkeys([*partners, bare]))
    for key, partner in itertools.product(starts(ours), partners):
        before, their_before = leading_to(case.step, key), leading_to(case.their_step, partner)
        origins = {links[k].partner for k in starts(before) or [key] if k in links}
        guessed = any(call.guessed for call in their_before)  # so its true inputs are unknown
        related = guessed or not origins.isdisjoint(starts(their_before) or [partner])
        if related and (before or their_before) and values[partner].data is not None:
            yield key, partner
            # The layer may suit an order that only its own side gives to the input.
            unmoved = _unmoved(before, key), _unmoved(their_before, partner)
            differ = leading_to(before, unmoved[0]) or leading_to(their_before, unmoved[1])
            if unmoved != (key, partner) and differ and values[unmoved[1]].data is not None:
                yield unmoved


def _unmoved(step: Step, key: str) -> str:
    """The value that the step's last calls only rearrange into `key`."""
    for call in reversed(step):
        if key in call.outputs and call.op.only_moves and len(call.inputs) == 1:
            key = call.inputs[0]
    return key


def _dumped(case: Case, ours: Step, theirs: Step) -> Iterator[tuple[str, str]]:
    """A dump has no edges, but an unpaired value just before the layer may be its input."""
    other = case.isolation.plan.theirs
    end = other.position[theirs[-1].name]
    for call in reversed(other.calls[max(end - _BEFORE, 0) : end]):
        if call.outputs[0] not in case.isolation.partners:
            yield starts(ours)[0], call.outputs[0]


def _cut(case: Case, key: str, partner: str) -> Iterator[tuple[Case, Case]]:
    other, ours = case.isolation.plan.theirs, case.value(key)
    before = leading_to(case.step, key)
    their_before = (
        leading_to(case.their_step, partner) if other.wired else (other.producer[partner],)
    )
    rest = leading_to(case.step, case.key, known=key)
    their_rest = leading_to(case.their_step, case.link.partner, known=partner)
    options = views(other.values[partner], replace(case.trace.values[key], shape=ours.shape))
    for view in options[:_VIEWS]:
        theirs = np.asarray(view(other.load(partner)), order="C")
        gap = measure(ours, theirs)
        if case.budget.allows(gap):
            return
        if (back := case.over(rest, their_rest, {key: theirs})) is not None:
            link = replace(case.link, key=key, partner=partner, view=view, gap=gap)
            front = replace(
                case, link=link, key=key, step=before, observed=before, their_step=their_before,
                ours=ours, theirs=theirs,
            )  # fmt: skip
            yield front, back


def _last_layer(step: Step) -> Step:
    """The last call that computes; with its whole module, if that spells out one light op."""
    last = next((call for call in reversed(step) if not call.op.only_moves), None)
    calls = tuple(call for call in step if last and call.layer == last.layer)
    is_light = not any(call.op.kind in LEARNED for call in calls)
    return calls if is_light and len(starts(calls)) == 1 else (last,) if last else ()
