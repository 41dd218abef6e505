"""The models that the benchmarks compare."""

import tempfile
from functools import partial
from pathlib import Path

from paritylab.pipeline.resolving import parse_side
from paritylab.sides.base import Setup


def resnet(framework, name="resnet18", *injections):
    """A built-in side, loaded."""
    spec = parse_side(framework, Setup(name, injections=injections))
    with tempfile.TemporaryDirectory() as folder:
        spec.prepare(Path(folder))
        return spec.load(Path(folder))


def torch_resnet50():
    import torch
    import torchvision

    torch.manual_seed(0)
    return torchvision.models.resnet50().eval()


def chain(depth):
    import torch
    from torch import nn

    torch.manual_seed(0)
    units = (
        (nn.Conv2d(16, 16, 3, padding=1), nn.GroupNorm(4, 16), nn.ReLU()) for _ in range(depth)
    )
    return nn.Sequential(*(layer for unit in units for layer in unit)).eval()


shallow, deep = partial(chain, 10), partial(chain, 100)
