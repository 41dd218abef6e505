"""Pair layers when weights say nothing. Alike branches are then told apart by what surrounds them."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import replace

from paritylab.align.nodes import ANY, Node
from paritylab.align.pairing import Alignment, align
from paritylab.graph import Trace

_MOST_BRANCHES = 6  # every order of them is tried


def align_by_structure(a: Trace, b: Trace, layer_map: Mapping[str, str]) -> Alignment:
    # The weights that B holds now are about to go, so they must not steer the pairing.
    b = replace(b, calls=tuple(replace(call, fingerprint=0) for call in b.calls))
    alignment = align(a, b, layer_map)
    corrections = dict(_corrections(alignment))
    return align(a, b, {**corrections, **layer_map}) if corrections else alignment


def _corrections(alignment: Alignment) -> Iterator[tuple[str, str]]:
    """Layers that branch from one place, where another pairing fits their surroundings better."""
    groups: dict[Hashable, list[tuple[Node, Node]]] = defaultdict(list)
    for node, (partner, how) in alignment.pairs.items():
        if node.learned and how == "position" and not (node.fused or partner.fused):
            groups[_stem(node)[-1], node.weight_size].append((node, partner))
    for pairs in groups.values():
        if 1 < len(pairs) <= _MOST_BRANCHES:
            around = {node: _surroundings(node) for pair in pairs for node in pair}
            ours, theirs = zip(*pairs)
            best = min(
                itertools.permutations(theirs),
                key=lambda order: sum(len(around[a] ^ around[b]) for a, b in zip(ours, order)),
            )
            if best != theirs:
                yield from ((a.layer, b.layer) for a, b in zip(ours, best))


def _stem(node: Node) -> list[Node]:
    """The nodes above this one, up to the nearest layer with weights, join or input."""
    found = [node]
    while len(found[-1].before) == 1 and not (len(found) > 1 and found[-1].learned):
        found.append(found[-1].before[0])
    return found


def _surroundings(node: Node) -> set[Hashable]:
    found: set[Hashable] = {("after", _what(each)) for each in _stem(node)[1:-1] if _what(each)}
    initial = node.layer.rpartition(".")[2][:1].lower()
    while len(node.after) == 1:
        previous, node = node, node.after[0]
        if node.learned:
            return found | {("feeds", node.weight_size)}
        if node.kind in ("attention", "matmul"):
            return found | {("is", _part_in_attention(previous, node))}
        if node.kind == "opaque" and len(node.before) == 3 and initial in ("q", "k", "v"):
            return found | {("is", "qkv".index(initial))}  # an attention that no hook sees
        if len(node.before) > 1:
            break
        if _what(node):
            found.add(("before", _what(node)))
    return found


def _what(node: Node) -> Hashable:
    described = node.family not in (None, ANY)
    return described and (node.family, node.calls[0].op.settings.get("function"))


def _part_in_attention(source: Node, join: Node) -> int:
    """0 for the queries, 1 for the keys and 2 for the values."""
    slot = join.before.index(source)
    weighs_values = join.kind == "matmul" and any(
        n.kind == "softmax" for n in _stem(join.before[0])
    )
    return 2 if weighs_values else slot
