"""Activations whose kernels err by more than a rounding of their result."""

import keras
import numpy as np
import pytest
import torch
from torch import nn

import paritylab
from causes_models import Apply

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
