"""A small torch network and its Keras port, with a choice of mistakes."""

from collections import OrderedDict

import keras
import numpy as np
import torch
from torch import nn

X = np.random.default_rng(0).standard_normal((2, 3, 12, 12), np.float32)
HOSTILE_NAMES = (
    "<img src=x onerror=alert(1)></table></script>",
    "[bold red]loud[/] [/nothing] :smile:",
    "a|b`c` **d** [e](f) @someone",
    "two\nlines\r\x1b[31m",
    "::error title=x::planted",
    "x ##[error]planted 100%",
)


def reference(eps=1e-5, name="norm"):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        layers = {
            "conv": nn.Conv2d(3, 4, 3, stride=2, padding=1),
            name: nn.BatchNorm2d(4, eps=eps),
            "relu": nn.ReLU(),
            "head": nn.Conv2d(4, 5, 1),
        }
    return nn.Sequential(OrderedDict(layers)).eval()


def port(eps=1e-5, same=False):
    x = image = keras.Input((12, 12, 3))
    if not same:
        x = keras.layers.ZeroPadding2D(1, name="pad")(x)
    x = keras.layers.Conv2D(4, 3, 2, "same" if same else "valid", name="conv")(x)
    x = keras.layers.BatchNormalization(epsilon=eps, momentum=0.9, name="norm")(x)
    x = keras.layers.ReLU(name="relu")(x)
    model = keras.Model(image, keras.layers.Conv2D(5, 1, name="head")(x), name="port")
    source = reference()
    for name in ("conv", "head"):
        weight, bias = (each.detach().numpy() for each in getattr(source, name).parameters())
        model.get_layer(name).set_weights([weight.transpose(2, 3, 1, 0), bias])
    return model
