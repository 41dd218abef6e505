"""Rewrite a quantised graph as the float graph that it stands for.

Each value that held codes now holds what they stand for. A node that worked on codes becomes its
float twin, which is what gets described, with a `Kernel`: the file's own nodes, which are what runs.
"""

from collections.abc import Callable, Mapping
from typing import Any

from paritylab_adapters.onnx.graph import Graph
from paritylab_adapters.onnx.quantised import operators, products, qdq
from paritylab_adapters.onnx.quantised.float_graph import FloatGraph, is_quantised_node

Rule = Callable[[FloatGraph, Any], bool]
"""Adds what takes a node's place, or gives False if it does not cover that form of the node."""

_RULES: tuple[Mapping[str, Rule], ...] = (products.RULES, qdq.RULES, operators.RULES)


def dequantise(graph: Graph) -> None:
    if not (graph.grids or any(map(is_quantised_node, graph.nodes))):
        return
    floats = FloatGraph(graph)
    for node in graph.nodes:
        rules = (each[node.op_type] for each in _RULES if node.op_type in each)
        if not (graph.varies(node) and any(rule(floats, node) for rule in rules)):
            floats.keep(node)
    graph.replace_nodes(floats.finished())
