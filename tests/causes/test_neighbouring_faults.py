"""Faults beside other faults, and beside differences that cancel."""

import copy
from collections import OrderedDict

import numpy as np
import pytest
import torch
from torch import nn

import paritylab
from causes_models import Apply, Hidden, Sequence, compare, sample_input, seeded, summary

IMAGE = (2, 4, 12, 12)


def conv(outputs=4, **settings):
    return nn.Conv2d(4, outputs, 3, **{"padding": 1, **settings})


def model(**layers):
    """Each layer's weights depend on its name alone."""
    for name, layer in layers.items():
        generator = torch.Generator().manual_seed(sum(name.encode()))
        for key, tensor in layer.state_dict().items():
            if tensor.is_floating_point():
                values = torch.rand(tensor.shape, generator=generator)
                positive = tensor.ndim == 1 and key in ("weight", "running_var")
                tensor.copy_(values + 0.3 if positive else values - 0.5)
    return nn.Sequential(OrderedDict(layers)).eval()


def permute_between(first, second):
    order = [2, 0, 3, 1]
    first.weight.data, first.bias.data = first.weight.data[order], first.bias.data[order]
    second.weight.data = second.weight.data[:, order]


def either_way(a, b, x=None):
    x = sample_input(IMAGE) if x is None else x
    return paritylab.diff(a, b, x), paritylab.diff(b, a, x)


def test_hidden_code_and_the_layer_after_it_each_get_their_own_fault():
    a = model(stem=conv(), body=conv())
    b = model(stem=conv(), glitch=Hidden(np.sin), body=conv(padding_mode="reflect"))
    for report in either_way(a, b):
        assert [fault.cause for fault in report.faults] == ["unknown", "pad-value"]
        assert report.faults[1].layer == "body"
        faulty = {row.layer for row in report.layers if row.status == "fault"}
        assert faulty == {fault.layer for fault in report.faults}


def test_each_of_two_faults_in_one_step_has_its_own_effect():
    def port(activation=nn.Identity, mode="zeros"):
        return model(stem=conv(), act=activation(), body=conv(padding_mode=mode))

    x = sample_input(IMAGE)
    report = paritylab.diff(port(), port(nn.Tanh, "reflect"), x)
    with torch.no_grad():
        right, *alone = (
            m(torch.from_numpy(x)) for m in (port(), port(nn.Tanh), port(mode="reflect"))
        )
    effects = [float((y - right).norm() / max(y.norm(), right.norm())) for y in alone]
    assert [fault.effect for fault in report.faults] == pytest.approx(effects, rel=1e-3)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda b: setattr(b, "before", nn.Identity()), "activation"),
        (lambda b: setattr(b, "between", nn.Tanh()), "activation"),
        (lambda b: setattr(b.two, "padding_mode", "reflect"), "pad-value"),
        (lambda b: setattr(b, "after", nn.Identity()), "missing-layer"),
    ],
)
def test_a_fault_beside_permuted_features_is_the_only_one(change, cause):
    a = model(
        stem=conv(), before=nn.SiLU(), one=conv(), between=nn.ReLU(), two=conv(),
        after=nn.BatchNorm2d(4), head=conv(),
    )  # fmt: skip
    b = copy.deepcopy(a)
    permute_between(b.one, b.two)
    assert paritylab.diff(a, b, sample_input(IMAGE)).verdict == "match"
    change(b)
    for report in either_way(a, b):
        assert [(fault.cause, *fault.also) for fault in report.faults] == [(cause,)]


class Quantised(nn.Conv2d):
    def forward(self, x):
        return torch.round(super().forward(x) / 0.01) * 0.01


def test_one_step_of_unknown_code_is_not_taken_for_a_scale():
    a = model(stem=conv(), norm=nn.InstanceNorm2d(4, affine=True), act=nn.ELU())
    b = model(stem=Quantised(4, 4, 3, padding=1), act=nn.ELU())
    faults = paritylab.diff(b, a, sample_input(IMAGE)).faults
    assert {fault.layer_b: fault.cause for fault in faults}["stem"] == "unknown"
    assert {fault.cause for fault in faults} <= {"unknown", "missing-layer"}


@pytest.mark.parametrize("batch", [1, 2])
def test_a_pixel_shuffle_in_plain_moves_has_its_order_named(batch):
    def depth_first(x):
        n, _, h, w = x.shape
        return x.reshape(n, 2, 2, 4, h, w).permute(0, 3, 4, 1, 5, 2).reshape(n, 4, 2 * h, 2 * w)

    right = Hidden(lambda x: nn.functional.pixel_shuffle(torch.from_numpy(x), 2).numpy())
    a, b = (model(stem=conv(16), shuffle=each, head=conv()) for each in (Apply(depth_first), right))
    report = paritylab.diff(a, b, sample_input((batch, 4, 6, 6)))
    assert summary(report) == [("shuffle", "flatten-order")]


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


