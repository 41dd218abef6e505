"""Pair two traces' layers: by the user's map, then weights and names, then position."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass

from paritylab.align.anchors import Pairs, by_cast_weights, by_name, by_weights, without_crossings
from paritylab.align.names import normalised, unique_matches
from paritylab.align.nodes import ANY, Node, build_nodes
from paritylab.align.walk import Walk, learned_fit, plain_fit, same_weight_size
from paritylab.budgets.budget import HALF
from paritylab.core.arrays import roundoff
from paritylab.graph import Trace


@dataclass(frozen=True)
class Alignment:
    ours: Sequence[Node]
    theirs: Sequence[Node]
    pairs: Pairs


def align(ours: Trace, theirs: Trace, layer_map: Mapping[str, str] | None = None) -> Alignment:
    """`layer_map` holds exact names, from ours to theirs."""
    left, right = build_nodes(ours, theirs), build_nodes(theirs, ours)
    given = _ends(left, right) | _mapped(left, right, layer_map or {})
    if not (ours.wired and theirs.wired):
        return Alignment(left, right, given)

    def attempt(*sources: Callable[[Sequence[Node], Sequence[Node]], Pairs]) -> Pairs:
        pairs = dict(given)
        for source in sources:
            taken = {partner for partner, _ in pairs.values()}
            found = source(
                [n for n in left if n not in pairs], [n for n in right if n not in taken]
            )
            pairs = without_crossings(pairs | found, left, right) | pairs
        walk = Walk(left, right, pairs)
        # Norms and opaque layers wait: one that the other side lacks would take another's partner.
        walk.pair(
            lambda node: node.learned and node.kind not in ("norm", "opaque"), same_weight_size
        )
        walk.pair(lambda node: node.learned and node.kind != "opaque", same_weight_size)
        walk.pair(lambda node: node.learned, same_weight_size)
        walk.pair(lambda node: node.learned, learned_fit)
        walk.pair(lambda node: node.kind == "softmax", plain_fit)
        walk.pair(lambda node: node.family not in (None, ANY) and not node.learned, plain_fit)
        walk.pair(lambda node: bool(node.family) and not node.learned, plain_fit)
        return pairs

    def learned_count(pairs: Pairs) -> int:
        return sum(a.learned and a.weight_size == b.weight_size for a, (b, _) in pairs.items())

    halves = any(roundoff(v.dtype) >= HALF for t in (ours, theirs) for v in t.values.values())
    cast = [by_cast_weights] * halves
    pairs = attempt(by_weights, by_name, *cast)
    if learned_count(pairs) < min(sum(n.learned for n in nodes) for nodes in (left, right)):
        # Names can mislead, as when one side counts its blocks from 0 and the other from 1.
        pairs = max(pairs, attempt(by_weights, *cast), key=learned_count)
    return Alignment(left, right, pairs)


def _mapped(ours: Sequence[Node], theirs: Sequence[Node], layer_map: Mapping[str, str]) -> Pairs:
    left, right = (
        {node.layer: node for node in sorted(nodes, key=lambda node: node.learned)}
        for nodes in (ours, theirs)
    )
    named = ((left.get(a), right.get(b)) for a, b in layer_map.items())
    return {a: (b, "map") for a, b in named if a and b and a.learned and b.learned}


def _ends(ours: Sequence[Node], theirs: Sequence[Node]) -> Pairs:
    pairs: Pairs = {}
    for kind in ("input", "output"):
        left, right = ([node for node in nodes if node.kind == kind] for nodes in (ours, theirs))
        pairs |= {a: (b, kind) for a, b in _paired_ends(left, right)}
    return pairs


def _paired_ends(left: list[Node], right: list[Node]) -> list[tuple[Node, Node]]:
    """Inputs or outputs: by name, by the layer that made them, by a unique size, then in order."""
    found = list(unique_matches(left, right, _name))

    def unpaired(nodes: list[Node]) -> list[Node]:
        return [node for node in nodes if all(node not in pair for pair in found)]

    if len(left) != len(right):  # a number or an object must not take a tensor's partner
        left, right = (
            [node for node in nodes if not node.calls[0].op.settings.get("converted")] or nodes
            for nodes in (left, right)
        )
    left, right = unpaired(left), unpaired(right)
    names = [_name(node) for node in (*left, *right)]
    if all(names):  # then their order means nothing
        found += unique_matches(left, right, _last_weights)
    if len(left) != len(right) or any(names) or any(node.kind == "input" for node in left):
        found += unique_matches(unpaired(left), unpaired(right), lambda node: node.size)
    left, right = unpaired(left), unpaired(right)
    return found + [
        (a, b) for a, b in zip(left, right) if len(left) == len(right) or a.size == b.size
    ]


def _name(end: Node) -> str:
    given = str(end.calls[0].op.settings.get("name", ""))
    return "" if given.replace(".", "").isdigit() else normalised(given)


def _last_weights(end: Node) -> Hashable:
    """Those of the last learned layer on the way to an output, with the output's size."""
    node = end
    while node.before and not node.learned:
        node = max(node.before, key=lambda each: each.index)
    return node.fingerprint and (node.fingerprint, end.size)


@dataclass(frozen=True)
class Target:
    key: str  # their value
    how: str
    tentative: bool = False  # only position suggests it, so it may be no true pair
