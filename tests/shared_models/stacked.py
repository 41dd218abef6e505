"""Stacks of named torch layers, whose weights stay the same when a layer is added or removed."""

from collections import OrderedDict

import torch
from torch import nn

import paritylab
from shared_models.causes import sample_input

IMAGE = (2, 4, 12, 12)


def conv(outputs=4, **settings):
    return nn.Conv2d(4, outputs, 3, **{"padding": 1, **settings})


def model(**layers):
    """Each layer's weights depend on its name alone."""
    for name, layer in layers.items():
        generator = torch.Generator().manual_seed(sum(name.encode()))
        for key, tensor in layer.state_dict().items():
            if tensor.is_floating_point():
                values = torch.rand(tensor.shape, generator=generator)
                positive = tensor.ndim == 1 and key in ("weight", "running_var")
                tensor.copy_(values + 0.3 if positive else values - 0.5)
    return nn.Sequential(OrderedDict(layers)).eval()


def permute_between(first, second):
    order = [2, 0, 3, 1]
    first.weight.data, first.bias.data = first.weight.data[order], first.bias.data[order]
    second.weight.data = second.weight.data[:, order]


def either_way(a, b, x=None):
    x = sample_input(IMAGE) if x is None else x
    return paritylab.diff(a, b, x), paritylab.diff(b, a, x)
