import json

import numpy as np
import pytest
import torch
from torch import nn

import paritylab
from shared_models.plain import Residual, assert_matches, located, noise, trained, twins

X = noise(1, 4, 6, 6)


def test_unrelated_models_never_match():
    other = trained(nn.Sequential(nn.Flatten(), nn.Linear(144, 7)))
    for a, b in ((trained(Residual()), other), (other, trained(Residual()))):
        report = paritylab.diff(a, b, X)
        assert report.verdict != "match" and (report.faults or report.reasons)


def test_a_missing_output_is_inconclusive():
    report = paritylab.diff(lambda x: (x * 2, x[0] + 1), lambda x: x * 2, noise(3, 4))
    assert report.verdict == "inconclusive" and "no partner" in report.reasons[0]


def test_a_model_that_returns_nothing_is_inconclusive():
    assert paritylab.diff(lambda x: None, lambda x: None, X).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("inputs", "reason"), [(X * np.nan, "NaN"), (X * 0, "all zero"), (X[:0], "empty")]
)
def test_inputs_without_signal_are_inconclusive(inputs, reason):
    report = paritylab.diff(*twins(Residual()), inputs)
    assert report.verdict == "inconclusive" and reason in report.reasons[0]
    json.dumps(report.to_dict(), allow_nan=False)


def test_a_dead_layer_is_inconclusive_although_a_bias_follows():
    a, b = twins(nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 2)))
    for model in (a, b):
        model[0].bias.data -= 100
    report = paritylab.diff(a, b, noise(2, 4))
    assert report.verdict == "inconclusive" and "all zero at '1'" in report.reasons[0]


def test_infinity_everywhere_is_inconclusive():
    assert paritylab.diff(*[lambda x: x * 0 + np.inf] * 2, X).verdict == "inconclusive"


@pytest.mark.parametrize(
    "draw", [torch.randn_like, lambda x: torch.tensor(np.random.default_rng().random())]
)
def test_a_side_that_is_not_repeatable_is_named(draw):
    class Noisy(nn.Linear):
        def forward(self, x):
            return super().forward(x) + draw(x)

    report = paritylab.diff(*twins(Noisy(4, 4)), noise(2, 4))
    assert report.verdict != "match" and "not repeatable" in " ".join(report.reasons)


def test_one_wrong_element_is_a_fault():
    def wrong(x):
        x[3, 5] += 1e-4
        return x

    assert paritylab.diff(lambda x: x + 0, wrong, noise(512, 512)).verdict == "diverged"


def test_cancellation_is_not_a_fault():
    a, b = twins(nn.Sequential(nn.LayerNorm(64), nn.Linear(64, 4)))
    assert_matches(paritylab.diff(a, b.double(), noise(8, 64) + 3000))


def test_a_fault_in_a_faint_channel_that_is_amplified_later_is_found():
    a, b = twins(nn.Sequential(nn.Linear(4, 2, bias=False), nn.BatchNorm1d(2), nn.Linear(2, 2)))
    for model in (a, b):
        model[0].weight.data *= torch.tensor([[1e6], [1e-2]])
        model[1].running_var = torch.tensor([1e12, 1e-4])
    b[0].weight.data[1] *= 1.5
    assert located(paritylab.diff(a, b, noise(8, 4))) == ["0"]


def test_a_tolerance_replaces_the_budget_by_pattern_or_kind():
    a, b = twins(Residual())
    b.norm.eps = 1e-3
    for pattern in ("norm", "no*", "batchnorm", "BatchNorm2d"):
        report = paritylab.diff(a, b, X, tolerances={pattern: {"atol": "1e-1"}})
        assert_matches(report)
        assert [row.layer for row in report.layers if row.rule != "budget"] == ["norm"]
    assert located(paritylab.diff(a, b, X, tolerances={"conv": {"atol": 1}})) == ["norm"]
    assert "conv" in located(paritylab.diff(a, b.double(), X, tolerances={"conv": {"atol": 0}}))


@pytest.mark.parametrize(
    ("tolerances", "message"),
    [
        ({"nrom": {"atol": 1}}, "Did you mean 'norm'"),
        ({"norm": {"atoll": 1}}, "Did you mean 'atol'"),
        ({"norm": {"rtol": -1}}, "0 or more"),
        ({"norm": 1e-3}, "needs a table"),
    ],
)
def test_bad_tolerances_are_refused(tolerances, message):
    with pytest.raises(paritylab.ParityError, match=message):
        paritylab.diff(*twins(Residual()), X, tolerances=tolerances)


def test_only_judges_the_layers_that_it_names():
    a, b = twins(Residual())
    b.stem.bias.data += 1
    b.norm.eps = 1e-2
    x = noise(1, 4, 64, 64)
    report = paritylab.diff(a, b, x, only="norm")
    assert located(report) == ["norm"] and [row.layer for row in report.layers] == ["norm"]
    assert_matches(paritylab.diff(a, b, x, only=["head", "add"]))
    with pytest.raises(paritylab.ParityError, match="Did you mean 'head'"):
        paritylab.diff(a, b, x, only="haed")


def test_with_no_shape_anywhere_it_asks_for_one():
    with pytest.raises(paritylab.ParityError, match="--shape"):
        paritylab.diff(*twins(Residual()))
    assert_matches(paritylab.diff(*twins(Residual()), shape=(2, 4, 5, 5)))


def test_an_output_with_its_axes_swapped_is_a_fault():
    a, b = twins(nn.Conv2d(4, 2, 3))
    assert paritylab.diff(a, lambda x: b(x).transpose(2, 3), X).verdict == "diverged"
    assert paritylab.diff(lambda x: x * 2, lambda x: (x * 2).T, noise(3, 4)).verdict == "diverged"


def test_a_scalar_output_summed_in_another_order_matches():
    assert_matches(paritylab.diff(lambda x: x.sum(), lambda x: x[::-1].sum(), noise(300, 4) + 1))


@pytest.mark.parametrize("length", [8, 512])
def test_sinusoids_computed_in_another_precision_match_but_another_base_does_not(length):
    class Encoded(nn.Linear):
        def __init__(self, dtype, base=1e4):
            super().__init__(32, 4)
            rates = torch.exp(torch.arange(0, 32, 2, dtype=dtype) * (-np.log(base) / 32))
            angles = torch.arange(length, dtype=dtype)[:, None] * rates
            self.table = torch.cat([angles.sin(), angles.cos()], 1).float()

        def forward(self, x):
            return super().forward(x + self.table)

    a, x = trained(Encoded(torch.float32)), noise(2, length, 32) / 10
    assert_matches(paritylab.diff(a, trained(Encoded(torch.float64)), x))
    assert paritylab.diff(a, trained(Encoded(torch.float32, 1.01e4)), x).verdict == "diverged"
