"""What an adapter says that a layer computes must be what the layer really computes."""

import math
import tempfile
from pathlib import Path

import keras
import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from keras import layers
from torch import nn
from torch.nn import functional as F

from paritylab.core.gaps import measure
from paritylab.graph import Op
from paritylab.ops import computable, evaluate
from paritylab.ops.statistics import is_sorted_rightly
from paritylab.sides.base import Feed
from paritylab.sides.specs import wrap
from shared_models.plain import noise, trained


def assert_described(model, x):
    if isinstance(model, keras.Layer):
        model(x)
        model.set_weights(
            [
                np.abs(noise(*w.shape, seed=i)) * 0.3 + 0.1
                if "var" in w.name
                else noise(*w.shape, seed=i) * 0.3
                for i, w in enumerate(model.weights)
            ]
        )
    with tempfile.TemporaryDirectory() as folder:
        trace = wrap(model).record(Feed((x,)), Path(folder))
        calls = [call for call in trace.calls if call.inputs]
        assert len(calls) > 1
        for call in calls:
            assert computable(call.op), call
            results = evaluate(call.op, [trace.load(key) for key in call.inputs])
            for key, result in zip(call.outputs, results, strict=True):
                assert measure(result, trace.load(key)).error < 2e-6, call


ranks, sizes, small = st.integers(1, 3), st.integers(5, 8), st.integers(1, 3)


@given(
    ranks,
    sizes,
    small,
    small,
    st.integers(0, 2),
    st.integers(1, 2),
    st.sampled_from([1, 2, 4]),
    st.booleans(),
)
def test_torch_convolutions(rank, size, window, stride, padding, dilation, groups, transposed):
    kind = getattr(nn, f"Conv{'Transpose' * transposed}{rank}d")
    extra = (
        {"output_padding": stride - 1}
        if transposed
        else {"padding_mode": "reflect" if size % 2 else "zeros"}
    )
    layer = kind(4, 8, window, stride, padding, dilation=dilation, groups=groups, **extra)
    assert_described(trained(layer), noise(2, 4, *[size] * rank))


@given(
    ranks,
    sizes,
    st.integers(2, 4),
    small,
    st.integers(0, 1),
    st.booleans(),
    st.sampled_from([None, False, True]),
)
def test_torch_pools(rank, size, window, stride, padding, ceil, count):
    extra = {} if count is None else {"count_include_pad": count}
    kind = getattr(nn, f"{'Max' if count is None else 'Avg'}Pool{rank}d")
    assert_described(
        kind(window, stride, padding, ceil_mode=ceil, **extra), noise(1, 2, *[size] * rank)
    )


@given(
    st.integers(2, 15),
    st.sampled_from(["nearest", "nearest-exact", "bilinear", "bicubic", "area"]),
    st.booleans(),
    st.booleans(),
)
def test_torch_resizing(size, mode, corners, antialias):
    assume(not (corners and antialias))
    extra = {"align_corners": corners, "antialias": antialias} if mode.startswith("bi") else {}
    assert_described(lambda x: F.interpolate(x, size, mode=mode, **extra), noise(1, 2, 7, 5))


@pytest.mark.parametrize(
    "layer",
    [
        *(nn.BatchNorm1d(4), nn.LayerNorm([4, 6]), nn.GroupNorm(2, 4), nn.RMSNorm(6)),
        *(nn.InstanceNorm1d(4, affine=True), nn.PReLU(4), nn.GELU(), nn.GELU("tanh"), nn.Mish()),
        *(nn.Hardswish(), nn.Hardsigmoid(), nn.ReLU6(), nn.ELU(0.5), nn.SELU(), nn.Softplus()),
        *(nn.LogSoftmax(1), nn.AdaptiveAvgPool1d(4), nn.AdaptiveMaxPool1d(1), nn.Linear(6, 3)),
        *(nn.LSTM(6, 3, bidirectional=True), nn.GRU(6, 3, batch_first=True), nn.RNN(6, 3)),
        nn.Sequential(nn.Unflatten(2, (2, 3)), nn.PixelShuffle(2), nn.Upsample(scale_factor=1.5)),
    ],
    ids=lambda layer: type(layer).__name__,
)
def test_torch_layers(layer):
    model = trained(layer)
    if isinstance(layer, nn.RNNBase):
        assert_described(lambda x: model(x), noise(2, 4, 6))
    else:
        assert_described(model, noise(2, 4, 6))


