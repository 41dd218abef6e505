"""Two torch models with the same weights, which differ only in their forward function."""

import torch
from torch import nn

import paritylab


class Written(nn.Module):
    def __init__(self, function):
        super().__init__()
        torch.manual_seed(3)
        self.function = function
        self.first, self.second = nn.Linear(12, 12), nn.Linear(12, 12)
        self.experts = nn.Parameter(torch.randn(6, 12, 12) / 3)
        self.eval()

    def forward(self, x, mask=None):
        return self.function(self, x) if mask is None else self.function(self, x, mask)


def noise(*shape, seed=7):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def compare(reference, port, inputs=None, **options):
    inputs = noise(5, 12) if inputs is None else inputs
    return paritylab.diff(Written(reference), Written(port), inputs, **options)


def verdicts(reference, port, inputs=None, **options):
    """With each as A in turn."""
    pairs = (reference, port), (port, reference)
    return {compare(a, b, inputs, **options).verdict for a, b in pairs}
