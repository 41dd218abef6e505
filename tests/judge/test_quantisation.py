import ml_dtypes
import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx.helper import make_node
from torch import nn

import paritylab
from paritylab.core.errors import ParityError
from paritylab.core.gaps import measure
from shared_models.quantised import (
    BIAS,
    FIRST,
    SECOND,
    X,
    dynamic,
    found,
    graph,
    reference,
    rounded,
    scales,
    static,
)

STEP = scales(FIRST)


def shipped(model, x=X):
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})[0]


@pytest.mark.parametrize("port", [dynamic(), static()], ids=["dynamic", "static"])
def test_a_correct_port_matches_with_one_note_that_says_how_far_the_output_moves(port):
    moved = measure(reference()(torch.tensor(X)).detach().numpy(), shipped(port)).error
    for sides in ((reference(), port), (port, reference())):
        report = paritylab.diff(*sides, X)
        assert (report.verdict, [note.cause for note in report.notes]) == (
            "match",
            ["quantisation"],
        )
        assert report.notes[0].effect == pytest.approx(moved, rel=0.01)
    assert "allowing for quantisation" in repr(report)


@pytest.mark.parametrize(
    ("mistake", "port"),
    [
        ("zero point", dynamic(zero=1)),
        ("truncation", dynamic(np.trunc(FIRST / STEP))),
        ("scales' axis", dynamic(np.rint(FIRST / STEP.T).clip(-63, 63))),
        ("other scales", dynamic(scale=np.roll(STEP, 1))),
        ("coarse scales", dynamic(rounded(top=15), scales(FIRST, 15))),
        ("packing order", dynamic(rounded().reshape(-1, 2)[:, ::-1].reshape(64, 64))),
        ("other scales", dynamic(scale=STEP * 127 / 128)),
        ("bias", dynamic(bias=0 * BIAS)),
        ("bias", static(bias=0 * BIAS)),
        ("weight-layout", dynamic(rounded(FIRST.T), scales(FIRST.T))),
        ("weights-differ", dynamic(np.where(np.arange(64)[:, None] == 5, 0, rounded()))),
    ],
)
def test_a_bug_is_named_at_its_layer(mistake, port):
    report = paritylab.diff(reference(), port, X)
    assert found(report) == [("fc1", mistake)]
    assert [row.layer for row in report.layers if row.status == "fault"] == ["fc1"]


def test_codes_that_are_misread_are_blamed_on_the_layer_that_reads_them():
    report = paritylab.diff(reference(), static(read_zero=1), X)
    assert found(report) == [("fc2", "activation's grid")]
    assert "zero point 1 that were made with" in report.faults[0].explanation


def test_only_the_layers_that_were_asked_for_are_reported():
    assert paritylab.diff(reference(), dynamic(zero=1), X, only=["fc2"]).verdict == "match"
    assert paritylab.diff(reference(), dynamic(zero=1), X, only=["fc1"]).verdict == "diverged"


def test_a_usual_cause_far_smaller_than_the_noise_is_proven_beside_quantised_layers():
    report = paritylab.diff(reference(nn.LeakyReLU(1e-3)), dynamic(), X)
    assert found(report) == [("act", "activation")]
    assert report.faults[0].effect < report.notes[0].effect / 10


def test_a_range_that_starts_at_zero_is_a_relu_which_the_reference_must_have():
    assert paritylab.diff(reference(nn.ReLU6()), static(top=6), 3 * X).verdict == "match"
    assert paritylab.diff(reference(nn.Identity()), static(), X).verdict == "diverged"


def test_a_range_that_is_too_narrow_is_a_cost_and_no_fault():
    report = paritylab.diff(reference(), static(top=1), X, cost=True)
    assert report.verdict == "match"
    assert "check its calibration" in report.notes[0].explanation
    above = (X @ FIRST.T + BIAS > 1).mean()
    assert (report.costs[0].layer, report.costs[0].clipped) == (
        "fc1",
        pytest.approx(above, abs=0.02),
    )


def test_a_fused_kernel_whose_sum_overflows_is_a_fault():
    bias = BIAS.copy()
    bias[3] = (2**31 - 2000) * np.float32(4 / 127) * STEP[3, 0]
    model = reference()
    model.fc1.bias.data = torch.tensor(bias)
    assert found(paritylab.diff(model, static(bias=bias), X)) == [("fc1", "overflow")]


def test_weights_that_were_optimised_for_the_input_are_a_note():
    x = X @ np.diag(0.8 ** np.arange(64)) @ FIRST  # few directions matter, as in real activations
    inverse = np.linalg.inv(x.T @ x + 1e-2 * np.eye(64))
    factor, left, codes = np.linalg.cholesky(inverse).T, FIRST / STEP, np.zeros_like(FIRST)
    for column in range(64):  # each column's error is made up for by the later ones, as in GPTQ
        codes[:, column] = np.rint(left[:, column]).clip(-63, 63)
        error = (left[:, column] - codes[:, column]) / factor[column, column]
        left = left - np.outer(error, factor[column])
    assert (codes != rounded()).mean() > 0.05
    report = paritylab.diff(reference(), dynamic(codes), x.astype(np.float32))
    assert report.verdict == "match"
    assert "could not be proven" in report.notes[1].explanation
    noisy = (rounded() + np.random.default_rng(0).integers(-1, 2, FIRST.shape)).clip(-63, 63)
    assert found(paritylab.diff(reference(), dynamic(noisy), X)) == [("fc1", "weights-differ")]


