"""The ResNet in linen, as a person would port it."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from flax.traverse_util import unflatten_dict

from paritylab.graph import Op
from paritylab_adapters.flax.side import FlaxSide
from paritylab_adapters.flax.tensors import to_jax
from paritylab_adapters.resnet.blueprint import Block, Blueprint, Layer, input_spec, trace_through
from paritylab_adapters.resnet.support import pads_itself, refuse_other_mistakes


class Named(nn.Module):
    """Gives a name to the layers or the function that `body` runs."""

    body: Callable[[Any], Any]

    @nn.compact  # type: ignore[untyped-decorator]
    def __call__(self, image: Any) -> Any:
        return self.body(image)


def build(blueprint: Blueprint) -> FlaxSide:
    refuse_other_mistakes(blueprint, "Flax", pad_modes=("edge", "reflect", "symmetric", "wrap"))
    model = Named(lambda image: trace_through(blueprint.parts, image, _apply, _in_block))
    variables = {}
    for layer in blueprint.layers():
        for role, stored in layer.op.weights.items():
            weight, name = np.asarray(stored), role
            if role == "weight":
                name = "scale" if layer.op.kind == "norm" else "kernel"
                weight = weight.transpose(2, 3, 1, 0) if weight.ndim == 4 else weight.T
            collection = "batch_stats" if role in ("mean", "var") else "params"
            variables[collection, *layer.name.split("."), name] = to_jax(weight)
    return FlaxSide(model, unflatten_dict(variables), input_spec("NHWC"))


def _in_block(block: Block, x: Any, run: Callable[[Any], Any]) -> Any:
    return Named(run, name=block.name.rpartition(".")[2])(x)


def _padded(x: Any, op: Op) -> tuple[Any, Any]:
    """The input, and the padding that is left to the layer."""
    settings = op.settings
    if pads_itself(op):
        return x, "SAME" if settings.get("same") else settings["padding"]
    mode = settings.get("pad_mode", "constant")
    value = {"constant_values": settings["pad_value"]} if mode == "constant" else {}
    return jnp.pad(x, [(0, 0), *settings["padding"], (0, 0)], mode, **value), "VALID"


def _apply(layer: Layer, inputs: list[Any]) -> Any:
    op, settings, x = layer.op, layer.op.settings, inputs[0]
    name = layer.name.rpartition(".")[2]
    learned = {"use_bias": "bias" in op.weights, "name": name}
    match op.kind:
        case "conv":
            features, _, *window = op.weights["weight"].shape
            x, padding = _padded(x, op)
            stride, dilation = settings["stride"], settings["dilation"]
            return nn.Conv(features, window, stride, padding, kernel_dilation=dilation, **learned)(
                x
            )
        case "norm":
            decay = 1 - settings["momentum"]
            return nn.BatchNorm(True, momentum=decay, epsilon=settings["eps"], **learned)(x)
        case "dense":
            return nn.Dense(op.weights["weight"].shape[0], **learned)(x)
        case "pool":

            def pool(x: Any) -> Any:
                x, padding = _padded(x, op)
                return nn.max_pool(x, settings["window"], settings["stride"], padding)

            return Named(pool, name=name)(x)
        case "adaptive_pool":
            return Named(lambda x: x.mean((1, 2), keepdims=True), name=name)(x)
        case "activation":
            return nn.relu(x)
        case "arithmetic":
            return x + inputs[1]
        case _:
            return x.reshape(len(x), -1)
