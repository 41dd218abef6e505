"""Faults that are no larger than a coarse type's rounding.

These pairs passed, so they become faults only where a cause is proven.
"""

import math
from collections.abc import Container, Iterator, Mapping
from dataclasses import replace

from paritylab.diagnose.attention.explaining import explain_attention
from paritylab.diagnose.causes.activations import function_of
from paritylab.diagnose.explanations import Explanation, Familiar
from paritylab.diagnose.naming import located
from paritylab.diagnose.pooled_activations import shrunk_by_pool
from paritylab.diagnose.search import prove, prove_one
from paritylab.isolate.links import Isolation, Link
from paritylab.judge.case import Case
from paritylab.judge.precision import Precision, hidden_by_rounding
from paritylab.replay.steps import working
from paritylab.sides.hosts import Host

_MOST_LEFT = 0.25  # of an error, by an imitation that is beyond doubt


def smaller_than_rounding(
    isolation: Isolation, coarse: Container[str], familiar: Familiar
) -> Iterator[Explanation]:
    for case in hidden_by_rounding(isolation):
        # Values that agree only this coarsely may have taken the place of the true pair.
        displaced = case.link.how == "values" and case.key in isolation.plan.targets
        if displaced or case.key in coarse or _is_the_same_activation(case):
            continue
        proof = prove_one(case, familiar)
        if proof and not _is_a_cast(*proof.guesses[0].values, case.link.unit):
            yield Explanation.of(proof, case)


def shrunk_by_pools(isolation: Isolation) -> Iterator[Explanation]:
    links = list(isolation.links.values())
    yield from filter(None, (shrunk_by_pool(isolation, link) for link in links))


def _is_the_same_activation(case: Case) -> bool:
    """Then only its kernel differs, and a coarse one can look like another function."""
    ours, theirs = ([call.op for call in working(step)] for step in (case.step, case.their_step))
    kinds = {op.kind for op in (*ours, *theirs)}
    is_lone = len(ours) == len(theirs) == 1 and kinds <= {"activation", "softmax"}
    return is_lone and function_of(ours[0]) == function_of(theirs[0])


def _is_a_cast(ours: object, theirs: object, unit: float) -> bool:
    """A setting such as a slope is itself rounded to the type that the layer computes in."""
    if isinstance(ours, float) and isinstance(theirs, float):
        return math.isclose(ours, theirs, rel_tol=unit)
    return False


def mistaken_for_noise(
    host: Host, isolation: Isolation, coarse: Mapping[str, Precision], unjudged: Mapping[str, Link]
) -> Iterator[Explanation]:
    """Products inside an attention or an RNN are not imitated, so a mistake can pass for noise."""
    links = {
        key: unjudged[key]
        for key, precision in coarse.items()
        if precision.error > _MOST_LEFT * unjudged[key].gap.error
    }
    isolation = replace(isolation, links={**isolation.links, **links})
    cases = {key: Case.of(isolation, link) for key, link in links.items()}
    found = {key: located(case, "unknown") for key, case in cases.items()}
    causes = explain_attention(host, isolation, found).causes
    for key, case in cases.items():
        if key in causes and causes[key].confirmed:
            yield Explanation(case, causes[key])
        elif proof := prove([replace(case, guessing=False)]):
            yield Explanation.of(proof, case)
