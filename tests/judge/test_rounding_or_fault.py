"""Rounding that looks like a fault, and faults that look like rounding."""

import copy
from collections import OrderedDict

import numpy as np
import pytest
import torch
from torch import nn

import paritylab
from shared_models.causes import Apply, Hidden, Sequence, compare, sample_input, seeded, summary
from shared_models.stacked import IMAGE, conv, either_way, model


def test_weights_cast_to_half_precision_still_tell_alike_branches_apart():
    class Branches(nn.Module):
        def __init__(self, layers, order):
            super().__init__()
            self.layers, self.order = nn.ModuleList(layers), order

        def forward(self, x):
            return sum(self.layers[index](x).tanh() for index in self.order)

    layers = seeded(nn.Sequential(conv(), conv(), conv()))
    a = Branches(layers, (0, 1, 2))
    b = Branches(copy.deepcopy(layers)[::-1], (0, 1, 2)).bfloat16()
    pairs = {row.layer: row.layer_b for row in paritylab.diff(a, b, sample_input(IMAGE)).layers}
    assert [pairs[f"layers.{index}"] for index in range(3)] == ["layers.2", "layers.1", "layers.0"]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("slope", [0.01, 0.1, 0.2, 0.3])
def test_a_slope_that_is_rounded_to_half_precision_is_no_fault(dtype, slope):
    a = model(stem=conv(), act=nn.LeakyReLU(slope))
    rounded = torch.tensor(slope, dtype=dtype).item()
    b = model(stem=conv(), act=nn.LeakyReLU(rounded)).to(dtype)
    assert [report.verdict for report in either_way(a, b)] == ["match", "match"]


def test_an_eps_found_beneath_rounding_is_not_also_a_note():
    a = model(stem=conv(), norm=nn.BatchNorm2d(4))
    b = model(stem=conv(), norm=nn.BatchNorm2d(4, eps=1e-3)).bfloat16()
    report = paritylab.diff(a, b, sample_input(IMAGE))
    assert summary(report) == [("norm", "norm-eps")]
    assert [note.cause for note in report.notes] == ["precision"]


def test_other_weights_in_a_small_lstm_do_not_pass_for_coarse_arithmetic():
    torch.manual_seed(175)  # where the error resembles bfloat16's noise
    a = nn.Sequential(Sequence(nn.LSTM(6, 5, batch_first=True)), Apply(lambda x: x[:, -1]))
    a.append(nn.Linear(5, 3)).eval()
    b = copy.deepcopy(a)
    bias = b[0].rnn.bias_ih_l0
    bias.data *= 1 + 0.01 * torch.randn_like(bias)
    assert paritylab.diff(a, b, torch.randn(1, 4, 6)).verdict == "diverged"


def test_values_that_are_all_large_and_negative_are_not_taken_for_a_mask():
    a = model(norm=nn.BatchNorm2d(4))
    a.norm.running_mean[:], a.norm.running_var[:] = -3e5, 1e8
    mean, gain = a.norm.running_mean[:, None, None], a.norm.weight.data[:, None, None] / 1e4
    offset = a.norm.bias.data[:, None, None]
    b = model(norm=Apply(lambda x: (x - mean) * gain + offset))
    for report in either_way(a, b, 1e4 * sample_input(IMAGE) - 3e5):
        assert report.verdict == "match"


def test_values_beyond_float16_do_not_pass_a_fault_off_as_its_rounding():
    a = seeded(nn.Sequential(nn.Linear(8, 8)))
    b = copy.deepcopy(a)
    b[0].weight.data *= 1 + 3e-4 * torch.randn(8, 8, generator=torch.Generator().manual_seed(0))
    report = paritylab.diff(a, b, 1e5 * sample_input((3, 8)))
    assert summary(report) == [("0", "weights-differ")]


@pytest.mark.parametrize("value", [0.1, 0.7, 0.9036])
def test_a_plain_loop_over_a_blank_image_is_rounding(value):
    def looped(x):
        return x.reshape(*x.shape[:2], -1).cumsum(-1)[..., -1] / np.float32(x[0, 0].size)

    a, b = (model(pool=each) for each in (Apply(lambda x: x.mean((2, 3))), Hidden(looped)))
    x = np.full((2, 4, 48, 48), value, np.float32)
    x[..., :4, :4] = sample_input((2, 4, 4, 4))
    assert paritylab.diff(a, b, x).verdict == "match"
    wrong = model(pool=Hidden(lambda x: looped(x[..., 1:])))
    assert paritylab.diff(a, wrong, x).verdict == "diverged"


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_a_bias_that_an_unfolded_norm_takes_away_again_is_only_rounding(dtype):
    apart = model(body=conv(), norm=nn.BatchNorm2d(4))
    apart.body.bias.data += 60
    apart.norm.running_mean += 60
    folded = nn.Sequential(OrderedDict(body=nn.utils.fuse_conv_bn_eval(apart.body, apart.norm)))
    apart.to(dtype)
    assert [report.verdict for report in either_way(folded, apart)] == ["match"] * 2
    folded.body.bias.data += 0.5
    assert [report.verdict for report in either_way(folded, apart)] == ["diverged"] * 2


