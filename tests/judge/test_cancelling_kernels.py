"""Activations whose kernels err by more than a rounding of their result."""

import keras
import numpy as np
import pytest
import torch
from torch import nn

import paritylab
from shared_models.causes import Apply

ops = keras.ops

NOISE = np.random.default_rng(0).standard_normal((4, 64)).astype(np.float32)


def in_keras(function, dtype="float32"):
    return keras.Sequential([keras.Input((64,)), keras.layers.Activation(function, dtype=dtype)])


def verdicts(layer, port, x):
    reference = nn.Sequential(layer).eval()
    return {paritylab.diff(a, b, x).verdict for a, b in ((reference, port), (port, reference))}


@pytest.mark.parametrize(
    ("layer", "function", "dtype", "x"),
    [
        (nn.ELU(), "elu", "float32", NOISE / 1e4),
        (nn.ELU(), "elu", "float16", NOISE / 50),
        (nn.SELU(), "selu", "float32", NOISE / 50),
        (nn.GELU(), "gelu", "float32", NOISE / 300 - 3),
        (nn.Softplus(), "softplus", "bfloat16", NOISE / 300 - 3),
    ],
)
def test_a_small_result_of_larger_terms_is_only_rounding(layer, function, dtype, x):
    assert verdicts(layer, in_keras(function, dtype), x) == {"match"}


def test_the_plain_formula_for_elu_matches_on_small_values():
    plain = nn.Sequential(Apply(lambda x: torch.where(x > 0, x, x.exp() - 1))).eval()
    assert verdicts(nn.ELU(), plain, NOISE / 1e3) == {"match"}


@pytest.mark.parametrize(
    ("layer", "function", "x"),
    [
        (nn.ELU(0.99), "elu", NOISE / 1e3),
        (nn.ELU(), "relu", NOISE / 1e4),
        (nn.GELU(), "silu", NOISE / 2 - 8),
        (nn.GELU("tanh"), "gelu", NOISE / 300 - 3),
    ],
)
def test_another_function_still_differs_there(layer, function, x):
    assert verdicts(layer, in_keras(function), x) == {"diverged"}


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("layer", "formula", "x"),
    [
        (nn.Tanh(), lambda x: 2 * ops.sigmoid(2 * x) - 1, NOISE / 100),
        (nn.Sigmoid(), lambda x: (1 + ops.tanh(x / 2)) / 2, NOISE / 2 - 5),
        (nn.LogSigmoid(), lambda x: ops.log(ops.sigmoid(x)), NOISE / 2 + 5),
        (Apply(torch.expm1), lambda x: ops.exp(x) - 1, NOISE / 100),
        (nn.Tanhshrink(), "tanh_shrink", NOISE / 10),
    ],
)
def test_a_formula_whose_result_shows_that_it_cancelled_is_only_rounding(layer, formula, x, dtype):
    assert verdicts(layer, in_keras(formula, dtype), x) == {"match"}


@pytest.mark.parametrize(
    ("layer", "formula", "dtype", "x"),
    [
        (nn.Tanh(), lambda x: 2 * ops.sigmoid(2.001 * x) - 1, "float32", NOISE / 100),
        (nn.Tanh(), lambda x: ops.tanh(x) + 1e-7, "float32", NOISE / 1e4),
        (nn.Tanh(), lambda x: ops.tanh(1.2 * x), "bfloat16", NOISE / 100),
        (nn.LeakyReLU(), lambda x: ops.relu(x), "bfloat16", NOISE / 10),
        (nn.Tanhshrink(), lambda x: x**3 / 3, "float32", NOISE / 10),
    ],
)
def test_an_error_is_not_excused_for_being_small_in_itself(layer, formula, dtype, x):
    assert verdicts(layer, in_keras(formula, dtype), x) == {"diverged"}


def test_a_formula_that_rounds_everything_away_is_inconclusive():
    port = in_keras(lambda x: 2 * ops.sigmoid(2 * x) - 1, "bfloat16")
    assert verdicts(nn.Tanh(), port, NOISE / 1e4) == {"inconclusive"}
