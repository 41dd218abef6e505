"""Find the chains of nodes in which exporters spell out one layer."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from paritylab.graph import Op
from paritylab_adapters.graph_files import as_written
from paritylab_adapters.onnx.graph import Graph, attributes

Reader = Callable[[Graph, list[Any], str], Op | None]


def fused(graph: Graph, first: Any) -> tuple[list[Any], str, Op] | None:
    """The nodes of a layer that starts here, its input and its op."""
    for spelling, read in _PATTERNS.items():
        if found := _chain(graph, first, spelling.split()):
            nodes, x = found
            if op := read(graph, nodes, x):
                return nodes, x, op
    return None


def _chain(graph: Graph, first: Any, types: list[str]) -> tuple[list[Any], str] | None:
    """Nodes of these types, each reading the last, with one input and one result between them."""
    if first.op_type != types[0]:
        return None
    nodes = [first]
    for wanted in types[1:]:
        following = (n for n in graph.readers[nodes[-1].output[0]] if n.op_type == wanted)
        if (node := next(following, None)) is None:
            return None
        nodes.append(node)
    inner = {node.output[0] for node in nodes[:-1]}
    outer = {name for node in nodes for name in node.input if name in graph.varying} - inner
    readers = (reader for name in inner for reader in graph.readers[name])
    private = all(reader in nodes for reader in readers) and inner.isdisjoint(graph.outputs)
    return (nodes, outer.pop()) if private and len(outer) == 1 else None


def _operand(graph: Graph, node: Any) -> Any:
    """The constant in an arithmetic node; NaN if it has none, or has it where it would not commute."""
    names = node.input if node.op_type in ("Add", "Mul") else node.input[1:]
    return next((graph.constants[n] for n in names if n in graph.constants), np.array(np.nan))


def _is(graph: Graph, node: Any, number: float) -> bool:
    operand = _operand(graph, node)
    return bool(operand.size == 1 and np.isclose(operand, operand.dtype.type(number), rtol=1e-6))


def _dense(graph: Graph, nodes: list[Any], x: str) -> Op | None:
    weight, bias = (_operand(graph, node) for node in nodes)
    fits = weight.ndim == 2 and bias.shape == weight.shape[1:]
    return Op("dense", {}, {"weight": weight.T, "bias": bias}) if fits else None


def _affine(graph: Graph, nodes: list[Any], trailing: bool) -> dict[str, Any] | None:
    """The weights of a final Mul and Add, which lie along the last axis or the channels."""
    found = {role: _operand(graph, node) for role, node in zip(("weight", "bias"), nodes)}
    for array in found.values():
        if array.size < 2 or array.shape[-1 if trailing else 0] != array.size:
            return None
    return {role: array.reshape(-1) for role, array in found.items()}


def _layer_norm(graph: Graph, nodes: list[Any], x: str) -> Op | None:
    mean, centre, power, variance, shift, root, divide, *rest = nodes
    wired = [*centre.input, *divide.input] == [x, mean.output[0], centre.output[0], root.output[0]]
    axes = [
        np.ravel(attributes(n).get("axes", _operand(graph, n))).tolist() for n in (mean, variance)
    ]
    kept = all(attributes(node).get("keepdims", 1) for node in (mean, variance))
    eps, weights = _operand(graph, shift), _affine(graph, rest, trailing=True)
    if not (wired and kept and axes == [[-1], [-1]] and _is(graph, power, 2)):
        return None
    if weights is None or eps.size != 1 or np.isnan(eps):
        return None
    return Op("norm", {"form": "layer", "axes": (-1,), "eps": as_written(eps.item())}, weights)


def _group_norm(graph: Graph, nodes: list[Any], x: str) -> Op | None:
    split, norm, _, *rest = nodes
    shape, weights = _operand(graph, split), _affine(graph, rest, trailing=False)
    scale, shift = (graph.constants.get(name, np.array(np.nan)) for name in norm.input[1:])
    plain = (scale == 1).all() and (shift == 0).all()
    if not (weights and plain and shape.tolist() == [0, scale.size, -1]):
        return None
    eps = as_written(attributes(norm).get("epsilon", 1e-5))
    return Op("norm", {"form": "group", "axes": (1,), "eps": eps, "groups": scale.size}, weights)


def _gelu(graph: Graph, nodes: list[Any], x: str) -> Op | None:
    divide, _, add, *products = nodes
    halved = any(_is(graph, node, 0.5) for node in products)
    gated = any(x in node.input for node in products)
    exact = _is(graph, divide, math.sqrt(2)) and _is(graph, add, 1)
    return Op("activation", {"function": "gelu"}) if halved and gated and exact else None


def _gated(function: str) -> Reader:
    def read(graph: Graph, nodes: list[Any], x: str) -> Op | None:
        return Op("activation", {"function": function}) if x in nodes[-1].input else None

    return read


_NORMALISE = "ReduceMean Sub Pow ReduceMean Add Sqrt Div"
_PATTERNS: dict[str, Reader] = {
    "MatMul Add": _dense,
    f"{_NORMALISE} Mul Add": _layer_norm,
    f"{_NORMALISE} Mul": _layer_norm,
    _NORMALISE: _layer_norm,
    "Reshape InstanceNormalization Reshape Mul Add": _group_norm,
    "Div Erf Add Mul Mul": _gelu,
    "Sigmoid Mul": _gated("silu"),
    "Softplus Tanh Mul": _gated("mish"),
}
