"""torchvision and timm against keras.applications."""

import inspect
from collections.abc import Hashable, Iterator
from functools import partial

import keras
import numpy as np
import torch
from keras import applications
from keras.src.applications.convnext import ConvNeXt
from keras.src.applications.densenet import DenseNet

from benchmarks.ports.pair import Built, Pair
from benchmarks.ports.references import outputs
from benchmarks.ports.vision import IMAGES, TORCHVISION, in_order, seeded, timm_model

_HEAD = {"classes": 10, "classifier_activation": None}
_PLAIN = {"include_preprocessing": False, **_HEAD}
_APPLICATIONS = {
    "convnext": partial(ConvNeXt, [1] * 4, [16, 32, 48, 64], name="convnext", **_PLAIN),
    "densenet": partial(DenseNet, [2] * 4, **_HEAD),
    "efficientnet_v2": partial(applications.EfficientNetV2B0, **_PLAIN),
    "mobilenet_v2": partial(applications.MobileNetV2, alpha=0.5, **_HEAD),
    "mobilenet_v3": partial(applications.MobileNetV3Small, **_PLAIN),
    "vgg": partial(applications.VGG16, include_top=False),
}
_ROLES = {
    "kernel": "weight",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}


def build(pair: Pair) -> Built:
    make = partial(timm_model, pair.model) if pair.variant == "timm" else TORCHVISION[pair.model]
    reference = seeded(make)
    keras.config.set_dtype_policy(pair.dtype)
    try:
        port = _APPLICATIONS[pair.model](weights=None, input_shape=(64, 64, 3))
    finally:
        keras.config.set_dtype_policy("float32")
    queues = in_order(_weights(reference))
    for weight in port.weights:
        role = _ROLES.get(weight.name, weight.name)
        role = "weight" if role == "gamma" else role if role in _ROLES.values() else "layer_scale"
        shape = tuple(size for size in weight.shape if size > 1)
        weight.assign(queues[role, shape].popleft().reshape(weight.shape))

    def run_port() -> list[np.ndarray]:
        result = keras.ops.convert_to_numpy(port(IMAGES.transpose(0, 2, 3, 1)))
        return [np.moveaxis(result, -1, 1)]

    return Built(
        {"a": reference, "b": port, "inputs": IMAGES},
        inspect.getmodule(_APPLICATIONS[pair.model].func),
        lambda model: outputs(model, IMAGES),
        run_port,
    )


def _weights(model: torch.nn.Module) -> Iterator[tuple[Hashable, np.ndarray]]:
    """In Keras's layout: a kernel's two channel axes come last, and the other way round."""
    for name, weight in model.state_dict().items():
        array = weight.numpy().transpose(2, 3, 1, 0) if weight.ndim == 4 else weight.numpy().T
        yield (name.rpartition(".")[2], array.squeeze().shape), array
