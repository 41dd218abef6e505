"""Pairs that need no graph walk: equal weights and equal names, unless the graph contradicts them."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from paritylab.align.names import is_automatic, normalised, unique_matches
from paritylab.align.nodes import ANY, Node

Pairs = dict[Node, tuple[Node, str]]  # our node, to theirs and how the pair was found


_CAST = 2.0**-7  # twice the roundoff of bfloat16


def compatible(ours: Node, theirs: Node) -> bool:
    if ours.family is None or theirs.family is None:
        return False
    if (ours.fused or theirs.fused) and ours.weight_size != theirs.weight_size:
        return False
    ends = {"input", "output"} & {ours.family, theirs.family}
    return ours.family == theirs.family or (ANY in (ours.family, theirs.family) and not ends)


def by_weights(ours: Sequence[Node], theirs: Sequence[Node]) -> Pairs:
    uses = Counter(node.fingerprint for node in (*ours, *theirs) if node.learned)

    def key(node: Node) -> Hashable:
        repeat = node.layer.partition("#")[2] if uses[node.fingerprint] > 2 else ""  # it is shared
        return node.learned and node.fingerprint and (node.fingerprint, repeat)

    pairs = {a: b for a, b in unique_matches(ours, theirs, key) if compatible(a, b)}
    # Two layers that swapped weights keep their names, and their weights are the fault.
    names = {normalised(a.layer): normalised(b.layer) for a, b in pairs.items()}
    swapped = {a for a, b in names.items() if a != b and names.get(b) == a}
    return {
        a: (b, "name" if a.layer == b.layer else "weights")
        for a, b in pairs.items()
        if is_automatic(a.layer) or normalised(a.layer) not in swapped
    }


def by_cast_weights(ours: Sequence[Node], theirs: Sequence[Node]) -> Pairs:
    """Weights that differ only by a cast to half precision, which no checksum survives."""
    groups: dict[int, tuple[list[Node], list[Node]]] = defaultdict(lambda: ([], []))
    for side, nodes in enumerate((ours, theirs)):
        for node in (node for node in nodes if node.learned and node.fingerprint):
            groups[node.weight_size][side].append(node)
    pairs: Pairs = {}
    for left, right in filter(all, groups.values()):
        a, b = (np.array([_sums(node) for node in nodes]) for nodes in (left, right))
        close = np.array([(np.abs(b[:, :-1] - row[:-1]) < _CAST * row[-1]).all(1) for row in a])
        alone = close & (close.sum(0) == 1) & (close.sum(1, keepdims=True) == 1)
        found = ((left[i], right[j]) for i, j in np.argwhere(alone))
        pairs |= {node: (other, "weights") for node, other in found if compatible(node, other)}
    return pairs


def _sums(node: Node) -> tuple[float, ...]:
    """Sums that ignore the order of the largest weights, and last the scale of their rounding."""
    held = (weight for call in node.calls for weight in call.op.weights.values())
    largest = (np.ravel(w) for w in held if math.prod(w.shape) == node.weight_size)
    flat = np.concatenate(list(largest), dtype=np.float32, casting="unsafe")
    norm = math.sqrt(np.square(flat).sum(dtype=np.float64))
    sums = flat.sum(dtype=np.float64), np.abs(flat).sum(dtype=np.float64)
    return *map(float, sums), norm * math.sqrt(flat.size), norm


def by_name(ours: Sequence[Node], theirs: Sequence[Node]) -> Pairs:
    pairs: Pairs = {}
    spellings: dict[str, Callable[[str], str]] = {"name": str, "normalised name": normalised}
    for how, spell in spellings.items():
        taken = {partner for partner, _ in pairs.values()}
        left = [node for node in _main_nodes(ours) if node not in pairs]
        right = [node for node in _main_nodes(theirs) if node not in taken]
        for a, b in unique_matches(left, right, lambda node, spell=spell: spell(node.layer)):  # type: ignore[misc]
            counted = is_automatic(a.layer) and ANY not in (a.family, b.family)
            if (
                compatible(a, b)
                and not counted
                and (a.learned or b.learned or ANY in (a.family, b.family))
            ):
                pairs[a] = (b, how)
    return pairs


def _main_nodes(nodes: Sequence[Node]) -> list[Node]:
    """One node for each layer name: its mark or, if it has a fused activation, what it learns."""
    marks = {node.layer: node for node in nodes if node.calls[0].is_mark}
    counts = Counter(node.layer for node in nodes if node.family)
    main = (node for node in nodes if node.family and (node.learned or counts[node.layer] == 1))
    return [*marks.values(), *(node for node in main if node.layer not in marks)]


def without_crossings(pairs: Pairs, ours: Sequence[Node], theirs: Sequence[Node]) -> Pairs:
    """Drop pairs where one precedes the other on our side but follows it on theirs."""
    bits = {node: 1 << index for index, node in enumerate(pairs)}
    bits |= {pairs[node][0]: bit for node, bit in bits.items()}

    def reach(nodes: Sequence[Node], forwards: bool) -> dict[Node, int]:
        found: dict[Node, int] = {}
        for node in reversed(nodes) if forwards else nodes:
            found[node] = 0
            for near in node.after if forwards else node.before:
                found[node] |= found[near] | bits.get(near, 0)
        return found

    (above_a, below_a), (above_b, below_b) = (
        (reach(nodes, False), reach(nodes, True)) for nodes in (ours, theirs)
    )
    crossed = [above_a[a] & below_b[b] | below_a[a] & above_b[b] for a, (b, _) in pairs.items()]
    counts = [mask.bit_count() for mask in crossed]

    def is_bystander(index: int) -> bool:
        """Two layers that exchanged weights cross every pair between them, which is still right."""
        others = (
            other for other in range(crossed[index].bit_length()) if crossed[index] >> other & 1
        )
        return all(counts[other] > counts[index] for other in others)

    return {a: pair for index, (a, pair) in enumerate(pairs.items()) if is_bystander(index)}