def test_features_in_another_order_match_if_the_next_layer_follows():
    order = np.random.default_rng(0).permutation(64)
    moved = rounded()[order], STEP[order], 0, BIAS[order]
    assert paritylab.diff(reference(), dynamic(*moved, SECOND[:, order]), X).verdict == "match"
    assert paritylab.diff(reference(), dynamic(*moved), X).verdict == "diverged"


def test_factors_that_were_moved_between_layers_are_inconclusive():
    factors = np.random.default_rng(0).uniform(0.5, 2, 64).astype(np.float32)
    port = dynamic(scale=STEP / factors[:, None], bias=BIAS / factors, second=SECOND * factors)
    report = paritylab.diff(reference(), port, X)
    assert report.verdict == "inconclusive"
    assert "AWQ" in report.reasons[0]


def test_a_reference_that_rounds_as_the_port_does_matches():
    class Trained(nn.ReLU):
        def forward(self, x):
            return torch.fake_quantize_per_tensor_affine(x, 8 / 255, 0, 0, 255)

    assert paritylab.diff(reference(Trained()), static(), X).verdict == "match"


def test_two_quantised_sides_are_compared_with_each_other():
    assert paritylab.diff(dynamic(), dynamic(), X).verdict == "match"
    assert paritylab.diff(dynamic(), static(), X).verdict == "match"
    assert found(paritylab.diff(dynamic(), dynamic(bias=2 * BIAS), X)) == [("fc1", "bias")]


def test_a_trace_keeps_its_quantisation(tmp_path):
    path = tmp_path / "trace.safetensors"
    paritylab.record(static(), X, path, weights=True)
    assert paritylab.diff(reference(), path).verdict == "match"
    paritylab.record(dynamic(zero=1), X, path, weights=True)
    assert found(paritylab.diff(reference(), path)) == [("fc1", "zero point")]
    paritylab.record(dynamic(), X, path)
    assert paritylab.diff(path, dynamic()).verdict == "match"
    assert [fault.layer for fault in paritylab.diff(path, dynamic(zero=1)).faults] == ["fc1"]
    paritylab.record(static(), X, path)
    assert paritylab.diff(path, static()).verdict == "match"
    assert paritylab.diff(path, static(bias=2 * BIAS)).verdict == "diverged"


@pytest.mark.parametrize("recorded", ["a", "b"])
def test_without_one_sides_weights_nothing_can_be_said(recorded, tmp_path):
    sides, path = {"a": reference(), "b": dynamic()}, tmp_path / "trace.safetensors"
    paritylab.record(sides[recorded], X, path)
    report = paritylab.diff(**sides | {recorded: path})
    assert report.verdict == "inconclusive"
    assert "--with-weights" in report.reasons[-1]


def test_weights_are_not_copied_into_a_quantised_side():
    with pytest.raises(ParityError, match=r"Side B .* is quantised"):
        paritylab.diff(reference(), dynamic(), X, copy_weights=True)


def test_cost_ranks_a_layer_by_its_effect_on_the_output():
    report = paritylab.diff(reference(), dynamic(), X, cost=True)
    assert sorted(cost.layer for cost in report.costs) == ["fc1", "fc2"]
    assert report.costs[0].effect >= report.costs[1].effect
    together = np.hypot(*(cost.effect for cost in report.costs))
    assert together == pytest.approx(report.notes[0].effect, rel=0.2)


def test_cost_measures_half_precision_on_the_other_side():
    half = reference().bfloat16()
    report = paritylab.diff(reference(), half, X, cost=True)
    assert [cost.format for cost in report.costs] == ["bfloat16"] * 2
    assert all(2**-10 < cost.effect < 2**-7 for cost in report.costs)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(
    st.sampled_from(["int4", "uint4", "int8", "uint8", "int16", "float8_e4m3fn", "float8_e5m2"]),
    st.sampled_from([16, 24, 64]),
)
def test_weights_in_any_type_and_blocks_match_unless_a_code_is_wrong(name, block):
    dtype = np.dtype(getattr(ml_dtypes, name, name))
    info = (ml_dtypes.finfo if "float" in name else ml_dtypes.iinfo)(dtype)
    zero = 0 if info.min < 0 else (info.max + 1) // 2
    step = np.maximum.reduceat(np.abs(SECOND.T), range(0, 64, block)) / float(info.max - zero)
    exact = SECOND.T / step.repeat(block, 0)[:64] + zero
    codes = (exact if "float" in name else np.rint(exact)).astype(dtype)
    nodes = [
        make_node("DequantizeLinear", ["w", "s", "z"], ["f"], axis=0, block_size=block),
        make_node("MatMul", ["x", "f"], ["y"]),
    ]
    constants = {"w": codes, "s": step, "z": np.full(step.shape, zero).astype(dtype)}
    assert paritylab.diff(reference()[2:], graph(nodes, constants), X).verdict == "match"
    codes[:, 3] = codes[::-1, 3].copy()
    assert paritylab.diff(reference()[2:], graph(nodes, constants), X).verdict == "diverged"
