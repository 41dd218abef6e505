"""Small torch models that differ in one layer, and the ways to compare them."""

import copy
from collections import OrderedDict

import numpy as np
import torch
from torch import nn

import paritylab


class Apply(nn.Module):
    """A leaf module that computes `function(x, *weights)`."""

    def __init__(self, function, *sizes):
        super().__init__()
        self.function, self.count = function, len(sizes)
        for index, size in enumerate(sizes):
            self.register_parameter(f"w{index}", nn.Parameter(torch.ones(size)))

    def forward(self, x):
        return self.function(x, *(getattr(self, f"w{i}") for i in range(self.count)))


class Hidden(nn.Module):
    """Runs a function of arrays where no hook sees it."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return torch.from_numpy(np.ascontiguousarray(self.function(x.detach().numpy().copy())))


class Sequence(nn.Module):
    def __init__(self, rnn):
        super().__init__()
        self.rnn = rnn

    def forward(self, x):
        return self.rnn(x)[0]


class Block(nn.Module):
    def __init__(self, skip="x"):
        super().__init__()
        self.one, self.two = nn.Conv2d(4, 4, 3, padding=1), nn.Conv2d(4, 4, 3, padding=1)
        self.relu, self.skip = nn.ReLU(), skip

    def forward(self, x):
        middle = self.one(x)
        y = self.two(middle.tanh())
        return self.relu(
            {"x": lambda: y + x, "middle": lambda: y + middle, "": lambda: y}[self.skip]()
        )


def seeded(module):
    """Weights that depend only on their order and shape, so that two models can share them."""
    for index, (name, tensor) in enumerate(module.state_dict().items()):
        if tensor.is_floating_point():
            generator = torch.Generator().manual_seed(index)
            values = torch.rand(tensor.shape, generator=generator)
            positive = tensor.ndim == 1 and "bias" not in name and "mean" not in name
            tensor.copy_(values + 0.3 if positive else (values - 0.5) * 0.8)
    return module.eval()


def around(layer, shape, before=None):
    """`layer` between two pointwise layers, which are the same in every model."""
    torch.manual_seed(0)
    layer = seeded(layer) if layer.training else layer
    images = len(shape) > 2 and shape[1] == 4

    def pointwise(x):
        conv = (nn.Conv1d, nn.Conv2d, nn.Conv3d)[min(x.ndim, 5) - 3]
        return (
            conv(x.shape[1], 4, 1) if images and x.ndim > 2 else nn.Linear(x.shape[-1], shape[-1])
        )

    first = seeded(pointwise(torch.zeros(shape)))
    with torch.no_grad():
        out = copy.deepcopy(layer).eval()(first(torch.zeros(shape)))
    torch.manual_seed(1)
    parts = OrderedDict(first=first, layer=layer, last=pointwise(out).eval())
    return nn.Sequential(parts if before is None else OrderedDict(before=before, **parts))


def edited(layer, **changes):
    """A seeded layer whose named tensors are changed by functions of the layer."""
    layer = seeded(layer)
    values = {name: change(layer).detach().clone() for name, change in changes.items()}
    for name, value in values.items():
        getattr(layer, name).data.copy_(value)
    return layer


def sample_input(shape):
    return 2 * np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def dump(model, x, path):
    """What a hand-written hook would save: each leaf module's output, and nothing about it."""
    saved = {}

    def keep(name):
        def hook(_, __, out):
            saved[name] = (out[0] if isinstance(out, tuple) else out).detach().numpy().copy()

        return hook

    model = copy.deepcopy(model)
    for name, module in model.named_modules():
        if not list(module.children()):
            module.register_forward_hook(keep(name))
    model(torch.from_numpy(x))
    np.savez(path, **saved)
    return str(path)


def compare(how, good, bad, x, folder):
    """`how` says which side has the mistake, and whether it can be read."""
    sides = {
        "B": lambda: (good, bad),
        "A": lambda: (bad, good),
        "B dumped": lambda: (good, dump(bad, x, folder / "b.npz")),
        "A dumped": lambda: (dump(good, x, folder / "a.npz"), bad),
    }
    return paritylab.diff(*sides[how](), x)


def summary(report):
    return [(f.layer, f.cause, *f.also) for f in report.faults]