def test_a_small_factor_that_moves_to_the_next_layer_is_no_fault_in_half_precision():
    a = model(one=conv(), act=nn.ReLU(), two=conv())
    b = copy.deepcopy(a)
    b.one.weight.data *= 1.025
    b.one.bias.data *= 1.025
    b.two.weight.data /= 1.025
    assert paritylab.diff(a, b.bfloat16(), sample_input(IMAGE)).verdict == "match"


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("slope", [0.01, 0.1, 0.2, 0.3])
def test_a_slope_that_is_rounded_to_half_precision_is_no_fault(dtype, slope):
    a = model(stem=conv(), act=nn.LeakyReLU(slope))
    rounded = torch.tensor(slope, dtype=dtype).item()
    b = model(stem=conv(), act=nn.LeakyReLU(rounded)).to(dtype)
    assert [report.verdict for report in either_way(a, b)] == ["match", "match"]


def test_a_factor_on_the_input_of_a_folded_layer_is_preprocessing():
    a = model(scale=Apply(lambda x: x * 255), stem=conv(), norm=nn.BatchNorm2d(4))
    b = nn.Sequential(torch.nn.utils.fuse_conv_bn_eval(a.stem, a.norm)).eval()
    for report in either_way(a, b):
        assert summary(report) == [("input", "preprocessing")]


def test_two_faults_that_a_third_one_drowns_are_not_taken_to_cancel():
    def port(counts):
        pool = nn.AvgPool2d(3, 1, 1, count_include_pad=counts)
        layers = model(pool=pool, stem=conv(), norm=nn.BatchNorm2d(4))
        layers.norm.running_var *= 1e-3
        layers.stem.weight.data *= 0.03
        layers.stem.bias.data *= 0.03
        return layers

    a, b = port(counts=True), port(counts=False)
    b.stem.weight.data = b.stem.weight.data.transpose(2, 3).contiguous()
    b.norm.weight.data, b.norm.running_var = b.norm.running_var, b.norm.weight.data
    causes = [cause for _, cause in summary(paritylab.diff(a, b.half(), sample_input(IMAGE)))]
    assert causes == ["pool-count", "weight-layout", "weight-order"]


def test_weights_of_the_same_numbers_are_not_called_unrelated():
    a, b = model(stem=conv()), model(stem=conv())
    shuffle = torch.randperm(144, generator=torch.Generator().manual_seed(0))
    b.stem.weight.data = a.stem.weight.data.flatten()[shuffle].reshape(4, 4, 3, 3)
    (fault,) = paritylab.diff(a, b, sample_input(IMAGE)).faults
    assert "the same numbers in another order" in fault.explanation


def test_a_relu_that_a_max_pool_hides_is_a_note():
    a = model(act=nn.ReLU(), pool=nn.MaxPool2d(3, 3), body=conv())
    b = model(pool=nn.MaxPool2d(3, 3), body=conv())
    for report in either_way(a, b, sample_input(IMAGE) + 1):
        assert report.verdict == "match"
        assert [(note.layer, note.cause) for note in report.notes] == [("pool", "activation")]
    assert paritylab.diff(a, b, sample_input(IMAGE) - 1).verdict == "diverged"


def test_permuted_features_still_cancel_after_a_stride_that_moved():
    class Moved(nn.Module):
        def __init__(self, first, second):
            super().__init__()
            self.body = model(one=conv(stride=first), two=conv(stride=second), mix=conv())
            self.tail = model(three=conv(), act=nn.Tanh(), four=conv())

        def forward(self, x):
            return self.tail(self.body(x) + x[..., ::2, ::2])

    a, b = Moved(1, 2), Moved(2, 1)
    permute_between(b.tail.three, b.tail.four)
    for report in either_way(a, b):
        assert summary(report) == [("body.one", "stride"), ("body.two", "stride")]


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


def test_a_permutation_of_features_that_are_dead_on_this_input_is_undone():
    a = model(one=nn.Linear(6, 4), act=nn.ReLU(), two=nn.Linear(4, 3))
    a.one.bias.data = torch.tensor([-5.0, -6.0, 1.0, 2.0])
    order, x = [1, 0, 2, 3], sample_input((2, 6))
    b = copy.deepcopy(a)
    b.one.weight.data, b.one.bias.data = a.one.weight.data[order], a.one.bias.data[order]
    assert [report.verdict for report in either_way(a, b, x)] == ["diverged", "diverged"]
    b.two.weight.data = a.two.weight.data[:, order]
    assert [report.verdict for report in either_way(a, b, x)] == ["match", "match"]
    b.two.weight.data[:, 0] *= 2
    assert [report.verdict for report in either_way(a, b, x)] == ["diverged", "diverged"]


