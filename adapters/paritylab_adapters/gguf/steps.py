"""Group llama.cpp's nodes into layers, and name each after the tensor that it reads."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from paritylab_adapters.gguf.nodes import VIEWS, Node

# The nodes that belong to a layer's first one when they follow it and read a weight.
_PARTS = {
    "RMS_NORM": (("MUL", "weight"),),
    "NORM": (("MUL", "weight"), ("ADD", "bias")),
    "MUL_MAT": (("ADD", "bias"),),
}


@dataclass
class Step:
    first: Node
    last: Node  # holds the layer's result
    weights: dict[str, str] = field(default_factory=dict)  # the file's tensors, by their roles

    @property
    def layer(self) -> str:
        """Such as "blk.0.attn_q". It is empty for a step without weights."""
        name = next(iter(self.weights.values()), "")
        return name.removesuffix(".weight").removesuffix(".bias")

    @property
    def block(self) -> str:
        return found[0] if (found := re.match(r"blk\.\d+", self.layer)) else ""


def plan(nodes: Sequence[Node]) -> list[Step]:
    """The steps that lead to the last node or write to a cache, in the order of evaluation."""
    evaluated = sorted((n for n in nodes if n.index is not None), key=lambda n: n.index or 0)
    needed = {evaluated[-1], *filter(cache_written_by, evaluated)}
    readers: dict[Node, list[Node]] = defaultdict(list)
    for node in reversed(evaluated):
        for source in node.sources if node in needed else ():
            needed.add(source)
            readers[source].append(node)
    computed = [node for node in evaluated if node in needed and node.op not in VIEWS]
    return sorted(_grouped(computed, readers), key=lambda step: step.last.index or 0)


def cache_written_by(node: Node) -> Node | None:
    writes = node.op in ("SET_ROWS", "CPY") and node.sources[-1].is_cache
    return node.sources[-1].base if writes else None


def _grouped(nodes: Sequence[Node], readers: dict[Node, list[Node]]) -> Iterator[Step]:
    taken: set[Node] = set()
    for node in (each for each in nodes if each not in taken):
        step = Step(node, node)
        weights = [source.base for source in node.sources if source.is_weight]
        if weights and node.op != "ROPE":  # whose table of frequencies all blocks share
            step.weights["weight"] = weights[0].name
        for op, role in _PARTS.get(node.op, ()) if weights or node.op != "MUL_MAT" else ():
            after, *others = readers[step.last] or [node]
            flat = (1, 1, 1, node.shape[-1])
            operand = after.sources[-1]
            if not others and after.op == op and operand.is_weight and operand.shape == flat:
                step.last, step.weights[role] = after, operand.base.name
                taken.add(after)
        yield step
