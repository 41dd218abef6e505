"""What can be known about an ONNX graph before it runs."""

from collections import defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any

from onnx import external_data_helper as external
from onnx import helper, numpy_helper

from paritylab.core.arrays import is_float
from paritylab.core.errors import ParityError
from paritylab_adapters.onnx.runtime import NodeRunner

_SHAPE_ONLY = ("Shape", "Size")


class Graph:
    """Values are `constants`, or follow from the inputs' shapes alone, or are `varying`."""

    def __init__(self, model: Any) -> None:
        graph = model.graph
        if not graph.output:
            raise ParityError("The ONNX model has no outputs. Check that the file is whole.")
        if external_tensors(model):
            raise ParityError("The ONNX model's external data is not loaded. Give its file's path.")
        self.run = NodeRunner(model)
        self.opset = max((s.version for s in model.opset_import if not s.domain), default=0)
        self.constants = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
        self.inputs = [value for value in graph.input if value.name not in self.constants]
        self.outputs = [value.name for value in graph.output]
        self.varying = {value.name for value in self.inputs}
        self.nodes: list[Any] = []
        self.readers: dict[str, list[Any]] = defaultdict(list)
        for node in _in_order(list(graph.node)):
            self._add(node)

    def _add(self, node: Any) -> None:
        needed = reads(node)
        varies = not self.varying.isdisjoint(needed) and node.op_type not in _SHAPE_ONLY
        if varies or self.is_lookup(node) or node.op_type.startswith("Random"):
            self.varying.update(filter(None, node.output))
        elif all(name in self.constants for name in needed):
            self.constants |= self._folded(node, needed)
            return
        self.nodes.append(node)
        for name in needed:
            self.readers[name].append(node)

    def _folded(self, node: Any, needed: list[str]) -> dict[str, Any]:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            return {node.output[0]: numpy_helper.to_array(node.attribute[0].t)}
        try:
            return self.run(node, {name: self.constants[name] for name in needed})
        except Exception as error:  # ONNX Runtime's errors have no base class of their own
            raise ParityError(f"ONNX Runtime cannot run the node '{node.name}': {error}") from None

    def is_lookup(self, node: Any) -> bool:
        """An embedding is a layer even when its ids are constant, as positions are."""
        table = self.constants.get(node.input[0]) if node.op_type == "Gather" else None
        ids = self.constants.get(node.input[1]) if table is not None else None
        rows = table is not None and table.ndim == 2 and is_float(table.dtype)
        return rows and not attributes(node).get("axis") and (ids is None or ids.ndim > 0)

    def varies(self, node: Any) -> bool:
        return not self.varying.isdisjoint(node.output)


def attributes(node: Any) -> dict[str, Any]:
    found = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    return {k: v.decode(errors="replace") if isinstance(v, bytes) else v for k, v in found.items()}


def reads(node: Any) -> list[str]:
    """The node's inputs, and then the outer values that its subgraphs use."""
    return list(dict.fromkeys(filter(None, [*node.input, *_outer_values(node)])))


def _outer_values(node: Any) -> Iterator[str]:
    for graph in (each.g for each in node.attribute if each.HasField("g")):
        own = {value.name for value in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        used = [name for inner in graph.node for name in reads(inner)]
        yield from (name for name in (*used, *(v.name for v in graph.output)) if name not in own)


def _in_order(nodes: list[Any]) -> list[Any]:
    """The file's own order, unless a tool has left that unsorted, which ONNX Runtime allows."""
    made = {name: index for index, node in enumerate(nodes) for name in node.output}
    needs = {
        i: [made[name] for name in reads(node) if name in made] for i, node in enumerate(nodes)
    }
    if all(earlier < index for index, found in needs.items() for earlier in found):
        return nodes
    try:
        return [nodes[index] for index in TopologicalSorter(needs).static_order()]
    except CycleError:
        raise ParityError(
            "The ONNX graph has a cycle, so it cannot run. Export it again."
        ) from None


def external_tensors(model: Any) -> list[Any]:
    sparse = [t for each in model.graph.sparse_initializer for t in (each.values, each.indices)]
    return list(filter(external.uses_external_data, [*external._get_all_tensors(model), *sparse]))
