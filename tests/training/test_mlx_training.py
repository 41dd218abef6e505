"""An MLX port in training mode, against torch."""

import mlx.core as mx
import numpy as np
import pytest
import torch
from mlx import nn as mn
from mlx import optimizers
from mlx.utils import tree_flatten
from torch import nn

import paritylab
from shared_models.training import IMAGES, ROWS, Net, found, mlp


class Port(mn.Module):
    def __init__(self, momentum=0.1, rate=0.25, skip=lambda x: x):
        super().__init__()
        self.conv1, self.bn1 = mn.Conv2d(3, 4, 3, padding=1), mn.BatchNorm(4)
        self.conv2, self.bn2 = mn.Conv2d(4, 4, 3, padding=1), mn.BatchNorm(4, momentum=momentum)
        self.pool, self.relu, self.skip = mn.MaxPool2d(3, 2, 1), mn.ReLU(), skip
        self.drop, self.fc = mn.Dropout(rate), mn.Linear(4, 5)
        held = ((name, w.detach().numpy()) for name, w in Net().named_parameters())
        moved = [(name, mx.array(np.moveaxis(w, 1, -1) if w.ndim == 4 else w)) for name, w in held]
        self.load_weights(moved, strict=False).eval()

    def __call__(self, x):
        x = self.pool(self.relu(self.bn1(self.conv1(x))))
        y = self.bn2(self.conv2(x))
        y += self.skip(x)
        return self.fc(self.drop(mn.relu(y).mean((1, 2))))


@mx.custom_function
def halved_gradient(x):
    return x * 1


halved_gradient.vjp(lambda x, gradient, y: gradient / 2)


def test_a_correct_port_matches_in_every_phase_and_is_left_as_it_was():
    a, b, optimizer = Net(), Port(), optimizers.AdamW(1e-3, bias_correction=True)
    before = [np.array(w) for _, w in tree_flatten(b.parameters())]
    losses = nn.CrossEntropyLoss(), lambda x, y: mn.losses.cross_entropy(x, y, reduction="mean")
    stepping = torch.optim.AdamW(a.parameters()), optimizer
    report = paritylab.diff(a, b, IMAGES, train=True, losses=losses, optimizers=stepping)
    assert (report.verdict, report.faults) == ("match", ())
    phases = {row.phase for row in report.layers}
    assert phases == {"forward", "statistics", "backward", "loss", "optimizer"}
    np.testing.assert_equal([np.array(w) for _, w in tree_flatten(b.parameters())], before)
    assert not b.training and optimizer.step == 0


@pytest.mark.parametrize(
    ("port", "cause"),
    [
        (lambda: Port(momentum=0.9), "bn-momentum"),
        (lambda: Port(rate=0.5), "train-mode"),
        (lambda: Port(skip=lambda x: mx.stop_gradient(x)), "gradient"),
        (lambda: Port(skip=halved_gradient), "gradient"),
        (lambda: Port().freeze(recurse=True, keys="bias"), "gradient"),
    ],
)
def test_a_fault_of_training_is_confirmed(port, cause):
    report = paritylab.diff(Net(), port(), IMAGES, train=True)
    assert {each[1:] for each in found(report)} == {(cause, True)}


def test_the_printed_optimizer_takes_the_references_steps():
    a = mlp()
    parts = mn.Linear(6, 7), mn.Tanh(), mn.Dropout(0), mn.Linear(7, 7), mn.ReLU(), mn.Linear(7, 5)
    paritylab.copy_weights(a, b := mn.Sequential(*parts), ROWS)

    def step(optimizer):
        given = torch.optim.Adam(a.parameters()), optimizer
        return paritylab.diff(a, b, ROWS, train=True, optimizers=given)

    (fault,) = step(optimizers.Adam(1e-3)).faults
    assert fault.fix == "mlx.optimizers.Adam(bias_correction=True)"
    assert step(optimizers.Adam(1e-3, bias_correction=True)).verdict == "match"
