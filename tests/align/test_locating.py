"""Structures that once misled the pairing: each fault is named at its own layer, and only there."""

import copy

import keras
import numpy as np
import torch
from torch import nn

import paritylab


def seeded(*shape):
    torch.manual_seed(0)
    return torch.randn(shape).numpy()


def layers_at_fault(a, b, x):
    return [fault.layer for fault in paritylab.diff(a, b, x).faults]


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.dense, self.skips = nn.LayerNorm(8), nn.Linear(8, 8), True

    def forward(self, x):
        y = self.dense(self.norm(x))
        return y + x if self.skips else y


def test_a_missing_skip_does_not_pair_with_the_next_one():
    x = seeded(4, 8)
    a = nn.Sequential(Block(), Block(), nn.LayerNorm(8))
    b = copy.deepcopy(a)
    b[0].skips = False
    assert layers_at_fault(a, b, x) == ["0.add"]


def test_a_transposed_convolution_is_judged_with_its_crop():
    x = seeded(2, 3, 9)
    a = nn.Sequential(nn.ConvTranspose1d(3, 4, 3, 2, 1, 1), nn.ReLU())
    conv = keras.layers.Conv1DTranspose(4, 3, 2)

    def port(crop):
        model = keras.Sequential(
            [keras.Input((9, 3)), conv, keras.layers.Cropping1D(crop), keras.layers.ReLU()]
        )
        conv.set_weights([a[0].weight.detach().numpy().T, a[0].bias.detach().numpy()])
        return model

    report = paritylab.diff(a, port((1, 0)), x)
    assert (report.verdict, report.notes) == ("match", ())
    assert layers_at_fault(a, port((0, 1)), x) == ["0"]


@torch.no_grad()
def test_a_small_fault_is_not_undone_by_the_cancelling_pair_after_it():
    x = seeded(16, 8)
    a = nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 8), nn.Sigmoid(), nn.Linear(8, 8))
    b, order = copy.deepcopy(a), np.roll(np.arange(8), 1)
    b[1].weight.copy_(a[1].weight[order])
    b[1].bias.copy_(a[1].bias[order])
    b[3].weight.copy_(a[3].weight[:, order])
    assert paritylab.diff(a, b, x).verdict == "match"
    b[0].bias += 4e-6
    assert layers_at_fault(a, b, x) == ["0"]


class Rolled(nn.Linear):
    def forward(self, x):
        return super().forward(x).roll(1, 0)


def test_what_a_module_does_after_its_weights_is_its_own_fault():
    x = seeded(4, 8)
    a = nn.Sequential(Rolled(8, 8), nn.Sigmoid())
    b = nn.Sequential(nn.Linear(8, 8), nn.Sigmoid())
    b.load_state_dict(a.state_dict())
    assert layers_at_fault(a, b, x) == ["0"]
