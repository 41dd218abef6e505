"""The dynamic and the weight-only forms: products that hold codes, but take and give floats."""

from collections.abc import Sequence
from typing import Any

from paritylab.ops.quantisation import Quantisation, Quantiser
from paritylab_adapters.onnx.codes import Coding, in_blocks, transposed
from paritylab_adapters.onnx.graph import Graph, Kernel, attributes, changed, input_at
from paritylab_adapters.onnx.quantised.float_graph import FloatGraph

_DYNAMIC = Quantiser((0, 255), dynamic="range")
_BLOCK = 32  # that ONNX Runtime gives a weight which has none


def _made_by(graph: Graph, name: str, *kinds: str) -> Any:
    node = graph.makers.get(name)
    return node if node is not None and node.op_type in kinds else None


def _twin(node: Any, kind: str, inputs: Sequence[str], result: str) -> Any:
    """A Gemm here takes inputs of any rank. With no bias it is a MatMul."""
    names = list(filter(None, inputs))
    return changed(
        node,
        op_type="MatMul" if kind == "Gemm" and len(names) == 2 else kind,
        domain="",
        name=node.name.removesuffix("_quant"),
        input=names,
        output=[result],
        attribute=node.attribute if kind == "Conv" else [],
    )


def _weight(graph: Graph, names: Sequence[str], axis: int, new_name: str) -> str | None:
    """The dequantised constant for the names of codes, a scale and a zero point, if they are fixed."""
    if not graph.constants.keys() >= set(filter(None, names)):
        return None
    codes, scale, zero = map(graph.constants.get, names)
    assert codes is not None and scale is not None
    return graph.dequantised(new_name, names[0], Coding.of(scale.ravel(), zero, codes.dtype, axis))


def _dynamic(
    floats: FloatGraph,
    product: Any,
    operands: Sequence[Sequence[str]],
    nodes: Sequence[Any],
    bias: str = "",
) -> bool:
    """Each operand is the names of its codes, scale and zero point. `nodes` end in the result."""
    graph, result = floats.graph, nodes[-1].output[0]
    kind, axis = ("Conv", 0) if product.op_type == "ConvInteger" else ("Gemm", -1)
    inputs, quantisers = [], []
    for names in operands:
        quantiser = _made_by(graph, names[0], "DynamicQuantizeLinear")
        if quantiser and list(quantiser.output) == list(names):
            inputs.append(quantiser.input[0])
            quantisers.append(quantiser)
        elif quantisers and (weight := _weight(graph, names, axis, f"{result}/weight")):
            inputs.append(weight)
        else:
            return False
    how = Quantisation(inputs=[[_DYNAMIC]] * len(quantisers), kernel=product.op_type)
    once = {each.output[0]: each for each in quantisers}.values()
    floats.add(_twin(product, kind, [*inputs, bias], result), Kernel([*once, *nodes], how))
    return True


def _rescaled(floats: FloatGraph, node: Any) -> bool:
    """An integer product, cast to floats and multiplied by the product of its two scales."""
    graph = floats.graph
    for first, second in (node.input, node.input[::-1]):
        cast, scales = _made_by(graph, first, "Cast"), _made_by(graph, second, "Mul")
        product = cast and _made_by(graph, cast.input[0], "ConvInteger", "MatMulInteger")
        for order in (scales.input, scales.input[::-1]) if product and scales else ():
            operands = [(product.input[at], order[at], input_at(product, 2 + at)) for at in (0, 1)]
            if _dynamic(floats, product, operands, [product, cast, scales, node]):
                return True
    return False


def _to_float(floats: FloatGraph, node: Any) -> bool:
    operands = [[input_at(node, at + step) for step in (0, 2, 4)] for at in (0, 1)]
    return _dynamic(floats, node, operands, [node], input_at(node, 6))


def _quantising_matmul(floats: FloatGraph, node: Any) -> bool:
    result, names = node.output[0], [input_at(node, at) for at in (1, 2, 3)]
    if not (weight := _weight(floats.graph, names, -1, f"{result}/weight")):
        return False
    twin = _twin(node, "Gemm", [node.input[0], weight, input_at(node, 4)], result)
    floats.add(twin, Kernel([node], Quantisation(inputs=[[_DYNAMIC]], kernel=node.op_type)))
    return True


def _candidates(block: int) -> list[Quantiser | None]:
    """By its accuracy level, MatMulNBits may round its input: to int8 in the weight's blocks."""
    by_peak = Quantiser((-127, 127), dynamic="peak", block=block)
    return [None, by_peak, Quantiser("float16"), Quantiser("bfloat16")]


def _n_bits(floats: FloatGraph, node: Any) -> bool:
    graph, given, result = floats.graph, attributes(node), node.output[0]
    packed, scales, zeros = (graph.constants.get(input_at(node, at)) for at in (1, 2, 3))
    bits, block = given.get("bits", 4), given["block_size"]
    if packed is None or scales is None or input_at(node, 4) or 8 % bits:
        return False
    matrix, grid = in_blocks(packed.reshape(given["N"], -1), scales, zeros, given["K"], bits, block)
    weight = graph.constant(f"{result}/weight", matrix.T, transposed(grid, (1, 0)))
    candidates = _candidates(block)
    if given.get("accuracy_level") == 4:
        candidates[:2] = candidates[1::-1]
    twin = _twin(node, "Gemm", [node.input[0], weight, input_at(node, 5)], result)
    floats.add(twin, Kernel([node], Quantisation(inputs=[candidates], kernel=node.op_type)))
    return True


def _block_table(floats: FloatGraph, node: Any) -> bool:
    graph, given, result = floats.graph, attributes(node), node.output[0]
    table, scales, zeros = (graph.constants.get(input_at(node, at)) for at in (0, 2, 3))
    if table is None or scales is None or table.ndim != 2 or given.get("gather_axis", 0):
        return False
    name, block, bits = f"{result}/table", given.get("block_size", 128), given.get("bits", 4)
    if table.dtype == "uint8":
        columns = table.shape[1] * 8 // bits
        graph.constant(name, *in_blocks(table, scales, zeros, columns, bits, block))
    else:
        coding = Coding.of(scales, zeros, table.dtype, given.get("quantize_axis", 1), block)
        graph.dequantised(name, node.input[0], coding)
    twin = _twin(node, "Gather", [name, node.input[1]], result)
    floats.add(twin, Kernel([node], Quantisation(kernel=node.op_type)))
    return True


def weight_only(floats: FloatGraph, node: Any) -> bool:
    """A product with a dequantised weight, which ONNX Runtime may turn into a MatMulNBits."""
    graph, weight = floats.graph, input_at(node, 1)
    if node.op_type not in ("MatMul", "Gemm") or weight not in graph.dequantisers:
        return False
    block = max(graph.grids[weight].block or [_BLOCK])
    how = Quantisation(inputs=[_candidates(block)], kernel=node.op_type)
    floats.add(node, Kernel([graph.dequantisers[weight], node], how))
    return True


RULES = {
    "DynamicQuantizeMatMul": _quantising_matmul,
    "GatherBlockQuantized": _block_table,
    "MatMulIntegerToFloat": _to_float,
    "MatMulNBits": _n_bits,
    "Mul": _rescaled,
}
