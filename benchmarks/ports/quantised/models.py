"""The float models that are exported to ONNX. A `slip` is a usual porting mistake in one layer."""

import numpy as np
import torch
from torch import nn


class Convnet(nn.Module):
    """A residual block and a depthwise one, with norms for the exporter to fold."""

    def __init__(self, slip: str = "") -> None:
        super().__init__()
        self.slip = slip
        self.stem, self.bn0 = nn.Conv2d(3, 16, 3, 2, 1, bias=False), nn.BatchNorm2d(16)
        self.act0, self.pool = nn.ReLU(), nn.MaxPool2d(2)
        self.conv1 = nn.Conv2d(16, 16, 3, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(16, eps=1e-2 if slip == "eps" else 1e-5)
        self.act1 = nn.LeakyReLU(0.1) if slip == "activation" else nn.ReLU()
        dilation = 2 if slip == "dilation" else 1
        self.conv2, self.act2 = nn.Conv2d(16, 16, 3, padding=dilation, dilation=dilation), nn.ReLU()
        self.depthwise, self.act3 = nn.Conv2d(16, 16, 3, padding=1, groups=16), nn.ReLU6()
        self.mean, self.head = nn.AdaptiveAvgPool2d(1), nn.Linear(16, 10)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.pool(self.act0(self.bn0(self.stem(x))))
        x = self.act2(self.conv2(self.act1(self.bn1(self.conv1(x)))) + x)
        return self.head(self.mean(self.act3(self.depthwise(x))).flatten(1))


class Perceptron(nn.Module):
    def __init__(self, slip: str = "") -> None:
        super().__init__()
        self.fc1, self.act1 = nn.Linear(64, 96), nn.Tanh() if slip == "activation" else nn.ReLU()
        self.fc2, self.act2, self.head = nn.Linear(96, 96), nn.Sigmoid(), nn.Linear(96, 16)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.head(self.act2(self.fc2(self.act1(self.fc1(x)))))


class Encoder(nn.Module):
    """An embedding and one block of attention."""

    def __init__(self, slip: str = "") -> None:
        super().__init__()
        self.embed, self.norm = (
            nn.Embedding(80, 64),
            nn.LayerNorm(64, 1e-2 if slip == "eps" else 1e-5),
        )
        self.q, self.k, self.v, self.out = (nn.Linear(64, 64) for _ in range(4))
        self.up, self.down = nn.Linear(64, 128), nn.Linear(128, 64)
        self.act = nn.SiLU() if slip == "activation" else nn.GELU()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.norm(self.embed(x))
        q, k, v = (f(x).unflatten(-1, (4, 16)).transpose(1, 2) for f in (self.q, self.k, self.v))
        x = x + self.out(((q @ k.transpose(2, 3) / 4).softmax(-1) @ v).transpose(1, 2).flatten(2))
        return x + self.down(self.act(self.up(x)))


MODELS = {"convnet": Convnet, "perceptron": Perceptron, "encoder": Encoder}


def build(name: str, slip: str = "") -> nn.Module:
    """With the same weights each time, whose rows are of different sizes, as after training."""
    model, rng = MODELS[name](slip).eval(), np.random.default_rng(0)
    for key, weight in model.state_dict().items():
        if weight.ndim > 1:
            rows = rng.uniform(0.5, 2, (len(weight), *[1] * (weight.ndim - 1)))
            values = rng.standard_t(6, weight.shape) * rows * weight[0].numel() ** -0.5
        elif key.endswith(("weight", "var")):
            values = rng.uniform(0.1, 1.5, weight.shape)
        else:
            values = rng.normal(0, 0.3, weight.shape)
        weight.copy_(torch.as_tensor(values))
    layer = model.conv2 if name == "convnet" else model.fc2 if name == "perceptron" else model.out
    with torch.no_grad():
        if slip == "bias":
            layer.bias.zero_()
        elif slip == "transposed":
            layer.weight.copy_(layer.weight.transpose(0, 1).clone())
        elif slip == "checkpoint":
            layer.weight.add_(
                torch.as_tensor(rng.normal(0, 0.3, layer.weight.shape)) * layer.weight.std()
            )
    return model


def inputs(name: str, seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    if name == "encoder":
        return rng.integers(0, 80, (2, 12))
    return rng.standard_normal((2, 3, 24, 24) if name == "convnet" else (2, 5, 64), np.float32)
