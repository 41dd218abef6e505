"""Say which parts of a model the prompt was too short to exercise."""

from paritylab.inputs.arguments import keys_by_role
from paritylab.report.findings import Finding
from paritylab.sides.hosts import Run

NOT_REACHED = "not-reached"


def unreached(a: Run, b: Run) -> list[Finding]:
    """A note for each window or range of either side that acts only on a longer sequence."""
    ours, theirs = a.host.profile.ranges, b.host.profile.ranges
    keys = keys_by_role(a.feed, a.host.profile)
    tokens = [a.feed.arrays[keys[role]] for role in ("tokens", "decoder tokens") if role in keys]
    if not tokens:
        return []
    length = max(each.shape[-1] for each in tokens)
    notes = []
    for what in {**ours, **theirs}:
        sizes = ours.get(what), theirs.get(what)
        if length <= (needed := min(filter(None, sizes))):
            explanation = (
                f"The input's {length} tokens do not reach {what}, so that was not compared. "
                f"{_settings(*sizes)} A prompt of {needed + 1:,} tokens would reach it."
            )
            notes.append(Finding("", "", NOT_REACHED, True, *sizes, "", explanation))
    return notes


def _settings(a: int | None, b: int | None) -> str:
    if a == b:
        return f"Both sides set it to {a:,} positions."
    if a and b:
        return f"A sets it to {a:,} positions, but B to {b:,}."
    return f"{'A' if a else 'B'} sets it to {a or b:,} positions, and {'B' if a else 'A'} shows no such setting."
