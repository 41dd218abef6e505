"""Keep a Keras port equal to its torch reference. Run it with: pytest examples/test_port.py"""

import numpy as np
import pytest

IMAGES = np.random.default_rng(0).standard_normal((2, 3, 16, 16), np.float32)
# In a real project, both sides load these from a checkpoint.
KERNEL = np.random.default_rng(1).standard_normal((8, 3, 3, 3), np.float32) / 5


def reference():
    import torch
    from torch import nn

    conv = nn.Conv2d(3, 8, 3, stride=2, padding=1, bias=False)
    conv.weight.data = torch.tensor(KERNEL)
    return nn.Sequential(conv, nn.BatchNorm2d(8), nn.GELU()).eval()


def port(epsilon=1e-5):
    import keras
    from keras import layers

    model = keras.Sequential(
        [
            keras.Input((16, 16, 3)),
            layers.ZeroPadding2D(1),
            layers.Conv2D(8, 3, strides=2, use_bias=False, name="conv"),
            layers.BatchNormalization(epsilon=epsilon, momentum=0.9, name="norm"),
            layers.Activation("gelu"),
        ]
    )
    model.get_layer("conv").set_weights([KERNEL.transpose(2, 3, 1, 0)])
    return model


def test_port(parity):
    parity.assert_match(reference(), port(), IMAGES)


@pytest.mark.parity(per_layer=True)
def test_each_layer(parity):
    parity.assert_match(reference(), port(), IMAGES)


@pytest.mark.parity(
    accept=[{"layer": "norm", "cause": "norm-eps", "reason": "Version 1 shipped with 1e-3."}]
)
def test_old_port_differs_only_as_known(parity):
    parity.assert_match(reference(), port(epsilon=1e-3), IMAGES)


def test_port_without_torch(parity):
    # `reference` is called only to write golden/test_port/test_port_without_torch.safetensors.
    parity.assert_golden(port(), IMAGES, reference=reference)
