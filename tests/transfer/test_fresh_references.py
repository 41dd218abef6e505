"""The initial values of a reference must not hide what a port lacks."""

import pytest
import torch
from torch import nn

import paritylab
from shared_models.transfer import Net, floats, weights_of

X = floats(3, 4)


def stack(*layers):
    return nn.Sequential(nn.Linear(4, 4), *layers).eval()


def gated(start, branch):
    model = Net(lambda m, x: x + m.gate * branch(m.fc(x)), fc=nn.Linear(4, 4))
    model.gate = nn.Parameter(torch.full((4,), start))
    return model


HIDDEN = {
    "scale": lambda: (stack(nn.RMSNorm(4)), stack(nn.RMSNorm(4, elementwise_affine=False))),
    "bias": lambda: (stack(nn.LayerNorm(4)), stack(nn.LayerNorm(4, bias=False))),
    "slope": lambda: (stack(nn.PReLU()), stack(nn.LeakyReLU(0.25))),
    "order": lambda: (
        stack(nn.BatchNorm1d(4, affine=False), nn.ReLU()),
        stack(nn.ReLU(), nn.BatchNorm1d(4, affine=False)),
    ),
    "closed gate": lambda: (gated(0.0, torch.tanh), gated(0.0, torch.sin)),
}


@pytest.mark.parametrize("hidden", HIDDEN)
def test_a_fault_behind_initial_values_is_found_and_both_models_are_restored(hidden):
    a, b = HIDDEN[hidden]()
    before = weights_of(a), weights_of(b)
    report = paritylab.diff(a, b, X, copy_weights=True)
    assert report.verdict == "diverged" and "random values for this diff" in report.input
    assert (weights_of(a), weights_of(b)) == before
    assert paritylab.diff(a, HIDDEN[hidden]()[0], X, copy_weights=True).verdict == "match"


def test_a_constant_that_the_port_has_in_its_code_is_left_alone():
    a = Net(lambda m, x: m.fc(x - m.mean), fc=nn.Linear(4, 2))
    a.register_buffer("mean", torch.full((4,), 0.5))
    b = Net(lambda m, x: m.fc(x - 0.5), fc=nn.Linear(4, 2))
    report = paritylab.diff(a, b, X, copy_weights=True)
    assert report.verdict == "match" and "random values" not in report.input


def test_the_reference_is_restored_after_an_error_and_when_it_is_both_sides():
    a = stack(nn.LayerNorm(4))
    before = weights_of(a)
    with pytest.raises(paritylab.ParityError, match="no counterpart"):
        paritylab.diff(a, stack(nn.LayerNorm(4), nn.Linear(4, 4)), X, copy_weights=True)
    assert paritylab.diff(a, a, X, copy_weights=True).verdict == "match"
    assert weights_of(a) == before


def test_a_plain_copy_takes_the_weights_as_they_are():
    a, b = stack(nn.LayerNorm(4)), stack(nn.LayerNorm(4))
    paritylab.copy_weights(a, b, X)
    assert b[1].weight.tolist() == [1] * 4
