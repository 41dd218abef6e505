"""Let a functional model drop each tensor after its last use. Keras keeps all until the end."""

from collections import Counter
from collections.abc import Callable
from typing import Any


def releasing(fill_in: Callable[..., Any], running: Callable[[], Any]) -> Callable[..., Any]:
    """Wraps `SymbolicArguments.fill_in`, by which each node of the `running` model gets its inputs."""

    def fill_then_release(arguments: Any, tensors: dict[Any, Any]) -> Any:
        filled = fill_in(arguments, tensors)
        if "uses" not in tensors:
            tensors["uses"] = _uses(running(), tensors)
        for symbol in map(id, arguments.keras_tensors):
            tensors["uses"][symbol] -= 1
            if not tensors["uses"][symbol]:
                tensors[symbol] = None
        return filled

    return fill_then_release


def _uses(model: Any, tensors: dict[Any, Any]) -> Counter[int]:
    """Empty, so that no count reaches zero, unless `tensors` is this model's table."""
    graph = getattr(model, "_functional", None) or model
    if not hasattr(graph, "_nodes_by_depth") or set(map(id, graph.inputs)) != set(tensors):
        return Counter()
    nodes = (node for level in graph._nodes_by_depth.values() for node in level)
    read = (symbol for node in nodes for symbol in node.arguments.keras_tensors)
    return Counter(map(id, (*read, *graph.outputs)))
