"""Products that take and give floats, but hold codes: the dynamic and the weight-only forms."""

from collections.abc import Callable, Sequence
from typing import Any

from onnx import helper

from paritylab.ops.quantisation import Quantisation, Quantiser
from paritylab_adapters.onnx.codes import Coding, in_blocks, transposed
from paritylab_adapters.onnx.graph import Graph, Kernel, attributes, changed

Product = tuple[Any, Kernel]
"""The float node that stands for a product, and what runs in its place."""

_DYNAMIC = Quantiser((0, 255), dynamic="range")
_TWINS = {"ConvInteger": "Conv", "MatMulInteger": "MatMul"}
_BLOCK = 32  # that ONNX Runtime gives a weight which has none


def _input(node: Any, place: int) -> str:
    return "".join(node.input[place : place + 1])


def _made_by(graph: Graph, name: str, *kinds: str) -> Any:
    node = graph.makers.get(name)
    return node if node is not None and node.op_type in kinds else None


def _twin(node: Any, kind: str, inputs: Sequence[str], result: str, **given: Any) -> Any:
    kept = [*(node.attribute if kind == "Conv" else ())]
    kept += [helper.make_attribute(*each) for each in given.items()]
    fields = {"input": list(filter(None, inputs)), "output": [result], "attribute": kept}
    return changed(node, op_type=kind, domain="", name=node.name.removesuffix("_quant"), **fields)


def _operand(
    graph: Graph, codes: str, scale: str, zero: str, axis: int, name: str
) -> tuple[str, Any] | None:
    """The float value behind an integer product's input, and the node that quantises it, if any."""
    if quantiser := _made_by(graph, codes, "DynamicQuantizeLinear"):
        return (
            (quantiser.input[0], quantiser)
            if list(quantiser.output) == [codes, scale, zero]
            else None
        )
    constants = graph.constants
    if not constants.keys() >= {codes, scale, *filter(None, [zero])}:
        return None
    coding = Coding.of(
        constants[scale].reshape(-1), constants.get(zero), constants[codes].dtype, axis
    )
    return graph.dequantised(name, codes, coding), None


def _dynamic(
    graph: Graph,
    product: Any,
    codings: Sequence[Sequence[str]],
    nodes: Sequence[Any],
    bias: str = "",
) -> Product | None:
    """`codings` has each input's scale and zero point, and `nodes` end in the float result."""
    kind, result = _TWINS.get(product.op_type, "MatMul"), nodes[-1].output[0]
    operands = [
        _operand(graph, codes, scale, zero, 0 if kind == "Conv" else -1, f"{result}/input{place}")
        for place, (codes, (scale, zero)) in enumerate(zip(product.input, codings))
    ]
    if not (operands[0] and operands[1] and operands[0][1]):
        return None
    names, makers = [operands[0][0], operands[1][0]], [operands[0][1], operands[1][1]]
    quantisers = list({maker.output[0]: maker for maker in makers if maker}.values())
    how = Quantisation(inputs=[[_DYNAMIC] for maker in makers if maker], kernel=product.op_type)
    twin = _twin(product, "Gemm" if bias else kind, [*names, bias], result)
    return twin, Kernel([*quantisers, *nodes], how)


def _rescaled(graph: Graph, node: Any) -> Product | None:
    """An integer product, cast to floats and multiplied by the product of its two scales."""
    for first, second in (node.input, node.input[::-1]):
        cast, scales = _made_by(graph, first, "Cast"), _made_by(graph, second, "Mul")
        if cast and scales and (product := _made_by(graph, cast.input[0], *_TWINS)):
            zeros, nodes = (_input(product, 2), _input(product, 3)), [product, cast, scales, node]
            orders = (list(zip(each, zeros)) for each in (scales.input, scales.input[::-1]))
            return next(
                filter(None, (_dynamic(graph, product, each, nodes) for each in orders)), None
            )
    return None


def _to_float(graph: Graph, node: Any) -> Product | None:
    codings = [(node.input[2 + place], _input(node, 4 + place)) for place in (0, 1)]
    return _dynamic(graph, node, codings, [node], _input(node, 6))


def _quantising_matmul(graph: Graph, node: Any) -> Product | None:
    (x, codes, scale), result = node.input[:3], node.output[0]
    if not (weight := _operand(graph, codes, scale, _input(node, 3), -1, f"{result}/weight")):
        return None
    how = Quantisation(inputs=[[_DYNAMIC]], kernel=node.op_type)
    return _twin(node, "Gemm", [x, weight[0], _input(node, 4)], result), Kernel([node], how)


def _candidates(block: int) -> list[Quantiser | None]:
    """By its accuracy level, MatMulNBits may round its input: to int8 in the weight's blocks."""
    by_peak = Quantiser((-127, 127), dynamic="peak", block=block)
    return [None, by_peak, Quantiser("float16"), Quantiser("bfloat16")]


def _n_bits(graph: Graph, node: Any) -> Product | None:
    given, result = attributes(node), node.output[0]
    packed, scales, zeros = (graph.constants.get(_input(node, place)) for place in (1, 2, 3))
    bits, block = given.get("bits", 4), given["block_size"]
    if packed is None or scales is None or _input(node, 4) or 8 % bits:
        return None
    matrix, grid = in_blocks(packed.reshape(given["N"], -1), scales, zeros, given["K"], bits, block)
    name = graph.constant(f"{result}/weight", matrix.T, transposed(grid, (1, 0)))
    candidates = _candidates(block)
    if given.get("accuracy_level") == 4:
        candidates[:2] = candidates[1::-1]
    bias = _input(node, 5)
    twin = _twin(node, "Gemm" if bias else "MatMul", [node.input[0], name, bias], result)
    return twin, Kernel([node], Quantisation(inputs=[candidates], kernel=node.op_type))


def _block_table(graph: Graph, node: Any) -> Product | None:
    given, result = attributes(node), node.output[0]
    table, _, scales, zeros = (graph.constants.get(_input(node, place)) for place in range(4))
    if table is None or scales is None or table.ndim != 2 or given.get("gather_axis", 0):
        return None
    name, block = f"{result}/table", given.get("block_size", 128)
    if table.dtype == "uint8":
        bits = given.get("bits", 4)
        graph.constant(
            name, *in_blocks(table, scales, zeros, table.shape[1] * 8 // bits, bits, block)
        )
    else:
        coding = Coding.of(scales, zeros, table.dtype, given.get("quantize_axis", 1), block)
        graph.dequantised(name, node.input[0], coding)
    twin = _twin(node, "Gather", [name, node.input[1]], result)
    return twin, Kernel([node], Quantisation(kernel=node.op_type))


def weight_only(graph: Graph, node: Any) -> Product | None:
    """A product with a dequantised weight, which ONNX Runtime may turn into a MatMulNBits."""
    weight = _input(node, 1)
    if node.op_type not in ("MatMul", "Gemm") or weight not in graph.dequantisers:
        return None
    grid = graph.grids[weight]
    how = Quantisation(inputs=[_candidates(max(grid.block or [_BLOCK]))], kernel=node.op_type)
    return node, Kernel([graph.dequantisers[weight], node], how)


PRODUCTS: dict[str, Callable[[Graph, Any], Product | None]] = {
    "DynamicQuantizeMatMul": _quantising_matmul,
    "GatherBlockQuantized": _block_table,
    "MatMulIntegerToFloat": _to_float,
    "MatMulNBits": _n_bits,
    "Mul": _rescaled,
}
