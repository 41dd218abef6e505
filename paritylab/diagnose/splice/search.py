"""Find the earliest values of theirs that, put into our side, make the span's end agree.

The search walks back from the end. It knows what a value should be (their value), and looks for
earlier values of theirs from which our own calls compute just that. Where there are none, our calls
and theirs do different things. Most tries so replay one call, and not the whole span.
"""

import heapq
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from paritylab.core.arrays import Array
from paritylab.diagnose.splice.matching import Matcher, Reading, Tolerance, difference
from paritylab.diagnose.splice.programs import Program, is_port, rearranges, unported
from paritylab.graph import Call
from paritylab.judge.case import Effort
from paritylab.replay.steps import Step

_NEAR, _FAR = 3, 40  # calls that compute, counted back from a value: the two rounds of its tries
_MOST_TRIES = 48  # in a round, of one splice and again of several
_MOST_PARTNERS = 10  # for each of our values, the nearest in their graph
_VIEWS = 3  # of each partner
# A try is the less likely the more its two values differ. These count as so much more error.
_STEP = 0.1  # each call further back
_OTHER_ROOTS, _OTHER_OP = 0.6, 0.3

Splices = Mapping[str, Reading]  # by our key


@dataclass(frozen=True)
class Cut:
    """Where the search ended."""

    ours: Program  # with ports
    theirs: Program
    splices: Splices  # the earliest; the end itself, if no value before it would do
    passed: Splices  # the later values that these repair
    agreeing: Sequence[tuple[str, str]]
    left: float | None  # of the error at the end; None if the end itself was spliced


