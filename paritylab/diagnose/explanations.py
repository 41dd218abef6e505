"""Explain a step from the catalogue of causes: one cause, or one for each of its halves."""

import itertools
import math
from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, replace
from typing import Any

from paritylab.core.errors import listing
from paritylab.core.gaps import measure
from paritylab.diagnose.identify import identified
from paritylab.diagnose.naming import located, proven
from paritylab.diagnose.overflow import overflow
from paritylab.diagnose.pattern import describe_pattern
from paritylab.diagnose.search import Proof, prove, prove_one, prove_single
from paritylab.isolate.links import oriented
from paritylab.judge.case import Case
from paritylab.judge.precision.halves import in_their_half
from paritylab.judge.precision.recognise import beside_noise
from paritylab.judge.reframe import halves, mirrored, narrowed
from paritylab.ops.kinds import LEARNED, LINEAR
from paritylab.replay.steps import is_random
from paritylab.report.findings import Finding

Familiar = Container[tuple[Any, ...]]
_MOST_CUTS = 3
_OF_ORDER = ("flatten-order", "rnn-form")


@dataclass(frozen=True)
class Explanation:
    case: Case  # as seen from our side
    finding: Finding
    proof: Proof | None = None

    @classmethod
    def of(cls, proof: Proof, case: Case) -> "Explanation":
        return cls(case, proven(proof), proof)

    @property
    def is_plain(self) -> bool:
        """Whether it is proven, and with values that a person would have written."""
        guesses = self.proof.guesses if self.proof else ()
        return self.finding.confirmed and not any(guess.loose for guess in guesses)


def from_catalogue(whole: Case, familiar: Familiar) -> list[Explanation]:
    """In our order. There are several if the layers of a step each have their own fault."""
    case = narrowed(whole)
    explanation = _as_one(case, familiar)
    if explanation.is_plain and not explanation.finding.further:
        return [explanation]
    for front, back in itertools.islice(halves(case), _MOST_CUTS):
        parts = [*from_catalogue(front, familiar), _as_one(back, familiar)]
        causes = Counter(cause for p in parts for cause in (p.finding.cause, *p.finding.also))
        if any(causes[cause] > 1 for cause in _OF_ORDER):
            continue  # the layer suits its own side's order, so the cut made both
        proven_parts = sum(part.is_plain for part in parts)
        if proven_parts == len(parts) or (proven_parts and not explanation.finding.confirmed):
            return parts
    return [explanation]


def single_cause(case: Case, familiar: Familiar) -> Explanation | None:
    """One plain mistake that is not a matter of other weights."""
    views = _views(case)
    proof = prove_single(views, familiar)
    return Explanation.of(proof, views[0]) if proof else None


def _views(case: Case) -> list[Case]:
    views = [identified(view) for view in (case, mirrored(case)) if view]
    return (
        [replace(a, their_step=b.step) for a, b in zip(views, views[::-1])] if views[1:] else views
    )


def _as_one(case: Case, familiar: Familiar) -> Explanation:
    broken = overflow(case, mirrored(case))
    if broken and broken.confirmed:
        return Explanation(case, broken)
    views = _views(case)
    if (sharp := in_their_half(views[0])) and (proof := prove_one(sharp, familiar)):
        return Explanation.of(proof, sharp)
    proof = prove(views, familiar)
    if not proof and (noisy := beside_noise(views[0])) is not views[0]:
        views = [noisy]
        proof = prove(views, familiar)
    if proof and not _is_described(proof.case):
        proof = None
    if not proof or (broken and any(guess.loose for guess in proof.guesses)):
        return Explanation(case, broken or unknown(case))
    return Explanation.of(proof, views[0])


def _is_described(case: Case) -> bool:
    """Whether the step, as described, gives what it gave. If not, no change to it proves anything."""
    result = case.replay(case.step)
    if result is None or not math.isfinite(case.distance.error):
        return True
    gap = measure(result, case.ours)
    return case.budget.allows(gap) or gap.error < case.distance.error / 2


def unknown(case: Case) -> Finding:
    plan, text = case.isolation.plan, describe_pattern(case)
    for side, step in zip("AB", oriented(plan, case.step, case.their_step)):
        if is_random(step):
            text += f" {side}'s dropout is active here: put it in inference mode first."
    found = located(case, "unknown")
    if block := _block_of(case):
        layers = dict.fromkeys(call.layer for call in case.step if call.op.kind in LEARNED)
        text += (
            f" It lies somewhere among {listing(layers)}. Record those on both sides to narrow it."
        )
        found = replace(found, layer=block) if plan.ours_is_a else replace(found, layer_b=block)
    return replace(found, explanation=text.strip())


def _block_of(case: Case) -> str | None:
    """The module around a step of several heavy layers, none of which can be singled out."""
    heavy = [call for call in case.step if call.op.kind in LINEAR]
    if len({call.layer for call in heavy}) < 2:
        return None
    first, last = (case.trace.ancestry(call) for call in (heavy[0], heavy[-1]))
    return next((name for name in first if name in last), None)
