import numpy as np
import pytest
import torch
from torch import nn

import paritylab
from shared_models.training import IMAGES, ROWS, Apply, Net, found, keras_net, mlp


@pytest.mark.parametrize("momentum", [0.1, 0.99])
def test_a_wrong_momentum_is_proven_with_its_value(momentum):
    report = paritylab.diff(Net(), keras_net(Net(), momentum), IMAGES, train=True)
    assert found(report) == [("bn2", "bn-momentum", True)]
    assert (report.faults[0].a, report.faults[0].b) == pytest.approx((0.1, 1 - momentum))


def test_the_biased_running_variance_is_one_note_with_its_size():
    report = paritylab.diff(Net(), keras_net(Net()), IMAGES, train=True)
    [note] = [note for note in report.notes if note.phase == "statistics"]
    assert (note.layer, note.a, note.b) == ("bn2", "unbiased", "biased")
    assert note.error == pytest.approx(1 / 63)


def test_an_undeclared_momentum_is_fitted():
    class Norm(nn.BatchNorm1d):
        def forward(self, x):
            mean, var = x.mean(0), x.var(0, correction=0)
            self.running_mean.lerp_(mean.detach(), 0.37)
            self.running_var.lerp_(var.detach(), 0.37)
            return (x - mean) / (var + self.eps).sqrt() * self.weight + self.bias

    report = paritylab.diff(mlp(gate=nn.BatchNorm1d(7)), mlp(gate=Norm(7)), ROWS, train=True)
    assert found(report) == [("gate", "bn-momentum", True)]
    assert report.faults[0].b == 0.37


def test_running_statistics_that_were_never_copied_are_a_fault():
    net = Net()
    net.bn1.running_mean += 1
    report = paritylab.diff(net, keras_net(net), IMAGES, train=True)
    assert found(report) == [("bn1", "weights-differ", True)]


@pytest.mark.parametrize("rate", [0.0, 0.75])
def test_another_dropout_rate_is_one_fault(rate):
    report = paritylab.diff(Net(), keras_net(Net(), rate=rate), IMAGES, train=True)
    assert found(report) == [("drop", "train-mode", True)]
    assert (report.faults[0].a, report.faults[0].b) == (0.25, rate)


@pytest.mark.parametrize(
    ("dropout", "verdict"),
    [
        (lambda x: x * (torch.rand_like(x) > 0.6) / 0.4, "match"),
        (lambda x: x * (torch.rand_like(x) < 0.4) / 0.4, "match"),
        (lambda x: x * torch.empty_like(x).bernoulli_(0.4).div_(0.4), "match"),
        (lambda x: x * torch.empty_like(x).bernoulli_(0.4), "diverged"),
        (lambda x: x * torch.empty_like(x).bernoulli_(0.6) / 0.4, "diverged"),
        (lambda x: x * (torch.rand_like(x) < 0.6) / 0.4, "diverged"),
    ],
)
def test_dropout_written_by_hand_is_judged_by_rate_and_scaling(dropout, verdict):
    report = paritylab.diff(mlp(gate=nn.Dropout(0.6)), mlp(gate=Apply(dropout)), ROWS, train=True)
    assert report.verdict == verdict, report


def test_randomness_from_elsewhere_is_inconclusive_and_not_a_fault():
    def noisy():
        return mlp(gate=Apply(lambda x: x + torch.tensor(np.random.default_rng().random(7, "f4"))))

    report = paritylab.diff(noisy(), noisy(), ROWS, train=True)
    assert report.verdict == "inconclusive"
    assert "not repeatable" in report.reasons[0]


def test_a_layer_with_a_wrong_eps_and_momentum_is_one_fault_with_both_causes():
    a, b = mlp(gate=nn.BatchNorm1d(7)), mlp(gate=nn.BatchNorm1d(7, 1e-3, 0.01))
    [fault] = paritylab.diff(a, b, ROWS, train=True).faults
    assert (fault.layer, fault.cause, fault.also) == ("gate", "norm-eps", ("bn-momentum",))
