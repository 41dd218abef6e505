"""What can be known about an ONNX graph before it runs."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np
from onnx import NodeProto, helper, numpy_helper
from onnx import external_data_helper as external

from paritylab.core.arrays import Array, is_float
from paritylab.core.errors import ParityError
from paritylab.ops.quantisation import Grid, Quantisation
from paritylab_adapters.onnx.codes import Coding, transposed
from paritylab_adapters.onnx.runtime import NodeRunner

_SHAPE_ONLY = ("Shape", "Size")
_KEEP_ONE_SCALE = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")


@dataclass(frozen=True)
class Kernel:
    """The file's own nodes that run in place of one described node, and how they round."""

    nodes: Sequence[Any]
    quantisation: Quantisation | None = None
    described: bool = True  # False if there is no float node, only the file's own


class Graph:
    """Values are `constants`, or follow from the inputs' shapes alone, or are `varying`."""

    def __init__(self, model: Any) -> None:
        self.model, graph = model, model.graph
        if not graph.output:
            raise ParityError("The ONNX model has no outputs. Check that the file is whole.")
        if external_tensors(model):
            raise ParityError("The ONNX model's external data is not loaded. Give its file's path.")
        self._runner = NodeRunner(model)
        self.opset = max((s.version for s in model.opset_import if not s.domain), default=0)
        self.constants = {each.name: _array(each) for each in graph.initializer}
        self.inputs = [value for value in graph.input if value.name not in self.constants]
        self.outputs = [value.name for value in graph.output]
        self.grids: dict[str, Grid] = {}  # of the constants that were dequantised
        self.dequantisers: dict[str, Any] = {}  # the nodes that did that
        self.kernels: dict[str, Kernel] = {}  # by the float node's first output
        nodes = _in_order(list(graph.node))
        _check_wiring(nodes, {*self.constants, *(v.name for v in self.inputs)}, self.outputs)
        self._index(nodes)

    def replace_nodes(self, nodes: Sequence[Any]) -> None:
        """Those that no output needs are dropped."""
        needed, kept = set(self.outputs), []
        for node in reversed(nodes):
            if needed.intersection(node.output):
                kept.append(node)
                needed.update(reads(node))
        self._index(kept[::-1])

    def _index(self, nodes: Sequence[Any]) -> None:
        self.varying = {value.name for value in self.inputs}
        self.nodes: list[Any] = []
        self.readers: dict[str, list[Any]] = defaultdict(list)
        self.makers: dict[str, Any] = {}
        for node in nodes:
            self._add(node)

    def _add(self, node: Any) -> None:
        needed = reads(node)
        varies = not self.varying.isdisjoint(needed) and node.op_type not in _SHAPE_ONLY
        is_fixed = all(name in self.constants for name in needed)
        # What follows from shapes is not recorded, unless rounding goes into it.
        rounds = node.op_type == "QuantizeLinear" or not self.grids.keys().isdisjoint(needed)
        if (
            varies
            or self.is_lookup(node)
            or node.op_type.startswith("Random")
            or (rounds and not is_fixed)
        ):
            self.varying.update(filter(None, node.output))
        elif is_fixed:
            try:
                self._fold(node)
            except Exception as error:  # ONNX Runtime's errors have no base class of their own
                raise ParityError(f"Cannot compute the ONNX node '{node.name}': {error}") from None
            return
        self.nodes.append(node)
        self.makers |= dict.fromkeys(node.output, node)
        for name in needed:
            self.readers[name].append(node)

    def _fold(self, node: Any) -> None:
        kind, result = node.op_type, node.output[0]
        source = input_at(node, 0)
        if kind == "Constant" and node.attribute[0].name == "value":
            self.constants[result] = _array(node.attribute[0].t)
        elif kind == "QuantizeLinear" and (coding := self.coding(node, 1)):
            self.constants[result] = coding.quantise(self.constants[source])
        elif kind == "DequantizeLinear" and (
            coding := self.coding(node, 1, self.constants[source].dtype)
        ):
            self.dequantisers[self.dequantised(result, source, coding)] = node
        else:
            self.constants |= self.run(node, self.constants)
        if grid := self.grids.get(source):
            if kind == "Transpose":
                order = attributes(node).get("perm") or range(self.constants[source].ndim)[::-1]
                self.grids[result] = transposed(grid, tuple(order))
            elif kind in ("Cast", "Identity") or (kind in _KEEP_ONE_SCALE and not grid.scale.shape):
                self.grids[result] = grid

    def run(self, node: Any, values: Mapping[str, Any]) -> dict[str, Any]:
        """The node's results, by name. `values` must have all that it reads."""
        result, given = node.output[0], {name: values[name] for name in reads(node)}
        kernel = self.kernels.get(result)
        if kernel and kernel.described:
            return self._runner.together(kernel.nodes, given, self.constants, node.output)
        return self._runner.alone(node, given)

    def constant(self, name: str, array: Array, grid: Grid | None = None) -> str:
        self.constants[name] = array
        if grid:
            self.grids[name] = grid
        return name

    def dequantised(self, name: str, codes: str, coding: Coding) -> str:
        """A new constant of this name, with what the constant `codes` stands for."""
        array = self.constants[codes]
        return self.constant(name, coding.dequantise(array), coding.grid(array.ndim))

    def coding(self, node: Any, at: int, dtype: Any = None, axis: int = 1) -> Coding | None:
        """From the node's inputs: a scale at this place, then a zero point. None unless constant.

        `dtype` is that of the codes, for when there is no zero point to tell it.
        """
        scale, zero = input_at(node, at), input_at(node, at + 1)
        if scale not in self.constants or (zero and zero not in self.constants):
            return None
        given = attributes(node) if node.op_type.endswith("uantizeLinear") else {}
        if node.op_type == "QuantizeLinear" and given.get("output_dtype"):
            dtype = helper.tensor_dtype_to_np_dtype(given["output_dtype"])
        return Coding.of(
            self.constants[scale],
            self.constants.get(zero),
            np.uint8 if dtype is None else dtype,
            given.get("axis", axis),
            given.get("block_size", 0),
        )

    def is_lookup(self, node: Any) -> bool:
        """An embedding is a layer even when its ids are constant, as positions are."""
        table = self.constants.get(node.input[0]) if node.op_type == "Gather" else None
        if table is None or table.ndim != 2 or attributes(node).get("axis"):
            return False
        ids, holds_codes = self.constants.get(node.input[1]), table.dtype.name in ("int8", "uint8")
        return (is_float(table.dtype) or holds_codes) and (ids is None or ids.ndim > 0)

    def varies(self, node: Any) -> bool:
        return not self.varying.isdisjoint(node.output)


def _array(tensor: Any) -> Any:
    try:
        return numpy_helper.to_array(tensor)
    except (KeyError, TypeError, ValueError) as error:
        raise ParityError(
            f"The ONNX tensor '{tensor.name}' is damaged ({error}). Export the model again."
        ) from None


def _check_wiring(nodes: Sequence[Any], given: set[str], outputs: Sequence[str]) -> None:
    made = given.union(*(node.output for node in nodes))
    for name in (*(name for node in nodes for name in reads(node)), *outputs):
        if name not in made:
            raise ParityError(
                f"The ONNX graph uses '{name}', which nothing in it makes. Check that the file is whole."
            )


def input_at(node: Any, place: int) -> str:
    """The name of one of the node's inputs. It is empty if that one is left out."""
    return "".join(node.input[place : place + 1])


def changed(node: Any, **fields: Any) -> Any:
    """A copy of the node with these fields set."""
    return NodeProto(**{field.name: value for field, value in node.ListFields()} | fields)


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
