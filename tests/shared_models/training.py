"""Small models that the training tests compare."""

from collections import OrderedDict

import keras
import numpy as np
import torch
from keras import layers
from torch import nn

IMAGES = np.random.default_rng(0).standard_normal((4, 3, 8, 8), np.float32)
ROWS = np.random.default_rng(0).standard_normal((8, 6), np.float32)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.conv1, self.bn1 = nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4)
        self.relu, self.pool = nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
        self.conv2, self.bn2 = nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4)
        self.drop, self.fc = nn.Dropout(0.25), nn.Linear(4, 5)

    def forward(self, x):
        x = self.pool(self.relu(self.bn1(self.conv1(x))))
        y = self.bn2(self.conv2(x))
        y += x
        return self.fc(self.drop(self.relu(y).mean((2, 3))))


def keras_net(net, momentum=0.9, rate=0.25, conv2=layers.Conv2D):
    def norm(name, momentum):
        return layers.BatchNormalization(epsilon=1e-5, momentum=momentum, name=name)

    image = keras.Input((8, 8, 3))
    x = norm("bn1", 0.9)(layers.Conv2D(4, 3, padding="same", name="conv1")(image))
    x = layers.MaxPooling2D(3, 2, name="pool")(layers.ZeroPadding2D(1)(layers.ReLU()(x)))
    y = norm("bn2", momentum)(conv2(4, 3, padding="same", name="conv2")(x))
    y = layers.GlobalAveragePooling2D()(layers.ReLU()(layers.Add()([y, x])))
    y = layers.Dense(5, name="fc")(layers.Dropout(rate, name="drop")(y))
    model = keras.Model(image, y)
    for name in ("conv1", "conv2", "fc"):
        weight, bias = (w.detach().numpy() for w in getattr(net, name).parameters())
        weight = weight.transpose(2, 3, 1, 0) if weight.ndim == 4 else weight.T
        model.get_layer(name).set_weights([weight, bias])
    return model


def mlp(**changes):
    torch.manual_seed(0)
    parts = OrderedDict(
        fc1=nn.Linear(6, 7),
        act1=nn.Tanh(),
        gate=nn.Identity(),
        fc2=nn.Linear(7, 7),
        act2=nn.ReLU(),
        fc3=nn.Linear(7, 5),
    )
    parts.update(changes)
    return nn.Sequential(parts)


def keras_mlp(*gate):
    model = keras.Sequential(
        [
            keras.Input((6,)),
            layers.Dense(7, "tanh", name="fc1"),
            *gate,
            layers.Dense(7, "relu", name="fc2"),
            layers.Dense(5, name="fc3"),
        ]
    )
    model.set_weights([w.detach().numpy().T for w in mlp().parameters()])
    return model


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def custom(forward, backward):
    """A layer whose backward pass is `backward(x, gradient)`."""

    class Function(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return forward(x)

        @staticmethod
        def backward(context, gradient):
            return backward(*context.saved_tensors, gradient)

    return Apply(Function.apply)


def found(report):
    return [(fault.layer, fault.cause, fault.confirmed) for fault in report.faults]
