"""Pair the remaining layers by where they sit among the pairs already made."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from functools import cache, reduce
from typing import Any

from paritylab.align.anchors import Pairs, compatible
from paritylab.align.names import is_automatic, normalised
from paritylab.align.nodes import ANY, Node

# A skip connection makes every earlier block a neighbour, so only the nearest few are kept.
_NEIGHBOURS = 8
_SEARCHED = 200
_CANDIDATES = 12


class Walk:
    """Extends `pairs` along the edges. The inputs and outputs must be paired already."""

    def __init__(self, ours: Sequence[Node], theirs: Sequence[Node], pairs: Pairs) -> None:
        self.ours, self.theirs, self.pairs = ours, theirs, pairs
        self.taken = {partner for partner, _ in pairs.values()}
        self.outlook = cache(self._outlook)
        self.downstream: dict[Node, int] = {}  # one bit for each of their nodes, by index
        for node in reversed(theirs):
            bits = (self.downstream[later] | 1 << later.index for later in node.after)
            self.downstream[node] = reduce(int.__or__, bits, 0)

    def pair(self, wanted: Callable[[Node], bool], fits: Callable[[Node, Node], bool]) -> None:
        below_a = _nearest(self.ours, self.pairs.__contains__)
        below_b = _nearest(self.theirs, self.taken.__contains__)
        roots = [node for node in self.theirs if not node.before]
        above: dict[Node, list[Node]] = {}
        for node in self.ours:
            near = {n for b in node.before for n in ([b] if b in self.pairs else above[b])}
            above[node] = heapq.nlargest(_NEIGHBOURS, near, key=lambda n: n.index)
            if node in self.pairs or not wanted(node):
                continue
            starts = [self.pairs[n][0] for n in above[node]]
            ends = {self.pairs[n][0] for n in below_a[node]}
            first = [n for start in starts for n in start.after] if starts else roots
            candidates = [
                (other, hops)
                for other, hops in self._unpaired_from(first, wanted)
                if compatible(node, other)
                and fits(node, other)
                and (not ends or not below_b[other] or not ends.isdisjoint(below_b[other]))
                and not self._crosses(other, starts, ends)
            ]
            if candidates:
                partner = self._best(node, candidates, set(starts), ends, below_b)
                self.pairs[node] = (partner, _how(node, partner))
                self.taken.add(partner)

    def _crosses(self, other: Node, starts: Iterable[Node], ends: Iterable[Node]) -> bool:
        """Whether a skip connection led to a node on the wrong side of a neighbouring pair."""
        orders = [*((other, start) for start in starts), *((end, other) for end in ends)]
        return any(self.downstream[first] >> second.index & 1 for first, second in orders)

    def _unpaired_from(
        self, first: Iterable[Node], wanted: Callable[[Node], bool]
    ) -> Iterator[tuple[Node, int]]:
        """Their nodes that can be reached without passing a pair, and how many layers away."""
        queue = [(0, node.index) for node in first]
        heapq.heapify(queue)
        seen: set[int] = set()
        found = 0
        while queue and len(seen) < _SEARCHED and found < _CANDIDATES:
            hops, index = heapq.heappop(queue)
            node = self.theirs[index]
            if index in seen or node in self.taken:
                continue
            seen.add(index)
            if counts := wanted(node):
                found += 1
                yield node, hops
            for later in node.after:
                heapq.heappush(queue, (hops + counts, later.index))

    def _best(
        self,
        node: Node,
        candidates: list[tuple[Node, int]],
        starts: set[Node],
        ends: set[Node],
        below: dict[Node, list[Node]],
    ) -> Node:
        # A skip connection makes a later block's layer look as near as this block's.
        behind = 0
        for other, _ in candidates if node.learned else ():
            if (other.size, other.weight_size) == (node.size, node.weight_size):
                behind |= self.downstream[other]

        def cost(candidate: tuple[Node, int]) -> tuple[Any, ...]:
            other, hops = candidate
            named = normalised(node.layer) == normalised(other.layer)
            return (
                hops > 0 and (node.size != other.size or node.weight_size != other.weight_size),
                hops,
                not (named and not is_automatic(node.layer)),
                behind >> other.index & 1,
                node.fingerprint != other.fingerprint,
                node.weight_size != other.weight_size,
                node.size != other.size,
                -len(starts.intersection(other.before)) if not node.learned else 0,
                len(ends.symmetric_difference(below[other])),
                node.calls[0].op.settings.get("function")
                != other.calls[0].op.settings.get("function"),
            )

        def tie_break(other: Node) -> tuple[Any, ...]:
            mine, yours = (n.layer.rpartition(".")[2].lower() for n in (node, other))
            likeness = 0 if is_automatic(mine) else SequenceMatcher(None, mine, yours).ratio()
            return (
                self.outlook(node, 3) != self.outlook(other, 3),
                _slot(node) != _slot(other),
                mine[:1] != yours[:1],  # q_proj and query
                -round(likeness, 1) if likeness > 0.5 else 0,
                other.index,
            )

        costs = [cost(candidate) for candidate in candidates]
        tied = [other for (other, _), each in zip(candidates, costs) if each == min(costs)]
        return tied[0] if len(tied) == 1 else min(tied, key=tie_break)

    def _outlook(self, node: Node, depth: int, steps: int = 12) -> frozenset[tuple[int, int]]:
        """The sizes of the next learned layers, which tell alike branches apart."""
        found: set[tuple[int, int]] = set()
        for later in node.after if depth and steps else ():
            if later.learned:
                found.add((depth, later.weight_size))
            found |= self.outlook(later, depth - later.learned, steps - 1)
        return frozenset(found)


def _slot(node: Node) -> int | None:
    """Which input of a concatenation, or which output, this node's branch becomes."""
    while len(node.after) == 1:
        later = node.after[0]
        if later.kind == "concat":
            return later.before.index(node)
        if later.kind == "output":
            return later.calls[0].name.count("#") and int(later.calls[0].name.rpartition("#")[2])
        if len(later.before) > 1:
            break
        node = later
    return None


def _nearest(nodes: Sequence[Node], is_paired: Callable[[Node], bool]) -> dict[Node, list[Node]]:
    """The first paired nodes downstream of each node."""
    found: dict[Node, list[Node]] = {}
    for node in reversed(nodes):
        near = {n for later in node.after for n in ([later] if is_paired(later) else found[later])}
        found[node] = heapq.nsmallest(_NEIGHBOURS, near, key=lambda n: n.index)
    return found


def _how(node: Node, partner: Node) -> str:
    if node.layer == partner.layer:
        return "name"
    return "normalised name" if normalised(node.layer) == normalised(partner.layer) else "position"


def same_weight_size(node: Node, other: Node) -> bool:
    return node.weight_size == other.weight_size


def learned_fit(node: Node, other: Node) -> bool:
    """Position is not enough: the weights or the outputs must also be of one size."""
    if ANY in (node.family, other.family):
        return node.weight_size == other.weight_size or node.size == other.size
    return (
        node.weight_size == other.weight_size or node.size == other.size or node.kind == other.kind
    )


def plain_fit(node: Node, other: Node) -> bool:
    if ANY in (node.family, other.family):
        # What is only a mark or a guess could be any step on the way, so its values must decide.
        is_module = all(n.calls[0].parent == n.layer or n.family != ANY for n in (node, other))
        return (
            is_module
            and not (node.inner or other.inner)
            and node.size == other.size
            and not {"add", "mul"} & {node.family, other.family}
        )
    return node.size == other.size or (
        node.family in ("pool", "resize") and node.kind == other.kind
    )
