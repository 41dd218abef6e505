"""Spell out the nodes that hold several layers, so that each layer can be seen and compared.

The fused kernels themselves still run when the whole model is checked as it is shipped.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from paritylab_adapters.onnx.codes import Coding
from paritylab_adapters.onnx.graph import Graph, Kernel, attributes, changed

_CONTRIB = "com.microsoft"
_GIVE_LENGTHS = ("EmbedLayerNormalization", "QEmbedLayerNormalization", "ReduceSum")


def _ints(*values: int) -> Any:
    return np.array(values, np.int64)


class _Writer:
    """Makes the nodes that take one node's place."""

    def __init__(self, graph: Graph, node: Any) -> None:
        self.graph, self.node, self.given = graph, node, attributes(node)
        self.nodes: list[Any] = []
        self.inputs, self.outputs = ([*names, *[""] * 10] for names in (node.input, node.output))
        self._count = 0

    def name(self) -> str:
        self._count += 1
        return f"{next(filter(None, self.outputs))}/{self._count}"

    def __call__(self, kind: str, *inputs: Any, to_be: str = "", **given: Any) -> str:
        """Add a node, and give its result's name. An input that is not a name is a constant."""
        names = [
            x if isinstance(x, str) else self.graph.constant(self.name(), np.asarray(x))
            for x in inputs
        ]
        while not names[-1]:
            names.pop()
        node = helper.make_node(kind, names, [to_be or self.name()], self.node.name, **given)
        node.metadata_props.extend(self.node.metadata_props)
        self.nodes.append(node)
        return str(node.output[0])

    def add(self, x: str, *others: str, to_be: str = "") -> str:
        """Those with no name are left out."""
        terms = list(filter(None, others))
        for at, term in enumerate(terms, 1):
            x = self("Add", x, term, to_be=to_be * (at == len(terms)))
        return x

    def uses(self, *places: int) -> bool:
        """Whether anything reads one of these outputs."""
        names = filter(None, (self.outputs[place] for place in places))
        return any(self.graph.readers[name] or name in self.graph.outputs for name in names)

    def positions(self, x: str) -> str:
        length = self("Gather", self("Shape", x), np.int64(1))
        return self("Range", np.int64(0), length, np.int64(1))


def _skip_norm(write: _Writer) -> bool:
    x, skip, weight, *rest = write.inputs
    is_rms = "Simplified" in write.node.op_type
    shift, bias = ("", *rest)[:2] if is_rms else rest[:2]
    total = write.add(x, bias, skip, to_be=write.outputs[3])
    kind, eps = write.node.op_type.removeprefix("Skip"), write.given.get("epsilon", 1e-12)
    write(kind, total, weight, shift, to_be=write.outputs[0], epsilon=eps)
    return not write.uses(1, 2)


def _biased_gelu(write: _Writer) -> bool:
    kind = "Gelu" if write.node.op_type == "BiasGelu" else "FastGelu"
    write(kind, write.add(*write.inputs[:2]), to_be=write.outputs[0], domain=_CONTRIB)
    return True


def _embeddings(write: _Writer) -> bool:
    ids, segments, words, places, kinds, weight, bias, mask, positions = write.inputs[:9]
    total = write.add(
        write("Gather", words, ids),
        segments and write("Gather", kinds, segments),
        write("Gather", places, positions or write.positions(ids)),
        to_be=write.outputs[2],
    )
    eps = write.given.get("epsilon", 1e-12)
    write("LayerNormalization", total, weight, bias, to_be=write.outputs[0], epsilon=eps)
    if mask and write.uses(1):
        axes = ([_ints(1)], {}) if write.graph.opset >= 13 else ([], {"axes": [1]})
        write("ReduceSum", mask, *axes[0], to_be=write.outputs[1], keepdims=0, **axes[1])
    return bool(mask) or not write.uses(1)


def _quantised_embeddings(write: _Writer) -> bool:
    """Its five weights are codes, whose scales and zero points follow the mask."""
    graph, inputs = write.graph, write.inputs
    for place in (place for place in range(2, 7) if inputs[place]):
        scale, zero = (graph.constants[inputs[place + step]] for step in (6, 11))
        inputs[place] = graph.dequantised(write.name(), inputs[place], Coding.of(scale, zero, None))
    inputs[8] = ""  # it takes no position ids
    return _embeddings(write)


