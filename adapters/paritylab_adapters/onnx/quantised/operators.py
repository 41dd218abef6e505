"""The QOperator form: nodes that take and give codes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from paritylab_adapters.onnx.codes import Coding
from paritylab_adapters.onnx.graph import Kernel, attributes, changed, input_at
from paritylab_adapters.onnx.quantised.float_graph import FloatGraph, giving_codes


class Twin(NamedTuple):
    """A node's float counterpart, and where the node takes what. A zero point follows each scale."""

    kind: str
    codes: Sequence[int]  # each followed by its scale
    output_scale: int
    bias: int | None = None


_OF_ONE_INPUT = ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax")
TWINS = {
    "QGemm": Twin("Gemm", (0, 3), 7, bias=6),
    "QLinearConcat": Twin("Concat", range(2, 1 << 16, 3), 0),
    "QLinearConv": Twin("Conv", (0, 3), 6, bias=8),
    "QLinearWhere": Twin("Where", (1, 4), 7),
    **{f"QLinear{kind}": Twin(kind, (0, 3), 6) for kind in ("Add", "MatMul", "Mul")},
    **{f"QLinear{kind}": Twin(kind, (0,), 3) for kind in _OF_ONE_INPUT},
}
_MOVE_CODES = (
    *("DepthToSpace", "Expand", "Flatten", "Gather", "Identity", "MaxPool", "Reshape", "Slice"),
    *("SpaceToDepth", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"),
)


def _moved(floats: FloatGraph, node: Any) -> bool:
    """Moving codes and moving what they stand for come to the same."""
    source = node.input[0]
    coding = _table_coding(floats, node) or floats.coded.get(source)
    if not (coding and coding.is_single):
        return False
    if source in floats.graph.constants:
        table = floats.graph.dequantised(f"{source}/floats", source, coding)
        node = changed(node, input=[table, *node.input[1:]])
    for name in node.output[: 1 if node.op_type == "MaxPool" else None]:
        floats.coded[name] = floats.on_grid[name] = coding
    floats.add(node)
    return True


def _table_coding(floats: FloatGraph, node: Any) -> Coding | None:
    """A table of codes does not say what they stand for. The reader of its rows does."""
    graph, rows = floats.graph, node.output[0]
    for reader in graph.readers[rows] if graph.is_lookup(node) else ():
        if reader.op_type == "DequantizeLinear" or reader.op_type in TWINS:
            at = list(reader.input).index(rows) + 1
            return graph.coding(reader, at, graph.constants[node.input[0]].dtype)
    return None


def _keeping_its_grid(floats: FloatGraph, node: Any) -> bool:
    """Pad and Resize, which work on codes without knowing it."""
    graph, inputs, coding = floats.graph, list(node.input), floats.coded.get(node.input[0])
    if not (coding and coding.is_single):
        return False
    if node.op_type == "Pad":
        fill = graph.constants.get(input_at(node, 2), np.zeros((), coding.zero.dtype))
        inputs[2:3] = [graph.constant(f"{node.output[0]}/fill", coding.dequantise(fill))]
    _add_twin(floats, node, changed(node, input=inputs), {0: (inputs[0], coding)}, coding)
    return True


def _input_codings(floats: FloatGraph, node: Any) -> dict[int, Coding] | None:
    """By each input's place. None unless all are constants or codes that can be followed."""
    graph, twin, found = floats.graph, TWINS[node.op_type], {}
    by_column = twin.kind == "MatMul" or (
        twin.kind == "Gemm" and not attributes(node).get("transB")
    )
    for place in (place for place in twin.codes if place < len(node.input)):
        name = node.input[place]
        codes = floats.coded[name].zero if name in floats.coded else graph.constants.get(name)
        coding = (
            None if codes is None else graph.coding(node, place + 1, codes.dtype, int(by_column))
        )
        if not coding or not (name in graph.constants or floats.can_read(name, coding)):
            return None
        found[place] = coding
    return found


def _on_codes(floats: FloatGraph, node: Any) -> bool:
    graph, twin, given, result = floats.graph, TWINS[node.op_type], attributes(node), node.output[0]
    if given.get("channels_last") or not (codings := _input_codings(floats, node)):
        return False
    output = graph.coding(node, twin.output_scale, codings[twin.codes[0]].zero.dtype)
    if not output and input_at(node, twin.output_scale):
        return False
    inputs, varying = [node.input[0]] * (twin.kind == "Where"), {}
    for place, coding in codings.items():
        name, new = node.input[place], f"{result}/input{place}"
        if name in graph.constants:
            inputs.append(graph.dequantised(new, name, coding))
        else:
            inputs.append(floats.read(node, name, coding, new))
            varying[place] = inputs[-1], coding
    if twin.bias and (bias := input_at(node, twin.bias)):
        scale = codings[0].scale * codings[3].scale * np.float32(given.get("alpha", 1))
        inputs.append(
            graph.dequantised(f"{result}/bias", bias, Coding.of(scale, None, "int32", -1))
        )
    kept = [each for each in node.attribute if each.name not in ("channels_last", "opset")]
    name = node.name.removesuffix("_quant")
    plain = changed(node, op_type=twin.kind, name=name, domain="", input=inputs, attribute=kept)
    _add_twin(floats, node, plain, varying, output)
    return True


def _add_twin(
    floats: FloatGraph,
    node: Any,
    twin: Any,
    inputs: Mapping[int, tuple[str, Coding]],
    output: Coding | None,
) -> None:
    """`node` runs on the codes of these float `inputs`, and gives codes if it has an `output`."""
    result, names, nodes = node.output[0], list(node.input), []
    for place, (name, coding) in inputs.items():
        names[place] = f"{result}/codes{place}"
        nodes.append(floats.quantising(name, names[place], coding))
    how = giving_codes(twin, node.op_type, output)
    if not output:
        floats.add(twin, Kernel([*nodes, changed(node, input=names)], how))
        return
    made, codes = f"{result}/kernel", f"{result}/kernel/codes"
    nodes += [changed(node, input=names, output=[codes]), floats.dequantising(codes, made, output)]
    floats.add(changed(twin, output=[made]), Kernel(nodes, how))
    floats.add_rounding(made, result, output)  # its clipping may stand for a ReLU
    floats.coded[result] = output


RULES = {
    **dict.fromkeys(_MOVE_CODES, _moved),
    **dict.fromkeys(("Pad", "Resize"), _keeping_its_grid),
    **dict.fromkeys(TWINS, _on_codes),
}