class Search:
    def __init__(
        self, ours: Program, theirs: Program, end: Reading, tolerance: Tolerance, effort: Effort
    ) -> None:
        """`end` is their result. `effort` counts up to 0 from minus what may be spent."""
        self.theirs, self.end, self.tolerance, self.effort = theirs, end, tolerance, effort
        self.matcher = Matcher(ours, theirs, tolerance.within(end.error), effort)
        self.agreeing = [pair for pair in self.matcher.pairs if pair != (ours.end, theirs.end)]
        self.ours = ours.with_ports({key for key, _ in self.agreeing} - {ours.end})
        self._their_agreeing = {partner for _, partner in self.agreeing}
        # Values that agree go by the first of their partners.
        firsts = dict(reversed(self.agreeing))
        self._our_roots = _roots(self.ours, firsts)
        self._their_roots = _roots(theirs, {p: firsts[k] for k, p in reversed(self.agreeing)})
        self._order = {key: index for index, key in enumerate(self.ours.keys)}

    def run(self, error_at_end: Callable[[Array | None], float]) -> Cut:
        """`error_at_end` is infinite for a result that does not agree."""
        whole = Cut(self.ours, self.theirs, {self.ours.end: self.end}, {}, self.agreeing, None)
        if self.end.shape != self.ours.value(self.ours.end).shape:
            return whole
        return self._proven(whole, self._walk()[::-1], error_at_end) or whole

    def _proven(
        self,
        whole: Cut,
        stages: Sequence[tuple[Splices, Splices]],
        error_at_end: Callable[[Array | None], float],
    ) -> Cut | None:
        """The first stage that repairs the end itself, less any splice that is idle."""

        def error(splices: Splices) -> float:
            return error_at_end(self._replay(splices, self.ours.end))

        for splices, passed in [*stages[:2], *stages[2:][-1:]]:
            if (left := error(splices)) == float("inf"):
                continue
            for key in list(splices) if len(splices) > 1 else ():
                fewer = {each: reading for each, reading in splices.items() if each != key}
                if fewer and (without := error(fewer)) < float("inf"):
                    splices, left = fewer, without
            shuffled = [r.shuffled_as for r in splices.values() if r.shuffled_as]
            agreeing = [*self.agreeing, *shuffled]
            return replace(whole, splices=splices, passed=passed, agreeing=agreeing, left=left)
        return None

    def _walk(self) -> list[tuple[Splices, Splices]]:
        """After each step back: the splices, and the values that they have made needless."""
        cut, passed = {self.ours.end: self.end}, dict[str, Reading]()
        settled: set[str] = set()
        stages: list[tuple[Splices, Splices]] = []
        while (pending := cut.keys() - settled) and self.effort.spent < 0:
            key = max(pending, key=self._order.__getitem__)
            others = {each: reading for each, reading in cut.items() if each != key}
            if (earlier := self._earlier(key, cut[key], others)) is None:
                settled.add(key)
            else:
                cut, passed = others | dict(earlier), passed | {key: cut[key]}
                stages.append((cut, passed))
        return stages

    def _replay(self, splices: Splices, end: str) -> Array | None:
        values = {key: reading.onto(self.ours.value(key)) for key, reading in splices.items()}
        return self.ours.replay(values, end, self.effort)

    def _earlier(self, key: str, partner: Reading, others: Splices) -> Splices | None:
        """Splices before `key` from which it comes out as their value, beside the `others`."""
        call = self.ours.producer.get(key)
        if not call or is_port(call):
            return None
        wanted = partner.onto(self.ours.value(key))
        allowed = self.tolerance.within(difference(self.ours.value(key), wanted))
        tried: set[frozenset[tuple[str, int]]] = set()
        rounds = (self._tries(key, partner.key, others, depth) for depth in (_NEAR, _FAR))
        for splices in itertools.chain([dict[str, Reading]()] * bool(others), *rounds):
            if self.effort.spent >= 0:
                break
            if (name := frozenset((each, id(r)) for each, r in splices.items())) in tried:
                continue
            tried.add(name)
            if difference(self._replay({**others, **splices}, key), wanted) <= allowed:
                return splices
        return None

    def _tries(self, key: str, partner: str, others: Splices, depth: int) -> Iterator[Splices]:
        """One splice at a time, the likeliest first; then one for each input of a call at once."""
        calls = self.ours.behind([key], others)
        ours = _depths(calls, key, depth)
        theirs = _depths(self.theirs.behind([partner], self._their_agreeing), partner, depth)
        uses: dict[str, list[str]] = {}
        for each in (k for k in ours if k in self.ours.producer and k != key and k not in others):
            uses.setdefault(unported(each), []).append(each)
        ranked: list[tuple[float, Splices]] = []
        for source, keys in uses.items():
            for group in [[each] for each in keys] + [keys] * (len(keys) > 1):
                for score, reading in self._partners(source, ours[group[0]], theirs):
                    ranked.append((score, dict.fromkeys(group, reading)))
        ranked.sort(key=lambda entry: entry[0])
        yield from (splices for _, splices in ranked[:_MOST_TRIES])
        joins = [c for c in reversed(calls) if len(c.inputs) > 1 and set(c.outputs) & ours.keys()]
        together = (entry for call in joins[:_NEAR] for entry in self._together(call, ranked))
        yield from (s for _, s in heapq.nsmallest(_MOST_TRIES, together, key=lambda e: e[0]))

    def _partners(
        self, key: str, depth: int, theirs: Mapping[str, int]
    ) -> Iterator[tuple[float, Reading]]:
        """Their values that may stand where ours does, and how unlikely each is."""
        is_activation, found = key in self.ours.activations, 0
        # A ReLU turns their result into their result, which says nothing about its input.
        unlikeness = {
            partner: self._unlikeness(key, partner) + _STEP * min(abs(far - depth), _NEAR)
            for partner, far in theirs.items()
            if (far or not depth) and (partner in self.theirs.activations or not is_activation)
        }
        for partner in sorted(unlikeness, key=unlikeness.__getitem__):
            if found == _MOST_PARTNERS or self.effort.spent >= 0:
                return
            readings = self.matcher.readings(key, partner)
            differing = [r for r in readings if r.error > self.matcher.tolerance][:_VIEWS]
            found += bool(differing)
            for place, reading in enumerate(differing):
                far = min(depth, _NEAR) + place
                yield min(reading.error, 1.2) + unlikeness[partner] + _STEP * far, reading

    def _unlikeness(self, key: str, partner: str) -> float:
        """By the graph: partners come from the same agreeing values, and often by the same op."""
        ours, theirs = self._our_roots.get(key, set()), self._their_roots.get(partner, set())
        apart = len(ours ^ theirs) / (len(ours | theirs) or 1)
        ops = (side.maker(k).op for side, k in ((self.ours, key), (self.theirs, partner)))
        is_same_op = len({(op.kind, op.settings.get("function")) for op in ops}) == 1
        return _OTHER_ROOTS * apart + _OTHER_OP * (not is_same_op)

    def _together(
        self, call: Call, ranked: Sequence[tuple[float, Splices]]
    ) -> Iterator[tuple[float, Splices]]:
        """Tries that repair two of the call's inputs, or all of them."""
        behind = [{k for c in self.ours.behind([key]) for k in c.outputs} for key in call.inputs]
        options = [[e for e in ranked if keys.issuperset(e[1])][: 2 * _VIEWS] for keys in behind]
        options = [each for each in options if each]
        choices = [tuple(each[0] for each in options)]
        if len(options) <= 4:
            for two in itertools.combinations(options, 2):
                choices += itertools.product(*two)
        for choice in choices:
            splices = {key: reading for _, each in choice for key, reading in each.items()}
            if len(splices) > 1:
                yield sum(score for score, _ in choice) / len(choice), splices


def _depths(calls: Step, end: str, most: int) -> dict[str, int]:
    """How many calls that compute lie between each value and `end`, where `most` or fewer do."""
    depths = {end: 0}
    for call in reversed(calls):
        reached = [depths[key] for key in call.outputs if key in depths]
        if reached and (depth := min(reached) + (not rearranges(call))) <= most:
            depths.update({key: min(depth, depths.get(key, depth)) for key in call.inputs})
    return depths


def _roots(program: Program, agreeing: Mapping[str, str]) -> dict[str, set[str]]:
    """For each value, the last values that agree from which it was computed."""
    roots = {key: {name} for key, name in agreeing.items()}
    for call in program.calls:
        found = set[str]().union(*(roots.get(key, ()) for key in call.inputs))
        roots.update({key: found for key in call.outputs if key not in agreeing})
    return roots
