"""Rewrite a quantised graph as the float graph that it stands for.

Each value that held codes now holds what they stand for. A node that worked on codes becomes its
float twin, which is what gets described, with a `Kernel`: the file's own nodes, which are what runs.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from onnx import helper

from paritylab.ops.quantisation import Quantisation, Quantiser
from paritylab_adapters.onnx.codes import Coding
from paritylab_adapters.onnx.graph import Graph, Kernel, attributes, changed
from paritylab_adapters.onnx.integer_products import PRODUCTS, Product, weight_only
from paritylab_adapters.onnx.runtime import surviving_values

# For each node that works on codes: its float twin, where each input's codes lie (its scale and zero
# point follow), and where its output's scale lies.
_ON_CODES: dict[str, tuple[str, Sequence[int], int]] = {
    "QLinearConv": ("Conv", (0, 3), 6),
    "QLinearMatMul": ("MatMul", (0, 3), 6),
    "QGemm": ("Gemm", (0, 3), 7),
    "QLinearConcat": ("Concat", range(2, 1 << 16, 3), 0),
    "QLinearWhere": ("Where", (1, 4), 7),
    **{f"QLinear{name}": (name, (0, 3), 6) for name in ("Add", "Mul")},
    **{
        f"QLinear{name}": (name, (0,), 3)
        for name in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax")
    },
}
_BIAS_AT = {"QLinearConv": 8, "QGemm": 6}
_FUSIBLE = {twin for twin, _, _ in _ON_CODES.values()}
_ROUND_TWICE = {"Softmax": 1.5, "Resize": 1.0}  # steps, by their tables and fixed-point weights
_MOVE_CODES = {
    *("DepthToSpace", "Expand", "Flatten", "Gather", "Identity", "MaxPool", "Reshape", "Slice"),
    *("SpaceToDepth", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"),
}
_UNDESCRIBED = (
    "QAttention",
    "QEmbed",
    "QLinear",
    "QMoE",
    "QOrdered",
    "DynamicQuantize",
    "MatMulBnb4",
)
_INTEGER = ("ConvInteger", "MatMulInteger", "MatMulNBits", "GatherBlockQuantized", "QuantizeLinear")


def dequantise(graph: Graph) -> None:
    kinds = {node.op_type for node in graph.nodes}
    if graph.grids or any(kind.startswith((*_UNDESCRIBED, *_INTEGER, "Deq")) for kind in kinds):
        graph.replace_nodes(_Rewrite(graph).nodes())


class _Rewrite:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.made: list[Any] = []
        self.same: dict[str, str] = {}  # a DequantizeLinear's result is now its input
        self.coded: dict[str, Coding] = {}  # the values that held codes, and how those were made
        self.on_grid: dict[str, Coding] = {}  # those, and the floats that were made from them

    def nodes(self) -> list[Any]:
        for node in self.graph.nodes:
            if not (self.graph.varies(node) and self._rewritten(node)):
                self._as_it_is(node)
        for name in (name for name in self.graph.outputs if name in self.coded):
            self.graph.outputs[self.graph.outputs.index(name)] = self._codes_for_real(name)
        for name, kernel in self.graph.kernels.items():
            self.graph.kernels[name] = replace(kernel, nodes=list(map(self._direct, kernel.nodes)))
        return list(map(self._direct, self.made))

    def _direct(self, node: Any) -> Any:
        return changed(node, input=[self.same.get(name, name) for name in node.input])

    def _rewritten(self, node: Any) -> bool:
        rules: dict[str, Callable[[Any], bool]] = {
            "QuantizeLinear": self._quantise,
            "DequantizeLinear": self._dequantise,
            **dict.fromkeys(_FUSIBLE, self._fused),
            **dict.fromkeys(_MOVE_CODES, self._moved),
            **dict.fromkeys(("Pad", "Resize"), self._keeping_its_grid),
            **dict.fromkeys(_ON_CODES, self._on_codes),
        }
        if node.op_type in PRODUCTS and self._product(PRODUCTS[node.op_type](self.graph, node)):
            return True
        return node.op_type in rules and rules[node.op_type](node)

    def _as_it_is(self, node: Any) -> None:
        if node.op_type not in ("Shape", "Size"):
            inputs = [self._codes_for_real(n) if n in self.coded else n for n in node.input]
            node = changed(node, input=inputs)
        is_quantised = node.op_type.startswith((*_UNDESCRIBED, *_INTEGER))
        self._add(node, Kernel([node], Quantisation(), described=False) if is_quantised else None)

    def _add(self, node: Any, kernel: Kernel | None = None) -> bool:
        self.made.append(node)
        if kernel:
            self.graph.kernels[node.output[0]] = kernel
        return True

    def _coding_node(self, kind: str, source: str, result: str, coding: Coding) -> Any:
        names = [
            self.graph.constant(f"{result}/{n}", getattr(coding, n)) for n in ("scale", "zero")
        ]
        return helper.make_node(kind, [source, *names], [result], **coding.attributes)

    def _codes_for_real(self, name: str) -> str:
        """For a reader that no rule covers."""
        node = self._coding_node("QuantizeLinear", name, f"{name}/codes", self.coded[name])
        if node.output[0] not in self.graph.kernels:
            self._add(node, Kernel([node], Quantisation(), described=False))
        return str(node.output[0])

    def _rounding(self, source: str, result: str, made: Coding, read: Coding | None = None) -> None:
        nodes = [
            self._coding_node("QuantizeLinear", source, f"{result}/made", made),
            self._coding_node("DequantizeLinear", f"{result}/made", result, read or made),
        ]
        quantiser = made.quantiser()
        if read:
            quantiser = replace(quantiser, read_as=(float(read.scale), float(read.zero)))
        how = Quantisation(
            output=quantiser, kernel="DequantizeLinear" if read else "QuantizeLinear"
        )
        node = helper.make_node("Identity", [source], [result])
        source = self.same.get(source, source)
        # It goes straight after its source, so that it stays in that one's module.
        at = max((i + 1 for i, each in enumerate(self.made) if source in each.output), default=0)
        self.made.insert(at, node)
        self.graph.kernels[result] = Kernel(nodes, how)
        self.on_grid[result] = read or made

    def _quantise(self, node: Any) -> bool:
        coding = self.graph.coding(node, 1)
        if not coding or coding.block:
            return False
        self._rounding(node.input[0], node.output[0], coding)
        self.coded[node.output[0]] = coding
        return True

    def _read(self, name: str, coding: Coding, result: str) -> str:
        """The float value that a reader with this coding takes the codes for."""
        if self.coded[name].reads_as(coding):
            return name
        self._rounding(name, result, self.coded[name], coding)
        return result

    def _can_read(self, name: str, coding: Coding | None) -> bool:
        made = self.coded.get(name)
        return bool(
            made and coding and (made.reads_as(coding) or not made.scale.ndim + coding.scale.ndim)
        )

    def _dequantise(self, node: Any) -> bool:
        source, result = node.input[0], node.output[0]
        made = self.coded.get(source)
        coding = self.graph.coding(node, 1, made and made.zero.dtype)
        if not (coding and self._can_read(source, coding)):
            return False
        if self._read(source, coding, result) == source:
            self.on_grid[result] = coding
            self.same[result] = source
            self._add(helper.make_node("Identity", [source], [result]))  # for the model's outputs
        return True

    def _moved(self, node: Any) -> bool:
        """Moving codes and moving what they stand for come to the same."""
        source = node.input[0]
        if self.graph.is_lookup(node) and (coding := self._table_coding(node)):
            table = self.graph.dequantised(f"{source}/floats", source, coding)
            node, self.coded[source] = changed(node, input=[table, *node.input[1:]]), coding
        if source not in self.coded or self.coded[source].scale.ndim:
            return False
        for name in node.output[: 1 if node.op_type == "MaxPool" else None]:
            self.coded[name] = self.on_grid[name] = self.coded[source]
        return self._add(node)

    def _table_coding(self, node: Any) -> Coding | None:
        """A table of codes does not say what they stand for. The reader of its rows does."""
        dtype, name = self.graph.constants[node.input[0]].dtype, node.output[0]
        for reader in self.graph.readers[name]:
            if reader.op_type == "DequantizeLinear" or reader.op_type in _ON_CODES:
                coding = self.graph.coding(reader, list(reader.input).index(name) + 1, dtype)
                return coding if coding and not coding.scale.ndim else None
        return None

    def _keeping_its_grid(self, node: Any) -> bool:
        coding = self.coded.get(node.input[0])
        if not coding or coding.scale.ndim:
            return False
        inputs = list(node.input)
        if node.op_type == "Pad":
            fill = self.graph.constants.get([*inputs, ""][2], np.zeros((), coding.zero.dtype))
            inputs[2:3] = [self.graph.constant(f"{node.output[0]}/fill", coding.dequantise(fill))]
        self._between_codes(node, changed(node, input=inputs), {0: (inputs[0], coding)}, coding)
        self.coded[node.output[0]] = coding
        return True

    def _on_codes(self, node: Any) -> bool:
        graph, (kind, places, at) = self.graph, _ON_CODES[node.op_type]
        given = attributes(node)
        axis = int(kind == "MatMul" or (kind == "Gemm" and not given.get("transB")))
        codings: dict[int, Coding] = {}
        for place in (place for place in places if place < len(node.input)):
            name = node.input[place]
            known = graph.constants.get(name, self.coded[name].zero if name in self.coded else None)
            coding = None if known is None else graph.coding(node, place + 1, known.dtype, axis)
            if not coding or not (name in graph.constants or self._can_read(name, coding)):
                return False
            codings[place] = coding
        output = graph.coding(node, at, codings[places[0]].zero.dtype)
        if given.get("channels_last") or (not output and any(node.input[at:][:1])):
            return False
        result, floats = node.output[0], {}
        for place, coding in codings.items():
            name, new = node.input[place], f"{result}/input{place}"
            is_fixed = name in graph.constants
            floats[place] = (
                graph.dequantised(new, name, coding) if is_fixed else self._read(name, coding, new)
            )
        inputs = [*node.input[: kind == "Where"], *floats.values()]
        if bias := "".join(node.input[_BIAS_AT.get(node.op_type, len(node.input)) :][:1]):
            scale = codings[0].scale * codings[3].scale * np.float32(given.get("alpha", 1))
            inputs.append(
                graph.dequantised(f"{result}/bias", bias, Coding.of(scale, None, "int32", -1))
            )
        kept = [each for each in node.attribute if each.name not in ("channels_last", "opset")]
        twin = changed(node, op_type=kind, domain="", input=inputs, attribute=kept)
        twin.name = twin.name.removesuffix("_quant")
        varying = {p: (n, codings[p]) for p, n in floats.items() if n not in graph.constants}
        self._between_codes(node, twin, varying, output)
        if output:
            self.coded[result] = output
        return True

    def _between_codes(
        self, node: Any, twin: Any, inputs: dict[int, tuple[str, Coding]], output: Coding | None
    ) -> None:
        """Add a node that runs on the codes of these float inputs, and gives codes if `output`."""
        result, names, nodes = node.output[0], list(node.input), []
        for place, (name, coding) in inputs.items():
            names[place] = f"{result}/codes{place}"
            nodes.append(self._coding_node("QuantizeLinear", name, names[place], coding))
        made = f"{result}/kernel" if output else result
        nodes.append(changed(node, input=names, output=[f"{made}/codes" if output else made]))
        if output:
            nodes.append(self._coding_node("DequantizeLinear", f"{made}/codes", made, output))
        how = _kernel_of(twin, node.op_type, output)
        self._add(changed(twin, output=[made]), Kernel(nodes, how))
        if output:  # its clipping may stand for a ReLU, which needs a call of its own
            self._rounding(made, result, output)

    def _fused(self, node: Any) -> bool:
        """A node that ONNX Runtime fuses with the quantisers around it runs as it will there."""
        graph, result = self.graph, node.output[0]
        readers = graph.readers[result]
        alone = len(readers) == 1 and readers[0].op_type == "QuantizeLinear"
        output = graph.coding(readers[0], 1) if alone and result not in graph.outputs else None
        varying = [
            name for name in dict.fromkeys(node.input) if name and name not in graph.constants
        ]
        is_quantised = output and not output.block and all(name in self.on_grid for name in varying)
        if not (output and is_quantised) or result in self._surviving:
            return node.input[0] not in self.on_grid and self._product(weight_only(graph, node))
        nodes = [
            graph.dequantisers[name]
            for name in dict.fromkeys(node.input)
            if name in graph.dequantisers
        ]
        for name in varying:
            nodes.append(
                self._coding_node("QuantizeLinear", name, f"{name}/codes", self.on_grid[name])
            )
            nodes.append(
                self._coding_node(
                    "DequantizeLinear", f"{name}/codes", f"{name}/again", self.on_grid[name]
                )
            )
        inputs = [f"{name}/again" if name in varying else name for name in node.input]
        nodes += [
            changed(node, input=inputs, output=[f"{result}/exact"]),
            self._coding_node("QuantizeLinear", f"{result}/exact", f"{result}/codes", output),
            self._coding_node("DequantizeLinear", f"{result}/codes", result, output),
        ]
        return self._add(node, Kernel(nodes, _kernel_of(node, f"fused {node.op_type}", output)))

    @cached_property
    def _surviving(self) -> set[str]:
        return surviving_values(self.graph.model)

    def _product(self, product: Product | None) -> bool:
        return product is not None and self._add(*product)


def _kernel_of(twin: Any, name: str, output: Coding | None) -> Quantisation:
    quantiser: Quantiser | None = output.quantiser() if output else None
    return Quantisation(output=quantiser, steps=_ROUND_TWICE.get(twin.op_type, 0.5), kernel=name)