def test_a_max_pool_does_not_undo_another_activation():
    a, b = (model(act=act, pool=nn.MaxPool2d(3, 3), body=conv()) for act in (nn.ReLU(), nn.ELU()))
    for report in either_way(a, b, sample_input(IMAGE) + 1):
        assert summary(report) == [("act", "activation")]


def test_a_softmax_does_not_undo_a_factor_in_half_precision():
    def port(factor):
        layers = model(head=nn.Linear(6, 5), by=Apply(lambda x: x * factor), out=nn.Softmax(-1))
        layers.head.weight.data *= 0.1
        layers.head.bias.data[:] = 1
        return layers

    report = paritylab.diff(port(1.0), port(1.15).bfloat16(), sample_input((8, 6)))
    assert [cause for _, cause in summary(report)] == ["scale"]


def test_weights_that_are_seen_to_be_equal_are_never_said_to_differ():
    a = model(stem=conv(), norm=nn.BatchNorm2d(4), act=nn.SiLU())
    b = model(swap=Apply(lambda x: x.flip(1)), stem=conv(), act=nn.SiLU())
    for report in either_way(a, b):
        assert report.verdict == "diverged"
        assert "weights-differ" not in [cause for _, cause in summary(report)]


def test_a_fault_just_before_permuted_features_is_the_only_finding():
    a = model(one=conv(), act=nn.Tanh(), two=conv())
    b = model(
        norm=nn.InstanceNorm2d(4), by=Apply(lambda x: 3 * x), one=conv(), act=nn.Tanh(), two=conv()
    )
    permute_between(b.one, b.two)
    for report in either_way(a, b):
        assert report.verdict == "diverged"
        assert not {fault.layer for fault in report.faults} & {"one", "two"}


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


def test_a_small_fault_is_not_lost_in_a_larger_one_after_it():
    a, b = (model(one=conv(), act=nn.Tanh(), two=conv()) for _ in "ab")
    b.one.weight.data *= 1 + 3e-6 * torch.from_numpy(sample_input((4, 4, 3, 3)))
    b.two.weight.data = b.two.weight.data.flip(2, 3)
    report = paritylab.diff(a, b, sample_input(IMAGE))
    assert summary(report) == [("one", "weights-differ"), ("two", "weight-layout")]


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


@pytest.mark.parametrize("wrong", [(0, 2), (0, 1, 2, 3)])
def test_faults_along_an_unrecorded_residual_stream_do_not_hide_each_other(wrong, tmp_path):
    def stream(faulty):
        norms = (nn.LayerNorm(6, 1e-3 if index in faulty else 1e-5) for index in range(4))
        blocks = (Residual(norm, nn.Linear(6, 6), nn.Identity()) for norm in norms)
        return seeded(nn.Sequential(*blocks, nn.Linear(6, 6)))

    report = compare("B dumped", stream(()), stream(wrong), sample_input((3, 16, 6)), tmp_path)
    assert summary(report) == [(f"{index}.0", "norm-eps") for index in wrong]
    assert not report.notes


def test_an_unknown_fault_in_an_unrecorded_block_names_the_block(tmp_path):
    a = model(block=nn.Sequential(conv(), nn.Tanh(), conv()), head=conv())
    x = sample_input(IMAGE)
    with torch.no_grad():
        inner = a.block[2](a.block[:2](torch.from_numpy(x)).sin())
        np.savez(tmp_path / "b.npz", block=inner.numpy(), head=a.head(inner).numpy())
    assert summary(paritylab.diff(a, tmp_path / "b.npz", x)) == [("block", "unknown")]


def test_a_layer_with_standardised_weights_has_its_cause_named():
    class Standardised(nn.Conv2d):
        def forward(self, x):
            flat = nn.functional.batch_norm(
                self.weight.reshape(1, 4, -1), None, None, training=True
            )
            return self._conv_forward(x, flat.reshape_as(self.weight), self.bias)

    a, b = (model(stem=conv(), body=Standardised(4, 4, 3, bias=bias)) for bias in (True, False))
    assert summary(paritylab.diff(a, b, sample_input(IMAGE))) == [("body", "bias")]


