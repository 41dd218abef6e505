"""Say once for the whole run in which arithmetic each side computed."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from paritylab.budgets.budget import HALF
from paritylab.core.arrays import is_float, roundoff
from paritylab.graph import Trace
from paritylab.isolate.links import Isolation
from paritylab.judge.precision.recognise import Precision

_NOUNS = {
    "attention": "attention layers",
    "conv": "convolutions",
    "conv_transpose": "transposed convolutions",
    "dense": "dense layers",
    "embedding": "embeddings",
    "matmul": "matrix products",
    "norm": "norms",
    "rnn": "recurrent layers",
}


def summary(
    found: Mapping[str, Precision], isolation: Isolation
) -> list[tuple[str, Precision, str]]:
    """For each pair of arithmetics: our key at which it first shows, the pair, and a sentence."""
    plan = isolation.plan
    groups: dict[tuple[str, str], dict[str, Precision]] = defaultdict(dict)
    for key, precision in {**_stated(isolation), **found}.items():
        groups[precision.ours, precision.theirs][key] = precision
    notes = []
    for names, members in groups.items():
        a, b = names if plan.ours_is_a else names[::-1]
        first = next(iter(members))
        worst = max(each.error for each in members.values())
        what = _counted([*members.values()], plan.ours)
        text = f"A computes {what} {_using(a)} and B {_using(b)}, which explains their differences."
        notes.append((first, replace(members[first], error=worst), text))
    return notes


def _stated(isolation: Isolation) -> dict[str, Precision]:
    """The pairs that agree only as well as one side's narrow type allows."""
    plan, found = isolation.plan, {}
    for key, link in isolation.links.items():
        types = plan.ours.values[key].dtype, plan.theirs.values[link.partner].dtype
        narrow = all(map(is_float, types)) and max(map(roundoff, types)) >= HALF
        computed = plan.ours.producer[key].op.kind != "input"
        if narrow and computed and types[0] != types[1] and link.passed and link.gap.worst:
            found[key] = Precision(*types, link.gap.error)
    return found


def _counted(members: Sequence[Precision], trace: Trace) -> str:
    kinds = Counter({call.name: call.op.kind for each in members for call in each.calls}.values())
    counts = [
        f"{count} of {len(trace.of_kind(kind))} {_NOUNS[kind]}"
        for kind, count in kinds.items()
        if kind in _NOUNS
    ]
    return ", ".join(counts) or f"{len(members)} of the compared layers"


def _using(name: str) -> str:
    return f"with {name}" if name.endswith(("weights", "table")) else f"in {name}"
