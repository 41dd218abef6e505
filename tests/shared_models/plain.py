"""Small torch models, and Keras ports of them whose weights are copied by hand."""

import copy

import keras
import numpy as np
import torch
from torch import nn


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def trained(model, seed=0):
    """The model in inference mode, with weights and statistics that are all distinct."""
    generator = torch.Generator().manual_seed(seed)
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            values = torch.randn(tensor.shape, generator=generator)
            if tensor.ndim > 1:
                tensor.copy_(values / tensor[0].numel() ** 0.5)
            else:
                tensor.copy_(
                    values.abs() * 0.3 + 0.5 if name.endswith(("var", "weight")) else values * 0.3
                )
    return model.eval()


def twins(model):
    model = trained(model)
    return model, copy.deepcopy(model)


def array(tensor):
    return tensor.detach().numpy()


def keras_conv(conv, x, **options):
    layer = keras.layers.Conv2D(conv.out_channels, conv.kernel_size, conv.stride, **options)
    y = layer(keras.layers.ZeroPadding2D(conv.padding)(x) if conv.padding[0] else x)
    layer.set_weights([array(conv.weight).transpose(2, 3, 1, 0), array(conv.bias)])
    return y


def keras_norm(norm, x, epsilon=1e-5, **options):
    layer = keras.layers.BatchNormalization(epsilon=epsilon, momentum=0.9, **options)
    y = layer(x)
    layer.set_weights(
        [array(t) for t in (norm.weight, norm.bias, norm.running_mean, norm.running_var)]
    )
    return y


def keras_dense(linear, x, rows=slice(None), **options):
    layer = keras.layers.Dense(linear.out_features, **options)
    y = layer(x)
    layer.set_weights([array(linear.weight).T[rows], array(linear.bias)])
    return y


class Residual(nn.Module):
    def __init__(self, width=4):
        super().__init__()
        self.stem = nn.Conv2d(width, width, 3, padding=1)
        self.conv = nn.Conv2d(width, width, 3, padding=1)
        self.norm = nn.BatchNorm2d(width)
        self.head = nn.Linear(width, 3)

    def forward(self, x):
        x = torch.relu(self.stem(x))
        x = torch.relu(self.norm(self.conv(x)) + x)
        return self.head(x.mean((2, 3)))


def residual_port(model, epsilon=1e-5, shape=(None, None, 4)):
    image = keras.Input(shape)
    x = keras_conv(model.stem, image, activation="relu")
    x = keras.ops.relu(keras_norm(model.norm, keras_conv(model.conv, x), epsilon, name="bn") + x)
    return keras.Model(image, keras_dense(model.head, keras.layers.GlobalAveragePooling2D()(x)))


def located(report):
    return [fault.layer for fault in report.faults]


def causes(report):
    return [(fault.layer, fault.cause) for fault in report.faults if fault.confirmed]


def pairs(report):
    return {row.layer: row.layer_b for row in report.layers}


def assert_matches(report):
    assert report.verdict == "match", (report.faults, report.reasons)
