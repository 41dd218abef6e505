"""What a match must not skip in silence: state, padding, idle weights, other sizes."""

import copy

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import paritylab
from shared_models.rewritten import Written, compare, noise


def counting():
    calls = iter(range(1, 100))
    return lambda m, x: m.second(m.first(x).tanh() + next(calls))


def test_state_that_cannot_be_restored_is_no_fault_of_the_port():
    report = compare(counting(), counting())
    assert report.verdict == "inconclusive" and "not repeatable" in report.reasons[0]


def test_a_fault_before_the_state_is_still_reported():
    a, b = Written(counting()), Written(counting())
    b.first.bias.data += 1
    assert [fault.layer for fault in paritylab.diff(a, b, noise(5, 12)).faults] == ["first"]


def attending(at_padding):
    def forward(m, x, mask):
        scores = (m.first(x) @ x.mT).masked_fill(mask[:, None] == 0, -torch.inf)
        return m.second(torch.where(mask[..., None] > 0, scores.softmax(-1) @ x, at_padding))

    return forward


MASKED = {"x": noise(2, 7, 12), "mask": (torch.arange(7) < torch.tensor([[7], [4]])).float()}


def test_padding_is_excused_and_the_report_says_so():
    report = compare(attending(0.0), attending(1.0), MASKED)
    assert report.verdict == "match"
    assert any("3 padded positions" in note.explanation for note in report.notes)


def test_a_mask_that_hides_nothing_from_other_positions_excuses_nothing():
    def filling(factor):
        return lambda m, x, mask: x + (1 - mask[..., None]) * m.first(x) * factor

    assert compare(filling(1), filling(2), MASKED).verdict == "diverged"


def test_experts_that_no_token_reached_are_compared():
    a, b = (Written(lambda m, x: x @ m.experts[1]) for _ in "ab")
    assert paritylab.diff(a, b, noise(5, 12)).verdict == "match"
    a.experts.data[0] = b.experts.data[0] = b.experts.data[4:] = 0
    (fault,) = paritylab.diff(a, b, noise(5, 12)).faults
    assert fault.cause == "weights-differ" and "2 of the 6" in fault.explanation


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_rows_of_a_table_that_no_token_reached_are_compared(dtype):
    a = nn.Sequential(nn.Embedding(50, 8), nn.Linear(8, 3)).eval()
    b, ids = copy.deepcopy(a).to(dtype), np.arange(6)[None]
    assert paritylab.diff(a, b, ids).verdict == "match"
    b[0].weight.data[40:] += 1
    assert [fault.cause for fault in paritylab.diff(a, b, ids).faults] == ["weights-differ"]


def test_a_dump_that_stops_early_earns_no_match(tmp_path):
    x = noise(3, 4).numpy()
    np.savez(tmp_path / "whole.npz", input=x, hidden=x * 2, last=x * 3)
    np.savez(tmp_path / "part.npz", input=x, hidden=x * 2)
    report = paritylab.diff(tmp_path / "whole.npz", tmp_path / "part.npz")
    assert report.verdict == "inconclusive" and "'last'" in report.reasons[0]


def test_an_output_in_another_shape_gets_a_note():
    report = compare(lambda m, x: m.first(x), lambda m, x: m.first(x).view(5, 3, 4))
    assert report.verdict == "match" and [note.cause for note in report.notes] == ["output-layout"]


class Pooled(nn.Module):
    pretrained_cfg = {"input_size": (3, 16, 16)}  # noqa: RUF012

    def __init__(self, pool):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.pool = nn.Conv2d(3, 4, 1), pool
        self.eval()

    def forward(self, x):
        return self.pool(self.conv(x))


@pytest.mark.parametrize(
    ("pool", "verdict"),
    [
        (lambda x: x.flatten(2).mean(2), "match"),
        (lambda x: x.sum((2, 3)) / 256, "diverged"),  # right at the first size only
        (lambda x: x.mean((0, 2, 3)).expand(len(x), -1), "diverged"),  # right for one item only
    ],
)
def test_an_input_of_our_choosing_has_several_items_and_is_tried_at_another_size(pool, verdict):
    report = paritylab.diff(Pooled(lambda x: x.mean((2, 3))), Pooled(pool))
    assert report.verdict == verdict and "f32[2,3,16,16]" in report.input


def test_a_size_that_an_export_froze_is_found(tmp_path):
    model, axes = (
        Pooled(lambda x: x.sum((2, 3)) / float(x.shape[2])),
        {"x": {0: "n", 2: "h", 3: "w"}},
    )
    path = tmp_path / "frozen.onnx"
    torch.onnx.export(
        model, (noise(1, 3, 16, 16),), path, input_names=["x"], dynamic_axes=axes, dynamo=False
    )
    assert paritylab.diff(model, onnx.load(path), noise(2, 3, 16, 16)).verdict == "match"
    assert paritylab.diff(model, onnx.load(path)).verdict == "diverged"


def test_outputs_with_other_names_pair_by_their_layers_and_those_of_a_tuple_by_place():
    named = compare(
        lambda m, x: {"mean": m.first(x), "spread": m.second(x)},
        lambda m, x: {"sigma": m.second(x), "mu": m.first(x)},
    )
    assert named.verdict == "match"
    swapped = compare(
        lambda m, x: (m.first(x), m.second(x)), lambda m, x: (m.second(x), m.first(x))
    )
    assert swapped.verdict == "diverged"
