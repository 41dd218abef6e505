"""A weight with no counterpart is never passed over, and a copy that fails changes nothing."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils.parametrizations import weight_norm

import paritylab
from shared_models.transfer import Net, floats, randomised, vgg, weights_of

X = floats(2, 4)


def mlp(*layers, seed):
    return randomised(nn.Sequential(*layers), seed)


def tied():
    first, second = nn.Linear(4, 4, bias=False), nn.Linear(4, 4, bias=False)
    second.weight = first.weight
    return first, nn.Tanh(), second


def assert_same_function(a, b, x=X, tolerance=1e-5):
    first, second = (m(torch.from_numpy(x).to(next(m.parameters()).dtype)) for m in (a, b))
    torch.testing.assert_close(first.float(), second.float(), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize(
    ("ours", "theirs", "message"),
    [
        (
            [nn.Linear(4, 3)],
            [nn.Linear(4, 3), nn.LayerNorm(3)],
            r"B's 1.weight \[3\] has no source",
        ),
        ([nn.Linear(4, 3), nn.LayerNorm(3)], [nn.Linear(4, 3)], r"A's 1.weight \[3\] has no place"),
        ([nn.Linear(4, 3)], [nn.Linear(4, 3, bias=False)], "A's 0 has a bias, and B's 0 has none"),
        ([nn.Linear(4, 3)], [nn.Linear(4, 5)], r"shape \[5, 4\], and A's 0 one of \[3, 4\]"),
        ([nn.Linear(4, 4), nn.Linear(4, 4)], tied(), "B uses 0.weight for both"),
        ([nn.Linear(4, 3)], [weight_norm(nn.Linear(4, 3))], "B's 0 computes its weight"),
    ],
)
def test_a_gap_is_named_and_nothing_is_written(ours, theirs, message):
    a, b = mlp(*ours, seed=1), mlp(*theirs, seed=2)
    before = weights_of(b)
    with pytest.raises(paritylab.ParityError, match=message):
        paritylab.copy_weights(a, b, X)
    assert weights_of(b) == before


def test_without_strict_the_rest_is_copied_and_the_gaps_are_listed():
    a = randomised(Net(lambda m, x: m.body(x), body=nn.Linear(4, 3), spare=nn.Linear(3, 2)), 1)
    b = mlp(nn.Linear(4, 3), seed=2)
    done = paritylab.copy_weights(a, b, X, strict=False)
    assert done.copied == {"0.weight": "body", "0.bias": "body"}
    assert done.skipped[0] == "A's spare.weight [2, 3] has no place in B."
    assert_same_function(a, b)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ([nn.Linear(4, 3, bias=False)], [nn.Linear(4, 3)]),
        ([weight_norm(nn.Linear(4, 3))], [nn.Linear(4, 3)]),
        ([weight_norm(nn.Linear(4, 3))], [weight_norm(nn.Linear(4, 3))]),
        (tied(), [nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4)]),
    ],
    ids=["spare bias", "computed", "both computed", "tied"],
)
def test_weights_held_in_another_way_are_copied(ours, theirs):
    a, b = mlp(*ours, seed=1), mlp(*theirs, seed=2)
    paritylab.copy_weights(a, b, X)
    assert_same_function(a, b)


@settings(max_examples=8)
@given(st.integers(1, 70), st.sampled_from([torch.float16, torch.bfloat16, torch.float64]))
def test_any_size_and_type_gets_the_rounded_weights(width, dtype):
    a, b = (mlp(nn.Linear(4, width), nn.Linear(width, 40), seed=seed) for seed in (1, 2))
    paritylab.copy_weights(a, b.to(dtype), X)
    assert weights_of(b) == weights_of(a.to(dtype))


def test_a_trace_with_weights_is_a_source(tmp_path):
    a, b = (mlp(nn.Linear(4, 3), nn.PReLU(3), seed=seed) for seed in (1, 2))
    paritylab.record(a, X, tmp_path / "bare.safetensors")
    with pytest.raises(paritylab.ParityError, match="--with-weights"):
        paritylab.copy_weights(tmp_path / "bare.safetensors", b)
    paritylab.record(a, X, tmp_path / "a.safetensors", weights=True)
    paritylab.copy_weights(tmp_path / "a.safetensors", b)
    assert weights_of(b) == weights_of(a)


def test_a_diff_with_copied_weights_finds_the_fault_and_leaves_b_alone():
    a = mlp(nn.Linear(4, 3), nn.Tanh(), nn.Linear(3, 2), seed=1)
    b = mlp(nn.Linear(4, 3, bias=False), nn.Tanh(), nn.Linear(3, 2), seed=2)
    before = weights_of(b)
    report = paritylab.diff(a, b, X, copy_weights=True)
    assert [fault.layer for fault in report.faults] == ["0"]
    assert "B's 0 has none" in report.input
    assert weights_of(b) == before


def test_a_reordering_is_reported():
    net, port, x = vgg()
    (remark,) = paritylab.copy_weights(net.eval(), port, x).reordered
    assert "A's 5 in another order" in remark


def test_a_plain_function_cannot_receive_weights():
    with pytest.raises(paritylab.ParityError, match="cannot be written into B"):
        paritylab.copy_weights(nn.Linear(4, 4), lambda x: np.tanh(x), X)