@pytest.mark.parametrize(("change", "verdict"), [(np.ones(6), "match"), (np.arange(6), "diverged")])
def test_a_saturated_softmax_undoes_a_shift_and_nothing_else(change, verdict):
    a, b = (model(head=nn.Linear(6, 6), softmax=nn.Softmax(-1)) for _ in "ab")
    for each in (a, b):
        each.head.bias.data[2] += 30
    b.head.bias.data += torch.tensor(change, dtype=torch.float32) / 10
    assert paritylab.diff(a, b, sample_input((3, 6))).verdict == verdict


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


def test_an_activation_that_a_max_pool_shrinks_below_the_rounding_is_a_fault():
    x = np.abs(sample_input(IMAGE))
    x[0, 0, :3, :3] = -0.1
    a = model(act=nn.ELU(), pool=nn.MaxPool2d(3, 3), body=conv())
    b = model(pool=nn.MaxPool2d(3, 3), body=conv()).bfloat16()
    for report in either_way(a, b, x):
        assert [fault.cause for fault in report.faults] == ["activation"]


def test_a_relu_that_moved_past_a_max_pool_is_not_said_to_be_missing():
    a = model(act=nn.ReLU(), pool=nn.MaxPool2d(3, 3), body=conv())
    b = model(pool=nn.MaxPool2d(3, 3), act=nn.ReLU(), body=conv())
    for report in either_way(a, b, sample_input(IMAGE) + 3):
        assert (report.verdict, list(report.notes)) == ("match", [])


def test_the_padding_of_a_missing_pool_is_not_taken_for_the_next_layers():
    a = model(edge=nn.ZeroPad2d(1), pool=nn.AvgPool2d(3, 1), body=conv())
    b = model(border=nn.ZeroPad2d(1), body=conv(padding=0))
    for report in either_way(a, b):
        assert [fault.cause for fault in report.faults] == ["missing-layer"]


def test_a_slight_ramp_in_half_precision_is_not_taken_for_a_factor():
    a = model(body=conv(), last=conv())
    ramp = Apply(lambda x: x * torch.linspace(1, 1.05, 12).to(x.dtype))
    b = model(body=conv(), ramp=ramp, last=conv()).bfloat16()
    for report in either_way(a, b):
        assert [fault.cause for fault in report.faults] == ["unknown"]


def test_a_missing_activation_is_named_before_hidden_padding():
    edge = Hidden(lambda x: np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]))
    a = model(stem=conv(), act=nn.Hardswish(), edge=edge, body=conv(padding=0))
    b = model(stem=conv(), body=conv())
    for report in either_way(a, b):
        assert [fault.cause for fault in report.faults] == ["activation"]


def test_dropout_that_happens_to_drop_nothing_is_not_taken_for_a_factor():
    a = model(one=nn.Linear(6, 6), norm=nn.LayerNorm(6), drop=nn.Dropout(0.01), two=nn.Linear(6, 6))
    b = model(one=nn.Linear(6, 6), drop=nn.Dropout(0.01), two=nn.Linear(6, 6))
    b.drop.train()
    for report in either_way(a, b, sample_input((2, 6))):
        causes = {cause for _, *causes in summary(report) for cause in causes}
        assert causes == {"missing-layer", "train-mode"}


def test_two_faults_that_are_proven_together_each_have_their_own_effect():
    a = model(one=nn.Linear(6, 6), norm=nn.LayerNorm(6), drop=nn.Dropout(0.01), two=nn.Linear(6, 6))
    b = model(one=nn.Linear(6, 6), drop=nn.Dropout(0.01), two=nn.Linear(6, 6))
    x = sample_input((2, 6))
    (alone,) = paritylab.diff(a, b, x).faults
    b.drop.train()
    missing, dropping = paritylab.diff(a, b, x).faults
    assert missing.effect == pytest.approx(alone.effect, rel=1e-4)
    assert dropping.effect != pytest.approx(alone.effect, rel=1e-4)


def test_reversed_channels_are_named_before_a_folded_norm():
    a = model(body=conv(), norm=nn.BatchNorm2d(4))
    folded = nn.utils.fuse_conv_bn_eval(a.body, a.norm)
    b = nn.Sequential(OrderedDict(swap=Apply(lambda x: x.flip(1)), body=folded))
    for report in either_way(a, b):
        assert [fault.cause for fault in report.faults] == ["preprocessing"]


def test_a_slight_factor_that_fades_before_permuted_features_is_still_a_fault():
    def port(factor):
        fade = Apply(lambda x: 1 + x / 1000)
        return model(stem=conv(), by=Apply(lambda x: x * factor), fade=fade, one=conv(), two=conv())

    a, b = port(1.0), port(1.00002)
    permute_between(b.one, b.two)
    for report in either_way(a, b):
        assert [fault.cause for fault in report.faults] == ["scale"]
