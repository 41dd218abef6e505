"""Say what a comparison did not see, or let pass, so that a match skips nothing in silence."""

from collections.abc import Iterator

from paritylab.budgets.budget import HALF
from paritylab.core.arrays import roundoff
from paritylab.core.errors import listing
from paritylab.isolate.links import Isolation, Link, oriented
from paritylab.isolate.main_calls import main_calls
from paritylab.judge.exact import ExactSpan
from paritylab.report.findings import Finding

_LARGE = 1e-4  # of a float32 difference that is only rounding
_SHRUNK, _GROWN = (1.0, 0.003), (10.0, 100.0)  # probes: to bring scores close, and past a threshold


def unseen_notes(isolation: Isolation) -> Iterator[Finding]:
    """`isolation` has each pair's final budget."""
    plan, links = isolation.plan, list(isolation.links.values())

    def note(link: Link, cause: str, text: str) -> Finding:
        a, b = main_calls(isolation, link)
        return Finding(a.layer, b.layer, cause, True, explanation=text, source=b.source)

    if masked := [link for link in links if link.masked]:
        count = sum(int(mask.sum()) for mask in plan.masks)
        text = f"The sides differ at the {count} padded positions, so those were left out."
        yield note(masked[0], "padding-mask", text)
    for link in _outputs(isolation):
        ours, theirs = plan.ours.values[link.key], plan.theirs.values[link.partner]
        turned = link.view.turn != tuple(sorted(link.view.turn))
        usual = plan.ours.framework != plan.theirs.framework and (ours.layout or theirs.layout)
        if link.passed and (turned or ours.shape != theirs.shape) and not usual:
            a, b = oriented(plan, list(ours.shape), list(theirs.shape))
            text = f"The output has the same values in another shape or order of axes: {a} in A, {b} in B."
            yield note(link, "output-layout", text)
    yield from _uncompared_outputs(isolation)
    lossy = [link for link in links if link.passed and link.budget.exact and link.unit < HALF]
    if (
        worst := max(lossy, key=lambda link: link.gap.error, default=None)
    ) and worst.gap.error > _LARGE:
        text = f"The two formulas agree in float64. As they run, rounding leaves them {worst.gap.error:.0e} apart."
        yield note(worst, "precision", text)


def _uncompared_outputs(isolation: Isolation) -> Iterator[Finding]:
    """Those that hold no numbers, or that only one side returns. A missing one of A's is worse."""
    plan = isolation.plan
    sides = oriented(plan, (plan.ours, set(isolation.links)), (plan.theirs, isolation.partners))
    for role, (trace, paired) in zip("AB", sides if plan.only is None else ()):
        # A cache holds values that were compared where they were made.
        names = [name or kind for name, kind in trace.unread.items() if not kind.endswith("Cache")]
        names += [
            str(call.op.settings["name"]) or trace.producer[call.inputs[0]].layer
            for call in trace.of_kind("output")
            if paired.isdisjoint((*call.outputs, *call.inputs))
            and (role == "B" or call.op.settings.get("optional"))
            and plan.ours.wired
            and plan.theirs.wired
        ]
        if names:
            text = f"These outputs of {role} were not compared: {listing(names)}."
            yield Finding("", "", "not-seen", True, explanation=text)


def erased_differences(isolation: Isolation) -> Iterator[str]:
    """A reason for each output that agrees only because this input hides a difference before it.

    Labels and empty selections keep almost nothing of the values that they came from.
    """
    trace = isolation.plan.ours
    for link in _outputs(isolation):
        value = trace.values[link.key]
        if not link.passed or link.rule or (value.size and roundoff(value.dtype)):
            continue
        span = ExactSpan.of(isolation, link)
        gaps = span.on_other_inputs(_SHRUNK if value.size else _GROWN) if span else ()
        if span and not all(map(span.budget.times(10).allows, gaps)):
            layer = main_calls(isolation, link)[0].layer
            yield (
                f"The sides agree at '{layer}' on this input, but their code for it differs on "
                "other values. Try another input."
            )


def _outputs(isolation: Isolation) -> Iterator[Link]:
    keys = (call.outputs[0] for call in isolation.plan.ours.of_kind("output"))
    return (isolation.links[key] for key in keys if key in isolation.links)