def _activated(write: _Writer) -> bool:
    """FusedConv and FusedGemm."""
    given = dict(write.given)
    function, parameters = given.pop("activation", ""), given.pop("activation_params", [])
    named = {
        key: given.pop(f"activation_{key}")
        for key in ("alpha", "beta")
        if f"activation_{key}" in given
    }
    layer = write(write.node.op_type.removeprefix("Fused"), *write.inputs[:3], **given)
    bounds = map(np.float32, parameters if function == "Clip" else ())
    named |= dict(zip(("alpha", "beta"), () if function == "Clip" else parameters))
    write(function, write.add(layer, write.inputs[3]), *bounds, to_be=write.outputs[0], **named)
    return function in ("Relu", "Sigmoid", "Tanh", "LeakyRelu", "HardSigmoid") or (
        function == "Clip" and write.graph.opset >= 11
    )


def _scaled_product(write: _Writer) -> bool:
    product = write("MatMul", *write.inputs[:2])
    alpha = write("Cast", np.float32(write.given.get("alpha", 1)), to=_float_type(write.graph))
    write("Mul", product, alpha, to_be=write.outputs[0])
    return not any(value for name, value in write.given.items() if name.startswith("trans"))


def _float_type(graph: Graph) -> int:
    """The type that the model computes in, taken from its largest weight."""
    floats = (
        x for x in graph.constants.values() if getattr(x, "dtype", "") in ("float16", "float32")
    )
    largest = max(floats, key=np.size, default=np.float32(0))
    return int(helper.np_dtype_to_tensor_dtype(largest.dtype))


