"""The ResNet in ordinary Keras layers, as a person would port it."""

from typing import Any

import keras
import numpy as np
from keras import layers

from paritylab.core.errors import ParityError
from paritylab.graph import Op
from paritylab_adapters.keras.side import KerasSide
from paritylab_adapters.resnet.blueprint import Blueprint, Layer, input_spec, trace_through


class HandWrittenNorm(layers.BatchNormalization):
    """BatchNormalization at inference, with a formula that Keras's own layer does not offer."""

    def __init__(self, eps_outside: bool, weight_offset: float, **settings: Any) -> None:
        super().__init__(**settings)
        self.eps_outside, self.weight_offset = eps_outside, weight_offset

    def call(self, x: Any) -> Any:
        inside, outside = (0.0, self.epsilon) if self.eps_outside else (self.epsilon, 0.0)
        spread = keras.ops.sqrt(self.moving_variance + inside) + outside
        scaled = (x - self.moving_mean) / spread * (self.gamma + self.weight_offset)
        return scaled + self.beta if self.center else scaled


def build(blueprint: Blueprint) -> KerasSide:
    made: dict[str, tuple[Op, Any]] = {}
    # One layer's `training=True` carries over to the later ones, unless they have their own.
    mixes_modes = not all(layer.op.settings.get("running", True) for layer in blueprint.layers())

    def apply(layer: Layer, inputs: list[Any]) -> Any:
        op, x = layer.op, inputs[0] if len(inputs) == 1 else inputs
        name = layer.name.replace(".", "_") if keras.backend.backend() == "torch" else layer.name
        if op.kind == "identity":
            return x
        if op.kind == "slice":
            return layers.Lambda(lambda image: image[..., ::-1], name=name)(x)
        if op.kind in ("conv", "pool") and not op.settings.get("same"):
            x = _padded(x, op, f"{name}_pad")
        while name in made and made[name][0].settings != op.settings:
            name += "_other"  # a block shares one ReLU layer, unless a call of it was changed
        if name not in made:
            made[name] = op, _layer(op, name)
        if op.kind == "norm" and mixes_modes:
            return made[name][1](x, training=not op.settings["running"])
        return made[name][1](x)

    image = keras.Input((None, None, 3), name="image")
    model = keras.Model(image, trace_through(blueprint.parts, image, apply), name=blueprint.model)
    return KerasSide(model, first_input=input_spec("NHWC"))


def _padded(x: Any, op: Op, name: str) -> Any:
    padding, mode = op.settings["padding"], op.settings.get("pad_mode", "constant")
    # Zeros do for the max-pool too, since its input comes from a ReLU.
    value = op.settings.get("pad_value") or 0.0
    if op.settings.get("ceil"):  # room for one last window, which Keras would drop
        padding = tuple((a, b + step - 1) for (a, b), step in zip(padding, op.settings["stride"]))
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

    def initializer(shape: Any, dtype: Any = None) -> Any:
        tensor = keras.ops.convert_to_tensor(np.array(weight, order="C"), dtype)
        order = (*range(2, weight.ndim), 1, 0)  # the backend transposes faster than NumPy does
        return keras.ops.transpose(tensor, order) if weight.ndim > 1 else tensor

    return initializer


def _layer(op: Op, name: str) -> Any:
    settings = op.settings
    padding = "same" if settings.get("same") else "valid"
    learned = {"use_bias": "bias" in op.weights, "name": name}
    match op.kind:
        case "conv":
            filters, _, *window = op.weights["weight"].shape
            if min(max(settings["stride"]), max(settings["dilation"])) > 1:
                raise _refusal(name, "a convolution with both a stride and a dilation")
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
            given |= {"epsilon": settings["eps"], "momentum": 1 - settings["momentum"]}
            given |= {"center": "bias" in op.weights, "name": name}
            formula = settings.get("eps_outside", False), settings.get("weight_offset", 0.0)
            if any(formula) and not settings["running"]:
                raise _refusal(name, "another norm formula in training mode")
            return (
                HandWrittenNorm(*formula, **given)
                if any(formula)
                else layers.BatchNormalization(**given)
            )
        case "pool":
            return layers.MaxPooling2D(settings["window"], settings["stride"], padding, name=name)
        case "activation":
            return _activation(op, name)
        case "softmax":
            return layers.Softmax(name=name)
        case "arithmetic" if "operand" in op.weights:
            operand = np.asarray(op.weights["operand"]).squeeze().tolist()
            scale, offset = (operand, 0.0) if settings["function"] == "mul" else (1.0, operand)
            return layers.Rescaling(scale, offset, name=name)
        case "arithmetic":
            return layers.Add(name=name)
        case "adaptive_pool":
            return layers.GlobalAveragePooling2D(keepdims=True, name=name)
        case _:
            return layers.Flatten(name=name)


def _activation(op: Op, name: str) -> Any:
    function = op.settings["function"]
    if function in ("relu", "leaky_relu"):
        return layers.ReLU(negative_slope=op.settings.get("slope", 0.0), name=name)
    if function == "gelu_tanh":
        return layers.Activation(lambda x: keras.activations.gelu(x, approximate=True), name=name)
    if not hasattr(keras.activations, function):
        raise _refusal(name, f"the activation {function}")
    return layers.Activation(function, name=name)


def _refusal(name: str, what: str) -> ParityError:
    return ParityError(
        f"The Keras ResNet cannot be built with {what} in '{name}'. "
        "Use --b numpy, which takes every --inject."
    )