def test_torch_tensor_code():
    def code(x):
        left, right = (2 - x.movedim(1, -1).flip(1).roll(2, -1)[..., 1:]).chunk(2, 1)
        joined = torch.cat([left / 3, 1 / (right.abs() + 1), 2**left], 1).permute(0, 2, 1)
        return F.scaled_dot_product_attention(joined, joined, joined, is_causal=True).mean(-1)

    assert_described(code, noise(2, 4, 6))


@given(
    sizes,
    small,
    small,
    st.sampled_from(["same", "valid"]),
    st.sampled_from(
        [
            "Conv2D",
            "Conv2DTranspose",
            "DepthwiseConv2D",
            "SeparableConv2D",
            "MaxPooling2D",
            "AveragePooling2D",
        ]
    ),
)
def test_keras_windows(size, window, stride, padding, name):
    extra = {"depth_multiplier": 2} if name[0] in "DS" else {}
    filters = (3,) if name[0] in "CS" else ()
    layer = getattr(layers, name)(*filters, window, stride, padding=padding, **extra)
    assert_described(layer, noise(1, size, 6, 2))


@pytest.mark.parametrize(
    "make",
    [
        lambda: layers.Conv1D(3, 3, padding="causal", dilation_rate=2, groups=3, activation="gelu"),
        lambda: layers.Conv1DTranspose(3, 3, 2, padding="same", output_padding=1),
        lambda: layers.Conv1DTranspose(3, 3, 2, output_padding=1),
        lambda: layers.EinsumDense(
            "abc,cde->abde", (4, 2, 3), bias_axes="de", activation="hard_swish"
        ),
        lambda: layers.Dense(3, activation="leaky_relu"),
        lambda: layers.GroupNormalization(2),
        lambda: layers.GroupNormalization(-1),
        lambda: layers.LSTM(3, return_state=True, go_backwards=True, return_sequences=True),
        lambda: layers.Bidirectional(layers.GRU(3, return_sequences=True, return_state=True)),
        lambda: layers.GRU(3, reset_after=False),
        lambda: layers.Cropping1D((1, 2)),
        lambda: layers.Rescaling(1 / 255),
        lambda: keras.Sequential(
            [layers.Reshape((4, 3, 2)), layers.UpSampling2D(interpolation="bilinear")]
        ),
        lambda: keras.Sequential(
            [layers.Reshape((4, 3, 2)), layers.Resizing(3, 7, antialias=True)]
        ),
        *(
            layers.BatchNormalization,
            layers.LayerNormalization,
            layers.RMSNormalization,
            layers.PReLU,
        ),
        *(layers.Softmax, layers.UpSampling1D, layers.GlobalMaxPooling1D, layers.Flatten),
    ],
)
def test_keras_layers(make):
    assert_described(make(), noise(2, 4, 6))


def test_erf_is_exact_in_float64():
    x = np.concatenate([np.linspace(-7, 7, 40_001), [1e-300, np.inf, -np.inf, np.nan]])
    (found,) = evaluate(Op("activation", {"function": "erf"}), [x])
    np.testing.assert_allclose(found, [math.erf(each) for each in x], rtol=2e-15)


def test_complex_numbers_are_widened_and_integers_are_not():
    times = Op("arithmetic", {"function": "mul"})
    assert evaluate(times, [np.complex64([1j])] * 2)[0].dtype == np.complex128
    assert evaluate(times, [np.int64([2**31 + 1])] * 2)[0] == (2**31 + 1) ** 2


def test_a_sort_may_choose_among_ties_and_nothing_else():
    x, top_two = (
        np.array([3, 1, 3, 2]),
        {"axis": 0, "returns": ["indices"], "descending": True, "k": 2},
    )
    assert is_sorted_rightly(x, [np.array([2, 0])], **top_two)
    assert not is_sorted_rightly(x, [np.array([0, 3])], **top_two)
    top_three = top_two | {"k": 3}
    assert not is_sorted_rightly(x, [np.array([3, 0, 2])], **top_three)
    assert is_sorted_rightly(x, [np.array([3, 0, 2])], **top_three, pivot=3)
