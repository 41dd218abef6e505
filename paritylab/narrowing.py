"""`--only`: judge some layers, and store no more than they need."""

from collections.abc import Sequence
from dataclasses import replace

from paritylab.errors import ParityError, suggest
from paritylab.isolate.links import Plan
from paritylab.judge.tolerances import Tolerance, labels


def narrowed(plan: Plan, patterns: Sequence[str]) -> Plan:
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
