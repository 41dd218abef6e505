"""Faults that share a step with another fault, with hidden code or with a folded layer."""

from collections import OrderedDict

import numpy as np
import pytest
import torch
from torch import nn

import paritylab
from shared_models.causes import Apply, Hidden, compare, sample_input, seeded, summary
from shared_models.stacked import IMAGE, conv, either_way, model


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


class Quantised(nn.Conv2d):
    def forward(self, x):
        return torch.round(super().forward(x) / 0.01) * 0.01


def test_one_step_of_unknown_code_is_not_taken_for_a_scale():
    a = model(stem=conv(), norm=nn.InstanceNorm2d(4, affine=True), act=nn.ELU())
    b = model(stem=Quantised(4, 4, 3, padding=1), act=nn.ELU())
    faults = paritylab.diff(b, a, sample_input(IMAGE)).faults
    assert {fault.layer_b: fault.cause for fault in faults}["stem"] == "code"
    assert {fault.cause for fault in faults} <= {"code", "missing-layer"}


@pytest.mark.parametrize("batch", [1, 2])
def test_a_pixel_shuffle_in_plain_moves_has_its_order_named(batch):
    def depth_first(x):
        n, _, h, w = x.shape
        return x.reshape(n, 2, 2, 4, h, w).permute(0, 3, 4, 1, 5, 2).reshape(n, 4, 2 * h, 2 * w)

    right = Hidden(lambda x: nn.functional.pixel_shuffle(torch.from_numpy(x), 2).numpy())
    a, b = (model(stem=conv(16), shuffle=each, head=conv()) for each in (Apply(depth_first), right))
    report = paritylab.diff(a, b, sample_input((batch, 4, 6, 6)))
    assert summary(report) == [("shuffle", "flatten-order")]


def test_a_factor_on_the_input_of_a_folded_layer_is_preprocessing():
    a = model(scale=Apply(lambda x: x * 255), stem=conv(), norm=nn.BatchNorm2d(4))
    b = nn.Sequential(torch.nn.utils.fuse_conv_bn_eval(a.stem, a.norm)).eval()
    for report in either_way(a, b):
        assert summary(report) == [("input", "preprocessing")]


def test_weights_of_the_same_numbers_are_not_called_unrelated():
    a, b = model(stem=conv()), model(stem=conv())
    shuffle = torch.randperm(144, generator=torch.Generator().manual_seed(0))
    b.stem.weight.data = a.stem.weight.data.flatten()[shuffle].reshape(4, 4, 3, 3)
    (fault,) = paritylab.diff(a, b, sample_input(IMAGE)).faults
    assert "the same numbers in another order" in fault.explanation


def test_weights_that_are_seen_to_be_equal_are_never_said_to_differ():
    a = model(stem=conv(), norm=nn.BatchNorm2d(4), act=nn.SiLU())
    b = model(swap=Apply(lambda x: x.flip(1)), stem=conv(), act=nn.SiLU())
    for report in either_way(a, b):
        assert report.verdict == "diverged"
        assert "weights-differ" not in [cause for _, cause in summary(report)]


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


def test_the_padding_of_a_missing_pool_is_not_taken_for_the_next_layers():
    a = model(edge=nn.ZeroPad2d(1), pool=nn.AvgPool2d(3, 1), body=conv())
    b = model(border=nn.ZeroPad2d(1), body=conv(padding=0))
    for report in either_way(a, b):
        assert [fault.cause for fault in report.faults] == ["missing-layer"]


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


def test_padding_that_follows_the_size_is_not_blamed_after_a_shape_fault(tmp_path):
    class Same(nn.Conv2d):
        def forward(self, x):
            widths = [n for size in x.shape[:1:-1] for n in (size % 2, 1)]
            return super().forward(nn.functional.pad(x, widths))

    def port(ceil):
        return model(pool=nn.AvgPool2d(2, ceil_mode=ceil), body=Same(4, 4, 3, stride=2))

    a, b = port(False), port(True)
    b.body.weight.data = b.body.weight.data.flip(2, 3)
    report = compare("B dumped", a, b, sample_input((2, 4, 12, 15)), tmp_path)
    assert summary(report) == [("pool", "ceil-mode"), ("body", "weight-layout")]