def test_a_slight_ramp_in_half_precision_is_not_taken_for_a_factor():
    a = model(body=conv(), last=conv())
    ramp = Apply(lambda x: x * torch.linspace(1, 1.05, 12).to(x.dtype))
    b = model(body=conv(), ramp=ramp, last=conv()).bfloat16()
    for report in either_way(a, b):
        assert [fault.cause for fault in report.faults] == ["code"]


def faint(factor):
    by = Apply(lambda x: x * factor)
    return model(one=conv(), by=by, act=nn.Tanh(), two=conv(bias=False))


def test_values_below_the_normal_range_of_float16_are_only_rounded():
    assert [r.verdict for r in either_way(faint(1e-6), faint(1e-6).half())] == ["match"] * 2
    assert [r.verdict for r in either_way(faint(1e-6), faint(2e-6).half())] == ["diverged"] * 2
    for report in either_way(faint(1e-9), faint(1e-9).half()):
        assert report.verdict == "inconclusive"
        assert "all zero" in report.reasons[0]


@pytest.mark.parametrize("wrong", [np.zeros_like, np.ones_like, np.sign])
@pytest.mark.parametrize("how", ["A", "B", "B dumped"])
def test_a_result_that_many_mistakes_would_give_proves_none(wrong, how, tmp_path):
    a, b = (model(one=conv(), act=act, two=conv()) for act in (Hidden(np.tanh), Hidden(wrong)))
    report = compare(how, a, b, sample_input(IMAGE), tmp_path)
    assert summary(report) == [("act", "unknown")]


def far_from_zero(layer):
    layers = model(one=nn.Linear(16, 16), formula=layer, two=nn.Linear(16, 4))
    layers.one.weight.data *= 0.15
    layers.one.bias.data += 4
    return layers


@pytest.mark.parametrize(("eps", "verdict"), [(1e-5, "match"), (3e-5, "diverged")])
def test_a_variance_in_one_pass_is_allowed_its_own_cancellation(eps, verdict):
    def norm(x):
        mean = x.mean(-1, keepdim=True)
        return (x - mean) / ((x * x).mean(-1, keepdim=True) - mean * mean + eps).sqrt()

    sides = map(far_from_zero, (nn.LayerNorm(16, elementwise_affine=False), Apply(norm)))
    assert [report.verdict for report in either_way(*sides, sample_input((2, 6, 16)))] == [
        verdict
    ] * 2


@pytest.mark.parametrize(("factor", "verdict"), [(2, "match"), (2.001, "diverged")])
def test_two_formulas_whose_steps_have_other_shapes(factor, verdict):
    def direct(x):
        return (x[:, :, None] - x[:, None]).square().sum(-1) @ x

    def expanded(x):
        return ((x * x).sum(-1, keepdim=True) + (x * x).sum(-1)[:, None] - factor * x @ x.mT) @ x

    sides = (far_from_zero(Apply(formula)) for formula in (direct, expanded))
    assert [report.verdict for report in either_way(*sides, sample_input((2, 6, 16)))] == [
        verdict
    ] * 2


@pytest.mark.parametrize(
    ("eps", "gain", "verdict"),
    [(1e-5, 0, "match"), (1e-4, 0, "diverged"), (1e-5, 2e-5, "diverged")],
)
def test_a_dumped_norm_may_take_its_variance_in_one_pass(eps, gain, verdict, tmp_path):
    a, x = model(norm=nn.LayerNorm(768)), sample_input((2, 16, 768)) / 2 + 3
    mean, square = (each.cumsum(-1)[..., -1:] / 768 for each in (x, x * x))
    weight, bias = (each.detach().numpy() for each in a.norm.parameters())
    weight = weight * (1 + gain * sample_input(768))
    y = (x - mean) / np.sqrt(square - mean * mean + eps) * weight + bias
    np.savez(dump := tmp_path / "b.npz", norm=y)
    assert paritylab.diff(a, dump, x).verdict == verdict
