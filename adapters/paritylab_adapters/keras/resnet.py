"""The ResNet in ordinary Keras layers, as a person would port it."""

from typing import Any

import keras
import numpy as np
from keras import layers

from paritylab.graph import Op
from paritylab_adapters.keras.side import KerasSide
from paritylab_adapters.resnet.blueprint import Blueprint, Layer, input_spec, trace_through


def build(blueprint: Blueprint) -> KerasSide:
    shared: dict[tuple[str, str], Any] = {}

    def apply(layer: Layer, inputs: list[Any]) -> Any:
        op, x = layer.op, inputs[0] if len(inputs) == 1 else inputs
        name = layer.name.replace(".", "_") if keras.backend.backend() == "torch" else layer.name
        if op.kind in ("conv", "pool") and not op.settings.get("same"):
            x = _padded(x, op, f"{name}_pad")
        if (name, op.kind) not in shared:
            shared[name, op.kind] = _layer(op, name)
        return shared[name, op.kind](x)

    image = keras.Input((None, None, 3), name="image")
    model = keras.Model(image, trace_through(blueprint.parts, image, apply), name=blueprint.model)
    return KerasSide(model, first_input=input_spec("NHWC"))


def _padded(x: Any, op: Op, name: str) -> Any:
    padding, mode = op.settings["padding"], op.settings.get("pad_mode", "constant")
    # Zeros do for the max-pool too, since its input comes from a ReLU.
    value = op.settings.get("pad_value") or 0.0
    if not np.any(padding):
        return x
    if mode == "constant" and not value:
        return layers.ZeroPadding2D(padding, name=name)(x)
    if (
        mode == "edge"
    ):  # Keras has no such mode, but mirroring one pixel at a time comes to the same
        for done in range(np.max(padding)):
            x = keras.ops.pad(
                x, [(0, 0), *np.greater(padding, done).astype(int).tolist(), (0, 0)], "symmetric"
            )
        return x
    return keras.ops.pad(x, [(0, 0), *padding, (0, 0)], mode, value if mode == "constant" else None)


def _given(op: Op, role: str) -> Any:
    """An initializer that yields the trained weight, so that no random one is made first."""
    if role not in op.weights:
        return "zeros"
    weight = np.asarray(op.weights[role])
    weight = weight.transpose(2, 3, 1, 0) if weight.ndim == 4 else weight.T
    return lambda shape, dtype=None: keras.ops.convert_to_tensor(np.array(weight, order="C"), dtype)


def _layer(op: Op, name: str) -> Any:
    settings = op.settings
    padding = "same" if settings.get("same") else "valid"
    learned = {"use_bias": "bias" in op.weights, "name": name}
    match op.kind:
        case "conv":
            filters, _, *window = op.weights["weight"].shape
            return layers.Conv2D(
                filters,
                window,
                settings["stride"],
                padding,
                dilation_rate=settings["dilation"],
                kernel_initializer=_given(op, "weight"),
                bias_initializer=_given(op, "bias"),
                **learned,
            )
        case "dense":
            return layers.Dense(
                op.weights["weight"].shape[0],
                kernel_initializer=_given(op, "weight"),
                bias_initializer=_given(op, "bias"),
                **learned,
            )
        case "norm":
            roles = {
                "gamma": "weight",
                "beta": "bias",
                "moving_mean": "mean",
                "moving_variance": "var",
            }
            given = {
                f"{variable}_initializer": _given(op, role) for variable, role in roles.items()
            }
            return layers.BatchNormalization(
                epsilon=settings["eps"], momentum=1 - settings["momentum"], name=name, **given
            )
        case "pool":
            return layers.MaxPooling2D(settings["window"], settings["stride"], padding, name=name)
        case "activation":
            return layers.ReLU(name=name)
        case "arithmetic":
            return layers.Add(name=name)
        case "adaptive_pool":
            return layers.GlobalAveragePooling2D(keepdims=True, name=name)
        case _:
            return layers.Flatten(name=name)
