"""What the stages have found about each pair, and the status that follows from it.

The stages only return what they find. These methods are all that can change a pair's standing.
"""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import replace
from itertools import count, takewhile
from typing import Any

from paritylab.budgets.budget import Budget
from paritylab.diagnose.choosing import found_by_splice
from paritylab.diagnose.effect import Imitation, imitations
from paritylab.diagnose.explanations import Explanation
from paritylab.diagnose.picture import picture
from paritylab.diagnose.search import signature
from paritylab.diagnose.undoing import Cancellation
from paritylab.isolate.links import Isolation, Link
from paritylab.judge.precision.recognise import Precision
from paritylab.report.findings import Finding
from paritylab.report.model import Status


class Outcome:
    def __init__(self, isolation: Isolation) -> None:
        self._links = dict(isolation.links)
        self._faults: dict[str, Finding] = {}
        self._undone: set[str] = set()
        self._imitations: dict[str, dict[str, Imitation | None]] = {}
        self.isolation = replace(isolation, links=self._links)  # with each pair's final budget
        self.notes: list[Finding] = []
        self.coarse: dict[str, Precision] = {}  # what only another precision explains
        self.familiar: set[tuple[Any, ...]] = set()  # the mistakes proven so far

    @property
    def faults(self) -> Mapping[str, Finding]:
        """By our key. See `faults_at` for a step that holds several."""
        return self._faults

    @property
    def undone(self) -> Set[str]:
        return self._undone

    def statuses(self) -> dict[str, Status]:
        """Each pair's status, by our key."""
        statuses: dict[str, Status] = {}
        downstream: set[str] = set()
        trace, links = self.isolation.plan.ours, self._links
        for call in trace.calls:
            if downstream.intersection(call.inputs) or (downstream and not trace.wired):
                downstream.update(call.outputs)
            for key in filter(links.__contains__, call.outputs):
                if key in self._faults:
                    statuses[key] = "fault"
                    downstream.add(key)
                elif key in self._undone:
                    statuses[key] = "undone"
                elif _says_nothing(links[key]) or (key in downstream and not links[key].isolated):
                    statuses[key] = "unjudged"
                else:
                    statuses[key] = "inherited" if key in downstream else "ok"
        return statuses

    def set_budget(self, key: str, budget: Budget, passed: bool) -> None:
        """Give a pair the budget that a closer look at its rounding has found."""
        self._links[key] = replace(self._links[key], budget=budget, passed=passed)
        if passed:
            self._faults.pop(key, None)

    def name_faults(self, findings: Mapping[str, Finding]) -> None:
        """Add faults, or better descriptions of those already found."""
        self._faults.update(findings)

    def cancel(self, cancellation: Cancellation) -> None:
        for key in cancellation.keys:
            self._faults.pop(key, None)
        self._undone.update(cancellation.keys)
        self._faults.update(cancellation.remaining)
        self.notes.extend(filter(None, [cancellation.note]))
        if beside := cancellation.beside:
            del self._faults[beside.case.key]
            self.blame(self._links[beside.case.key], [beside], is_part=True)

    def distrust(self) -> None:
        """A side does not repeat itself, so no difference can be blamed on the port."""
        self._faults.clear()

    def blame(self, link: Link, explanations: Sequence[Explanation], is_part: bool = False) -> None:
        """Keep all that is wrong in a pair's step as one fault, until `split_by_layer`."""
        ways = self._imitations[link.key] = {}
        parts: list[Finding] = []
        for explanation in explanations:
            found, proof = explanation.finding, explanation.proof
            if proof:
                self.familiar.update(signature(proof.case, guess) for guess in proof.guesses)
            else:
                self.familiar.add(found_by_splice(found))
            for layer, way in imitations(
                explanation, link.key, is_part or len(explanations) > 1
            ).items():
                ways.setdefault(layer, way)
            error = link.gap.error if len(explanations) == 1 else found.error
            parts += [
                replace(found, error=error, further=(), picture=picture(explanation.case)),
                *found.further,
            ]
        self._faults[link.key] = replace(parts[0], further=tuple(parts[1:]))
        self._links[link.key] = replace(self._links[link.key], passed=False)
        self.coarse.pop(link.key, None)

    def split_by_layer(self) -> dict[str, Imitation]:
        """Make each layer of a step a fault of its own, and say how to imitate each fault."""
        found = {}
        for key, fault in list(self.faults.items()):
            layers: dict[str, list[Finding]] = {}
            for part in (fault, *fault.further):
                layers.setdefault(part.layer, []).append(part)
            ways = self._imitations[key]
            for name, (first, *rest) in zip(_names(key), layers.values()):
                self._faults[name] = replace(first, further=tuple(rest))
                if way := ways.get(first.layer, next(iter(ways.values()))):
                    found[name] = way
        return found

    def faults_at(self, key: str) -> list[Finding]:
        """Those of the step that ends at a pair."""
        return [self.faults[name] for name in takewhile(self.faults.__contains__, _names(key))]


def _says_nothing(link: Link) -> bool:
    """It differs and nothing was blamed, rounding could hide a fault, or both sides are all NaN."""
    return not link.passed or link.budget.doubtful or (link.gap.nan and not link.gap.peak)


def _names(key: str) -> Iterator[str]:
    yield key
    yield from (f"{key} {number}" for number in count(2))
