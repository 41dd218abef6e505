"""What diagnosis has found so far."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, takewhile
from typing import Any

from paritylab.diagnose.accounts import Account
from paritylab.diagnose.effect import Imitation, imitations
from paritylab.diagnose.picture import picture
from paritylab.diagnose.precision.recognise import Precision
from paritylab.diagnose.search import signature
from paritylab.findings import Finding
from paritylab.isolate.links import Isolation, Link


@dataclass
class Outcome:
    isolation: Isolation  # with the links that were cleared now passing
    faults: dict[str, Finding] = field(default_factory=dict)  # by our key; see `faults_at`
    notes: list[Finding] = field(default_factory=list)
    undone: set[str] = field(default_factory=set)
    coarse: dict[str, Precision] = field(default_factory=dict)  # what only precision explains
    familiar: set[tuple[Any, ...]] = field(default_factory=set)  # the mistakes proven so far
    _imitations: dict[str, dict[str, Imitation | None]] = field(default_factory=dict)

    def file(self, link: Link, accounts: Sequence[Account], is_part: bool = False) -> None:
        """Keep all that is wrong in a pair's step as one fault, until `split_by_layer`."""
        ways = self._imitations[link.key] = {}
        parts: list[Finding] = []
        for account in accounts:
            found, proof = account.finding, account.proof
            if proof:
                self.familiar.update(signature(proof.case, guess) for guess in proof.guesses)
            for layer, way in imitations(account, link.key, is_part or len(accounts) > 1).items():
                ways.setdefault(layer, way)
            error = link.gap.error if len(accounts) == 1 else found.error
            parts += [
                replace(found, error=error, further=(), picture=picture(account.case)),
                *found.further,
            ]
        self.faults[link.key] = replace(parts[0], further=tuple(parts[1:]))

    def split_by_layer(self) -> dict[str, Imitation]:
        """Make each layer of a step a fault of its own, and say how to imitate each fault."""
        found = {}
        for key, fault in list(self.faults.items()):
            layers: dict[str, list[Finding]] = {}
            for part in (fault, *fault.further):
                layers.setdefault(part.layer, []).append(part)
            ways = self._imitations[key]
            for name, (first, *rest) in zip(_names(key), layers.values()):
                self.faults[name] = replace(first, further=tuple(rest))
                if way := ways.get(first.layer, next(iter(ways.values()))):
                    found[name] = way
        return found

    def faults_at(self, key: str) -> list[Finding]:
        """Those of the step that ends at a pair."""
        return [self.faults[name] for name in takewhile(self.faults.__contains__, _names(key))]


def _names(key: str) -> Iterator[str]:
    yield key
    yield from (f"{key} {number}" for number in count(2))