def _attend(write: _Writer, projections: list[str], mask: str, bias: str, width: int) -> None:
    """Each projection is [N, T, width]. A mask is [N, T], or each item's length."""
    given, heads, dtype = write.given, write.given["num_heads"], _float_type(write.graph)

    def number(value: float) -> str:
        return write(
            "Cast",
            np.float32(max(value, np.finfo(helper.tensor_dtype_to_np_dtype(dtype)).min)),
            to=dtype,
        )

    split = (write("Reshape", x, _ints(0, 0, heads, -1)) for x in projections)
    query, key, value = (write("Transpose", x, perm=[0, 2, 1, 3]) for x in split)
    scores = write("MatMul", query, write("Transpose", key, perm=[0, 1, 3, 2]))
    scores = write("Mul", scores, number(given.get("scale") or (width // heads) ** -0.5))
    scores, places = write.add(scores, bias), write.positions(projections[1])
    hidden = []
    if mask:
        column = write("Cast", write("Reshape", mask, _ints(0, 1, 1, -1)), to=TensorProto.INT64)
        if _mask_form(write.graph, mask) == "lengths":
            hidden.append(write("Not", write("Less", places, column)))
        else:
            hidden.append(write("Equal", column, np.int64(0)))
    if given.get("unidirectional"):
        hidden.append(write("Less", write("Reshape", places, _ints(-1, 1)), places))
    for each in hidden:
        fill = number(given.get("mask_filter_value", -10000.0))
        scores = write("Add", scores, write("Where", each, fill, number(0)))
    mixed = write("MatMul", write("Softmax", scores, axis=3), value)
    joined = write("Transpose", mixed, perm=[0, 2, 1, 3])
    write("Reshape", joined, _ints(0, 0, -1), to_be=write.outputs[0])


def _attention(write: _Writer) -> bool:
    """Attention and QAttention, whose one matrix makes the queries, keys and values."""
    graph, given, (x, weight, bias, *rest) = write.graph, write.given, write.inputs
    is_quantised = write.node.op_type == "QAttention"
    mask, past, extra = (rest[2], rest[5], "") if is_quantised else rest[:3]
    unusual = past or given.get("do_rotary") or len(set(given.get("qkv_hidden_sizes", []))) > 1
    if (
        unusual
        or weight not in graph.constants
        or write.uses(1)
        or (mask and not _mask_form(graph, mask))
    ):
        return False
    if is_quantised:
        codings = (*rest[:2], *rest[3:5])
        fused = write("MatMulIntegerToFloat", x, weight, *codings, bias, domain=_CONTRIB)
    else:
        fused = write.add(write("MatMul", x, weight), bias)
    width = graph.constants[weight].shape[1] // 3
    ends = ((_ints(at), _ints(at + width)) for at in range(0, 3 * width, width))
    _attend(write, [write("Slice", fused, *each, _ints(2)) for each in ends], mask, extra, width)
    return True


def _mask_form(graph: Graph, name: str) -> str | None:
    """None for the forms that can only be told apart by their shapes, which are not known yet."""
    while name in graph.makers and graph.makers[name].op_type == "Cast":
        name = graph.makers[name].input[0]
    ranks = {value.name: len(value.type.tensor_type.shape.dim) for value in graph.inputs}
    if name in graph.makers and graph.makers[name].op_type in _GIVE_LENGTHS:
        return "lengths"
    return "positions" if ranks.get(name) == 2 else None


def _recurrent(write: _Writer) -> bool:
    """The node gives its directions side by side, as other frameworks do, and is then reshaped."""
    node, graph, sequence = write.node, write.graph, write.outputs[0]
    used = [write.uses(place) for place in range(3)]
    names = [name * is_used for name, is_used in zip(write.outputs, used)]
    joined, kernel = f"{sequence}/joined" * used[0], _Writer(graph, changed(node, name=""))
    kernel.nodes.append(
        changed(node, output=[f"{sequence}/apart" * used[0], *names[1 : len(node.output)]])
    )
    twin = changed(node, output=list(filter(None, [joined, *names[1:]])))
    returns = " ".join(name for name, is_used in zip(("sequence", "h", "c"), used) if is_used)
    is_given_state = not graph.varying.isdisjoint(write.inputs[5:7])
    twin.attribute.append(helper.make_attribute("returns", returns))
    twin.attribute.append(helper.make_attribute("is_given_state", is_given_state))
    write.nodes.append(twin)
    if joined:
        apart = kernel(
            "Transpose", f"{sequence}/apart", perm=[0, 2, 1, 3], to_be=f"{sequence}/turned"
        )
        kernel("Reshape", apart, _ints(0, 0, -1), to_be=joined)
        shape = graph.constant(f"{sequence}/shape", _ints(0, 0, -1, write.given["hidden_size"]))
        turned = write("Reshape", joined, shape, to_be=f"{sequence}/split")
        write("Transpose", turned, perm=[0, 2, 1, 3], to_be=sequence)
    if returns:
        graph.kernels[twin.output[0]] = Kernel(kernel.nodes)
    return bool(returns)


_RULES: dict[tuple[str, str], Callable[[_Writer], bool]] = {
    **{("", kind): _recurrent for kind in ("GRU", "LSTM", "RNN")},
    (_CONTRIB, "Attention"): _attention,
    (_CONTRIB, "BiasGelu"): _biased_gelu,
    (_CONTRIB, "EmbedLayerNormalization"): _embeddings,
    (_CONTRIB, "FastGelu"): _biased_gelu,
    (_CONTRIB, "FusedConv"): _activated,
    (_CONTRIB, "FusedGemm"): _activated,
    (_CONTRIB, "FusedMatMul"): _scaled_product,
    (_CONTRIB, "QAttention"): _attention,
    (_CONTRIB, "QEmbedLayerNormalization"): _quantised_embeddings,
    (_CONTRIB, "SkipLayerNormalization"): _skip_norm,
    (_CONTRIB, "SkipSimplifiedLayerNormalization"): _skip_norm,
}


def spell_out(graph: Graph) -> None:
    """A rule that gives False does not cover that form of its node, which then stays whole."""
    nodes = []
    for node in graph.nodes:
        rule = _RULES.get((node.domain, node.op_type)) if graph.varies(node) else None
        is_spelt = rule and rule(write := _Writer(graph, node))
        nodes += write.nodes if is_spelt else [node]
    graph.replace_nodes(nodes)
