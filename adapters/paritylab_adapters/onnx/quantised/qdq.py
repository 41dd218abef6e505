"""The QDQ form: float nodes between QuantizeLinear and DequantizeLinear."""

from typing import Any

import numpy as np

from paritylab_adapters.onnx.codes import Coding
from paritylab_adapters.onnx.graph import Kernel, changed, input_at
from paritylab_adapters.onnx.quantised.float_graph import FloatGraph, giving_codes
from paritylab_adapters.onnx.quantised.operators import TWINS
from paritylab_adapters.onnx.quantised.products import weight_only


def _quantise(floats: FloatGraph, node: Any) -> bool:
    coding = floats.graph.coding(node, 1)
    if not coding or coding.block:
        return False
    floats.add_rounding(node.input[0], node.output[0], coding)
    floats.coded[node.output[0]] = coding
    return True


def _dequantise(floats: FloatGraph, node: Any) -> bool:
    source, result = node.input[0], node.output[0]
    made = floats.coded.get(source)
    coding = floats.graph.coding(node, 1, made.zero.dtype) if made else None
    if not (coding and floats.can_read(source, coding)):
        return False
    if floats.read(node, source, coding, result) == source:
        floats.alias(source, result)
    return True


def _fused(floats: FloatGraph, node: Any) -> bool:
    """A node that ONNX Runtime fuses with the quantisers around it runs as it will there."""
    graph, result = floats.graph, node.output[0]
    readers, inputs = graph.readers[result], list(filter(None, dict.fromkeys(node.input)))
    is_rounded = [each.op_type for each in readers] == ["QuantizeLinear"]
    output = graph.coding(readers[0], 1) if is_rounded and result not in graph.outputs else None
    varying = [name for name in inputs if name not in graph.constants]
    is_between = output and not output.block and floats.on_grid.keys() >= set(varying)
    if not (output and is_between) or result in floats.unfused:
        return node.input[0] not in floats.on_grid and weight_only(floats, node)
    nodes = [graph.dequantisers[name] for name in inputs if name in graph.dequantisers]
    for name in varying:
        nodes += floats.round_trip(
            name, f"{name}/again", floats.on_grid[name], floats.on_grid[name]
        )
    again = [f"{name}/again" if name in varying else name for name in node.input]
    nodes.append(changed(node, input=again, output=[f"{result}/exact"]))
    nodes += floats.round_trip(f"{result}/exact", result, output, output)
    twin = _with_rounded_bias(floats, node)
    floats.add(twin, Kernel(nodes, giving_codes(node, f"fused {node.op_type}", output)))
    return True


def _with_rounded_bias(floats: FloatGraph, node: Any) -> Any:
    """To fuse a layer whose bias is still in floats, ONNX Runtime rounds that to its sum's units."""
    graph, bias = floats.graph, input_at(node, 2)
    x, weight = floats.on_grid.get(node.input[0]), graph.grids.get(input_at(node, 1))
    is_float = (
        node.op_type in ("Conv", "Gemm") and bias in graph.constants and bias not in graph.grids
    )
    if not (is_float and x and x.is_single and weight and not weight.block):
        return node
    coding = Coding.of(x.scale * np.ravel(weight.scale), None, "int32", -1)
    codes = graph.constant(f"{node.output[0]}/bias/codes", coding.quantise(graph.constants[bias]))
    rounded = graph.dequantised(f"{node.output[0]}/bias", codes, coding)
    return changed(node, input=[*node.input[:2], rounded])


RULES = {
    "QuantizeLinear": _quantise,
    "DequantizeLinear": _dequantise,
    **{twin.kind: _fused for twin in TWINS.values()},
}
