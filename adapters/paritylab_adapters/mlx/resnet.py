"""The ResNet in MLX's own layers, as a person would port it."""

from collections.abc import Sequence
from typing import Any

import mlx.core as mx
import numpy as np
from mlx import nn

from paritylab.graph import Op
from paritylab_adapters.mlx.side import MlxSide
from paritylab_adapters.mlx.tensors import to_mlx
from paritylab_adapters.resnet.blueprint import (
    KEYS,
    Block,
    Blueprint,
    Layer,
    input_spec,
    trace_through,
)
from paritylab_adapters.resnet.support import pads_itself, refuse_other_mistakes


class Chain(nn.Module):
    def __init__(self, parts: Sequence[Layer | Block]) -> None:
        super().__init__()
        self.__dict__["parts"] = parts  # as an attribute, MLX would search it for parameters
        for part in parts:
            if (
                module := Chain(part.parts) if isinstance(part, Block) else _layer(part.op)
            ) is not None:
                self[_name(part)] = module

    def __call__(self, image: Any) -> Any:
        return trace_through(
            self.parts, image, self._apply, lambda block, x, _: self[_name(block)](x)
        )

    def _apply(self, layer: Layer, inputs: list[Any]) -> Any:
        op, x = layer.op, inputs[0]
        if op.kind == "arithmetic":
            return x + inputs[1]
        if op.kind == "reshape":
            return x.flatten(1)
        if op.kind in ("conv", "pool") and _own_padding(op) is None:
            mode, value = op.settings.get("pad_mode", "constant"), op.settings.get("pad_value")
            unseen = -np.inf if op.kind == "pool" else 0
            widths = [(0, 0), *op.settings["padding"], (0, 0)]
            x = mx.pad(x, widths, mode, unseen if value is None else value)
        return self[_name(layer)](x)


class GlobalAveragePool(nn.Module):
    def __call__(self, x: Any) -> Any:
        return x.mean((1, 2), keepdims=True)


def build(blueprint: Blueprint) -> MlxSide:
    refuse_other_mistakes(blueprint, "MLX", pad_modes=("edge", "reflect", "symmetric"))
    model = Chain(blueprint.parts)
    model.eval()
    return MlxSide(model, input_spec("NHWC"))


def _name(part: Layer | Block) -> str:
    return part.name.rpartition(".")[2]


def _own_padding(op: Op) -> tuple[int, ...] | None:
    """MLX's layers can only pad both sides alike."""
    before, after = zip(*op.settings["padding"])
    return before if pads_itself(op) and before == after else None


def _layer(op: Op) -> Any:
    settings = op.settings
    match op.kind:
        case "conv":
            outputs, inputs, *window = op.weights["weight"].shape
            sliding = settings["stride"], _own_padding(op) or 0, settings["dilation"]
            layer = nn.Conv2d(inputs, outputs, tuple(window), *sliding, bias=False)
        case "dense":
            layer = nn.Linear(*op.weights["weight"].shape[::-1], bias=False)
        case "norm":
            layer = nn.BatchNorm(op.weights["mean"].shape[0], settings["eps"], settings["momentum"])
        case "pool":
            return nn.MaxPool2d(settings["window"], settings["stride"], _own_padding(op) or 0)
        case "adaptive_pool":
            return GlobalAveragePool()
        case "activation":
            return nn.ReLU()
        case _:
            return None
    for role, stored in op.weights.items():
        weight = np.asarray(stored)
        layer[KEYS[role]] = to_mlx(np.moveaxis(weight, 1, -1) if weight.ndim == 4 else weight)
    return layer
