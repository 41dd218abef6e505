"""Differences that a later layer undoes, and faults that it only hides."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import paritylab
from shared_models.causes import Apply, sample_input, summary
from shared_models.stacked import IMAGE, conv, either_way, model, permute_between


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


def test_a_small_factor_that_moves_to_the_next_layer_is_no_fault_in_half_precision():
    a = model(one=conv(), act=nn.ReLU(), two=conv())
    b = copy.deepcopy(a)
    b.one.weight.data *= 1.025
    b.one.bias.data *= 1.025
    b.two.weight.data /= 1.025
    assert paritylab.diff(a, b.bfloat16(), sample_input(IMAGE)).verdict == "match"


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


def test_a_fault_just_before_permuted_features_is_the_only_finding():
    a = model(one=conv(), act=nn.Tanh(), two=conv())
    b = model(
        norm=nn.InstanceNorm2d(4), by=Apply(lambda x: 3 * x), one=conv(), act=nn.Tanh(), two=conv()
    )
    permute_between(b.one, b.two)
    for report in either_way(a, b):
        assert report.verdict == "diverged"
        assert not {fault.layer for fault in report.faults} & {"one", "two"}


def test_a_small_fault_is_not_lost_in_a_larger_one_after_it():
    a, b = (model(one=conv(), act=nn.Tanh(), two=conv()) for _ in "ab")
    b.one.weight.data *= 1 + 3e-6 * torch.from_numpy(sample_input((4, 4, 3, 3)))
    b.two.weight.data = b.two.weight.data.flip(2, 3)
    report = paritylab.diff(a, b, sample_input(IMAGE))
    assert summary(report) == [("one", "weights-differ"), ("two", "weight-layout")]


@pytest.mark.parametrize(("change", "verdict"), [(np.ones(6), "match"), (np.arange(6), "diverged")])
def test_a_saturated_softmax_undoes_a_shift_and_nothing_else(change, verdict):
    a, b = (model(head=nn.Linear(6, 6), softmax=nn.Softmax(-1)) for _ in "ab")
    for each in (a, b):
        each.head.bias.data[2] += 30
    b.head.bias.data += torch.tensor(change, dtype=torch.float32) / 10
    assert paritylab.diff(a, b, sample_input((3, 6))).verdict == verdict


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


def test_a_slight_factor_that_fades_before_permuted_features_is_still_a_fault():
    def port(factor):
        fade = Apply(lambda x: 1 + x / 1000)
        return model(stem=conv(), by=Apply(lambda x: x * factor), fade=fade, one=conv(), two=conv())

    a, b = port(1.0), port(1.00002)
    permute_between(b.one, b.two)
    for report in either_way(a, b):
        assert [fault.cause for fault in report.faults] == ["scale"]


def test_a_layer_that_gives_one_value_whatever_it_reads_undoes_nothing():
    def port(factor):
        return model(
            one=nn.Linear(6, 6),
            by=Apply(lambda x: x * factor),
            softmax=nn.Softmax(1),
            mean=Apply(lambda x: x.mean(1)),
            two=nn.Linear(6, 3),
        )

    a, b = port(1.0), port(2.0)
    b.mean = Apply(lambda x: x.flip(1).mean(1))
    for report in either_way(a, b, sample_input((2, 5, 6))):
        assert [fault.cause for fault in report.faults] == ["scale"]
