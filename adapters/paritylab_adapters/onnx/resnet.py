"""The ResNet as an ONNX graph, with its BatchNorms kept."""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from paritylab.graph import Op
from paritylab_adapters.onnx.paths import SCOPES
from paritylab_adapters.onnx.side import OnnxSide
from paritylab_adapters.resnet.blueprint import (
    KEYS,
    Block,
    Blueprint,
    Layer,
    input_spec,
    trace_through,
)
from paritylab_adapters.resnet.support import pads_itself, refuse_other_mistakes

_TYPES = {
    "activation": "Relu",
    "adaptive_pool": "GlobalAveragePool",
    "arithmetic": "Add",
    "conv": "Conv",
    "dense": "Gemm",
    "norm": "BatchNormalization",
    "pool": "MaxPool",
    "reshape": "Flatten",
}


class _Builder:
    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.weights: list[Any] = []
        self.scopes: list[str] = []

    def in_block(self, block: Block, x: str, run: Callable[[str], str]) -> str:
        self.scopes.append(block.name)
        result = run(x)
        self.scopes.pop()
        return result

    def apply(self, layer: Layer, inputs: list[str]) -> str:
        op, settings = layer.op, layer.op.settings
        given: dict[str, Any] = {"transB": 1} if op.kind == "dense" else {}
        if op.kind in ("conv", "pool"):
            given = {
                "kernel_shape": op.window,
                "strides": settings["stride"],
                "dilations": settings["dilation"],
            }
            if not pads_itself(op):
                inputs = [self._pad(layer, op, inputs[0])]
            elif settings.get("same"):
                given["auto_pad"] = "SAME_UPPER"
            else:
                given["pads"] = np.transpose(settings["padding"]).ravel().tolist()
        if op.kind == "norm":
            no_bias = np.zeros(op.weights["mean"].shape, np.float32)  # the operator needs one
            op = op.with_weights(bias=op.weights.get("bias", no_bias))
            given = {"epsilon": settings["eps"], "momentum": 1 - settings["momentum"]}
        roles = (role for role in KEYS if role in op.weights)
        weights = [self._constant(op.weights[role], f"{layer.name}.{KEYS[role]}") for role in roles]
        return self._node(layer, _TYPES[op.kind], [*inputs, *weights], **given)

    def _pad(self, layer: Layer, op: Op, x: str) -> str:
        mode = op.settings.get("pad_mode", "constant")
        widths = np.array([(0, 0), (0, 0), *op.settings["padding"]], np.int64).T.ravel()
        value = np.float32(op.settings.get("pad_value") or 0)
        return self._node(
            layer, "Pad", [x, self._constant(widths), self._constant(value)], mode=mode
        )

    def _constant(self, array: Any, name: str = "") -> str:
        name = name or f"constant_{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def _node(self, layer: Layer, kind: str, inputs: list[str], **given: Any) -> str:
        name = f"{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], name, **given))
        helper.set_metadata_props(self.nodes[-1], {SCOPES: str([*self.scopes, layer.name, name])})
        return name


def build(blueprint: Blueprint) -> OnnxSide:
    refuse_other_mistakes(blueprint, "ONNX", pad_modes=("edge", "reflect"))
    builder = _Builder()
    result = trace_through(blueprint.parts, "image", builder.apply, builder.in_block)
    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, ["N", 3, "H", "W"])
    logits = helper.make_tensor_value_info(result, TensorProto.FLOAT, None)
    graph = helper.make_graph(builder.nodes, blueprint.model, [image], [logits], builder.weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)
    return OnnxSide(model, first_input=input_spec("NCHW"))
