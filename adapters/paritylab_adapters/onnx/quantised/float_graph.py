"""The float graph while it is being written, and what is known of the values that held codes."""

from dataclasses import replace
from functools import cached_property
from typing import Any

from onnx import helper

from paritylab.ops.quantisation import Quantisation
from paritylab_adapters.onnx.codes import Coding
from paritylab_adapters.onnx.graph import Graph, Kernel, changed
from paritylab_adapters.onnx.runtime import surviving_values

_QUANTISED = (
    *("ConvInteger", "DequantizeLinear", "DynamicQuantize", "GatherBlockQuantized", "MatMulBnb4"),
    *("MatMulInteger", "MatMulNBits", "QAttention", "QEmbed", "QGemm", "QLinear", "QMoE"),
    *("QOrdered", "QuantizeLinear"),
)
_ROUND_TWICE = {"Softmax": 1.5, "Resize": 1.0}  # steps, by their tables and fixed-point weights


def is_quantised_node(node: Any) -> bool:
    return bool(node.op_type.startswith(_QUANTISED))


def giving_codes(twin: Any, kernel: str, output: Coding | None) -> Quantisation:
    """How a kernel rounds, given the float node that it stands for."""
    quantiser = output.quantiser() if output else None
    return Quantisation(output=quantiser, steps=_ROUND_TWICE.get(twin.op_type, 0.5), kernel=kernel)


class FloatGraph:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.coded: dict[str, Coding] = {}  # the values that held codes, and how those were made
        self.on_grid: dict[str, Coding] = {}  # those, and the floats that were made from them
        self._nodes: list[Any] = []
        self._same: dict[str, str] = {}  # the result of a DequantizeLinear is now its input

    @cached_property
    def unfused(self) -> set[str]:
        """The values that ONNX Runtime's fusions leave in the graph."""
        return surviving_values(self.graph.model)

    def add(self, node: Any, kernel: Kernel | None = None) -> None:
        self._nodes.append(node)
        if kernel:
            self.graph.kernels[node.output[0]] = kernel

    def keep(self, node: Any) -> None:
        """Add a node that no rule covers. It gets real codes, where it had them."""
        if node.op_type not in ("Shape", "Size"):
            node = changed(node, input=list(map(self._as_in_the_file, node.input)))
        # One that merely converts a model's integer input is as exact as any float node.
        rounds = is_quantised_node(node) and node.op_type != "DequantizeLinear"
        self.add(node, Kernel([node], Quantisation(), described=False) if rounds else None)

    def _as_in_the_file(self, name: str) -> str:
        if name not in self.coded:
            return name
        if (codes := f"{name}/codes") not in self.graph.kernels:
            node = self.quantising(name, codes, self.coded[name])
            self.add(node, Kernel([node], Quantisation(), described=False))
        return codes

    def alias(self, source: str, result: str) -> None:
        self._same[result], self.on_grid[result] = source, self.coded[source]
        self.add(helper.make_node("Identity", [source], [result]))  # for outputs and subgraphs

    def finished(self) -> list[Any]:
        def direct(node: Any) -> Any:
            return changed(node, input=[self._same.get(name, name) for name in node.input])

        graph = self.graph
        graph.outputs = list(map(self._as_in_the_file, graph.outputs))
        for name, kernel in graph.kernels.items():
            graph.kernels[name] = replace(kernel, nodes=list(map(direct, kernel.nodes)))
        return list(map(direct, self._nodes))

    def quantising(self, source: str, result: str, coding: Coding) -> Any:
        return self._converting("QuantizeLinear", source, result, coding)

    def dequantising(self, source: str, result: str, coding: Coding) -> Any:
        return self._converting("DequantizeLinear", source, result, coding)

    def _converting(self, kind: str, source: str, result: str, coding: Coding) -> Any:
        scale = self.graph.constant(f"{result}/scale", coding.scale)
        zero = self.graph.constant(f"{result}/zero", coding.zero)
        return helper.make_node(kind, [source, scale, zero], [result], **coding.attributes)

    def round_trip(self, source: str, result: str, made: Coding, read: Coding) -> list[Any]:
        codes = f"{result}/made"
        return [self.quantising(source, codes, made), self.dequantising(codes, result, read)]

    def add_rounding(self, source: str, result: str, coding: Coding) -> None:
        """Add a rounding on its own. It goes straight after its source, in that one's module."""
        self._set_rounding(source, result, coding, coding)
        source = self._same.get(source, source)
        latest = reversed(list(enumerate(self._nodes, 1)))
        at = next((at for at, node in latest if source in node.output), 0)
        self._nodes.insert(at, helper.make_node("Identity", [source], [result]))

    def _set_rounding(
        self, source: str, result: str, made: Coding, read: Coding, kernel: str = ""
    ) -> None:
        read_as = None if read is made else (float(read.scale), float(read.zero))
        how = Quantisation(output=replace(made.quantiser(), read_as=read_as), kernel=kernel)
        self.graph.kernels[result] = Kernel(self.round_trip(source, result, made, read), how)
        self.on_grid[result] = read

    def can_read(self, name: str, coding: Coding) -> bool:
        made = self.coded.get(name)
        return made is not None and (made.reads_as(coding) or (made.is_single and coding.is_single))

    def read(self, reader: Any, name: str, coding: Coding, spare_name: str) -> str:
        """The float value that a node with this coding takes the codes for."""
        if self.coded[name].reads_as(coding):
            return name
        self._set_rounding(name, spare_name, self.coded[name], coding, reader.op_type)
        own = reader.name.removesuffix("_quant")
        self.add(helper.make_node("Identity", [name], [spare_name], own))
        return spare_name
