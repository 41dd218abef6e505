"""Losses, norms and checkpointing as people write them."""

import keras
import numpy as np
import pytest
import torch
from keras import ops
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import paritylab
from shared_models.training import ROWS, Apply, found, keras_mlp, mlp


def lines(fault, side):
    return " ".join(line.text for line in fault.code[side])


def compare(*losses, x=ROWS, **options):
    return paritylab.diff(mlp(), mlp(), x, train=True, losses=losses, **options)


def test_a_slip_in_a_loss_is_shown_at_its_line():
    def dice(logits, targets):
        chances = logits.sigmoid()
        overlap = (chances * targets).sum()
        return 1 - (2 * overlap + 1) / (chances.sum() + targets.sum() + 1)

    def port(y_true, y_pred):
        chances = ops.sigmoid(y_pred)
        overlap = ops.sum(chances + y_true)
        return 1 - (2 * overlap + 1) / (ops.sum(chances) + ops.sum(y_true) + 1)

    report = paritylab.diff(mlp(), keras_mlp(), ROWS, train=True, losses=(dice, port))
    assert found(report) == [("loss", "loss", True)]
    assert "chances + y_true" in lines(report.faults[0], "b")


def test_targets_may_have_any_shape_and_items_other_weights():
    def ctc(reduction):
        def loss(logits, targets):
            steps = logits.log_softmax(-1).transpose(0, 1)
            return F.ctc_loss(steps, targets, (4, 4), (3, 1), reduction=reduction)

        return loss

    given = {"x": ROWS.reshape(2, 4, 6), "targets": np.array([[1, 2, 4], [3, 0, 0]])}
    assert compare(ctc("sum"), ctc("sum"), **given).verdict == "match"
    (fault,) = compare(ctc("sum"), ctc("mean"), **given).faults
    assert fault.confirmed and "0.167, 0.5 times" in fault.explanation
    assert "ctc_loss" in lines(fault, "b")


def test_positions_that_only_one_loss_ignores():
    losses = nn.CrossEntropyLoss(ignore_index=0), nn.CrossEntropyLoss()
    (fault,) = compare(*losses, targets=np.array([0, 0, 0, 1, 2, 3, 4, 1])).faults
    assert fault.confirmed and "A's loss counts 5 and B's 8" in fault.explanation


class OwnNorm(nn.Module):
    def __init__(self, correction):
        super().__init__()
        self.correction = correction
        self.register_buffer("running_mean", torch.zeros(7))
        self.register_buffer("running_var", torch.ones(7))

    def forward(self, x):
        self.running_mean = 0.9 * self.running_mean + 0.1 * x.mean(0)
        self.running_var = 0.9 * self.running_var + 0.1 * x.var(0, correction=self.correction)
        return (x - x.mean(0)) * torch.rsqrt(x.var(0, correction=0) + 1e-5)


def test_a_hand_written_update_of_the_variance_is_held_to_the_references():
    a = mlp(gate=nn.BatchNorm1d(7, affine=False))
    assert paritylab.diff(a, mlp(gate=OwnNorm(1)), ROWS, train=True).verdict == "match"
    report = paritylab.diff(a, mlp(gate=OwnNorm(0)), ROWS, train=True)
    assert found(report) == [("gate", "norm-formula", True)]
    assert "self.running_var =" in lines(report.faults[0], "b")


class Checkpointed(nn.Module):
    def __init__(self, inner, reentrant):
        super().__init__()
        self.inner, self.reentrant = inner, reentrant

    def forward(self, x):
        return checkpoint(self.inner, x, use_reentrant=self.reentrant)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_in_torch_hides_nothing(reentrant):
    def port(**changes):
        return Checkpointed(mlp(**changes), reentrant)

    assert paritylab.diff(mlp(), port(), ROWS, train=True).verdict == "match"
    report = paritylab.diff(mlp(), port(gate=Apply(torch.Tensor.detach)), ROWS, train=True)
    assert found(report) == [("gate", "gradient", True)]


def test_rematerialisation_in_keras_hides_nothing():
    with keras.RematScope(mode="full"):
        good, cut = keras_mlp(), keras_mlp(keras.layers.Lambda(ops.stop_gradient))
    assert paritylab.diff(mlp(), good, ROWS, train=True).verdict == "match"
    assert [each[1] for each in found(paritylab.diff(mlp(), cut, ROWS, train=True))] == ["gradient"]


def test_a_kernel_that_call_assigns_is_left_as_it_was():
    normalised = keras.layers.SpectralNormalization(keras.layers.Dense(4))
    model = keras.Sequential([keras.Input((6,)), normalised])
    before = model.get_weights()
    assert paritylab.diff(model, model, ROWS, train=True).verdict == "match"
    np.testing.assert_equal(model.get_weights(), before)
