"""A small residual network, and the hooks with which its users would dump it."""

import numpy as np
import torch
from safetensors.torch import save_file
from torch import nn

IMAGE = np.random.default_rng(0).standard_normal((2, 3, 12, 10), np.float32)


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.conv1 = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.relu = nn.ReLU(inplace=True)
        self.conv2 = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(width)

    def forward(self, x):
        return self.relu(self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x))))) + x)


class Net(nn.Module):
    def __init__(self, width=16):
        super().__init__()
        self.stem = nn.Conv2d(3, width, 3, stride=2, padding=1)
        self.blocks = nn.Sequential(Block(width), Block(width))
        self.pool = nn.AdaptiveAvgPool2d(1)
        self.fc = nn.Linear(width, 20)

    def forward(self, image):
        return self.fc(self.pool(self.blocks(self.stem(image))).flatten(1))


def net(eps=None, seed=0):
    """`eps` maps the norms that differ to their values."""
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(seed)
        model = Net().eval()
        for name, norm in model.named_modules():
            if isinstance(norm, nn.BatchNorm2d):
                norm.weight.uniform_(0.5, 1.5)
                norm.bias.uniform_(-0.2, 0.2)
                norm.running_mean.uniform_(-0.2, 0.2)
                norm.running_var.uniform_(0.1, 0.5)
                norm.eps = (eps or {}).get(name, norm.eps)
    return model


def hooked(model, keep=lambda name: True, clone=True, image=IMAGE):
    """Each module's last output by its path, and the input."""
    x = torch.from_numpy(image).to(next(model.parameters()).dtype)
    found = {"input": x}
    for name, module in model.named_modules():
        if name and keep(name):
            module.register_forward_hook(
                lambda _, __, y, name=name: found.update({name: y.clone() if clone else y})
            )
    with torch.no_grad():
        model(x)
    return found


def saved(tensors, path):
    save_file({name: x.contiguous().clone() for name, x in tensors.items()}, path)
    return path


def found(report):
    return [(fault.layer, fault.cause, fault.confirmed) for fault in report.faults]
