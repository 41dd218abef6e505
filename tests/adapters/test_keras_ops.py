"""Every op that Keras code runs is recorded, with a description that gives Keras's own result."""

import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops

from paritylab.core.arrays import is_float
from paritylab.ops import computable, evaluate
from paritylab.sides.base import Feed
from paritylab_adapters.keras.side import wrap
from shared_models.plain import noise

X = noise(2, 4, 6, 4)
W, KERNEL = keras.Variable(noise(4, 4, seed=1)), keras.Variable(noise(3, 3, 4, 2, seed=2))
ON_TENSORFLOW = keras.backend.backend() == "tensorflow"

UNARY = """
    abs absolute arctan ceil celu copy cos cosh elu erf exp expm1 floor gelu glu hard_sigmoid
    hard_silu hard_tanh isfinite isnan leaky_relu log_sigmoid log_softmax mean negative ones_like
    ravel reciprocal relu relu6 round selu sigmoid sign silu sin sinh softmax softplus softsign
    square sum tan tanh tanh_shrink transpose tril triu zeros_like normalize
    rms_normalization layer_normalization
"""
BINARY = """
    add arctan2 divide equal floor_divide greater greater_equal less less_equal logaddexp maximum
    minimum mod multiply not_equal subtract true_divide
"""
ALONG_AN_AXIS = """
    all any argmax argmin argsort cumprod cumsum expand_dims flip log_softmax logsumexp max mean min
    prod softmax sort std sum unstack var
"""
CODE = [
    *(f"ops.{name}(x)" for name in UNARY.split()),
    *(f"ops.{name}(ops.abs(x) + 1)" for name in ("log", "log1p", "log2", "rsqrt", "sqrt")),
    *(f"ops.{name}(x, ops.cos(x) + 2)" for name in BINARY.split()),
    *(f"ops.{name}(x, axis=1)" for name in ALONG_AN_AXIS.split()),
    *(f"x {sign} (ops.abs(x) + 1)" for sign in ("+", "-", "*", "/", "%", "<", ">=", "==")),
    *("2 - x", "1 / x", "-x", "x ** 2", "2.0 ** x", "abs(x)", "x @ W", "W * x[:, :, 0]"),
    *("x * W[0]", "(x > 0) & ~(x > 1) | (x < -1)", "x[1, ..., None, 1::2]", "x[:, -1, :3]"),
    "ops.power(x, 3)",
    "ops.clip(x, -0.5, 0.5)",
    "ops.gelu(x, approximate=False)",
    "ops.leaky_relu(x, 0.1)",
    "ops.where(x > 0, x, -1e9)",
    "ops.logical_or(ops.logical_not(x > 0), ops.logical_and(x > 1, x < 2))",
    "ops.cast(ops.cast(x * 3, 'int32'), 'float32')",
    "ops.reshape(x, (2, -1, ops.shape(x)[-1]))",
    "ops.squeeze(x[:1], 0)",
    "ops.transpose(x, (0, 2, 3, 1))",
    "ops.moveaxis(x, (-1, 1), (1, 2))",
    "ops.swapaxes(x, 1, -2)",
    "ops.concatenate([x, x * 2], axis=-1)",
    "ops.stack([x, -x], axis=-2)",
    "ops.split(x, 2, axis=-1)",
    "ops.split(x, [1, 4], axis=2)",
    "ops.tile(x, (1, 2, 1, 3))",
    "ops.repeat(x, 2, axis=2)",
    "ops.broadcast_to(x[:1], (3, 4, 6, 4))",
    "ops.roll(x, (1, -2), (1, 2))",
    "ops.pad(x, [(0, 0), (1, 2), (0, 1), (0, 0)], constant_values=3)",
    "ops.pad(x, [(0, 0), (1, 2), (0, 1), (0, 0)], 'reflect')",
    "ops.slice(x, (0, 1, 2, 0), (2, 2, 3, 4))",
    "ops.slice_update(ops.zeros((2, 9, 6, 4)), [0, 3, 0, 0], x)",
    "ops.take(x, ops.arange(1, 4), axis=2)",
    "ops.take(W, ops.argmax(x, -1), axis=0)",
    "ops.take_along_axis(x, ops.argsort(x, 2), axis=2)",
    "ops.one_hot(ops.argmax(x, -1), 4)",
    "ops.top_k(x, 2)",
    "ops.matmul(x, ops.swapaxes(x, -1, -2))",
    "ops.matmul(x, ops.transpose(W))",
    "ops.einsum('bqhd,bkhd->bhqk', x, x)",
    "ops.einsum('bthd,ed->bthe', x, W)",
    "ops.tensordot(x, W, 1)",
    "ops.outer(x[0, 0, 0], x[1, 1, 1])",
    "ops.norm(x, axis=-1, keepdims=True)",
    "ops.moments(x, [1, 2], keepdims=True)",
    "ops.batch_normalization(x, W[0], W[1] ** 2, -1, W[2], W[3])",
    "ops.conv(x, KERNEL, 2, 'same')",
    "ops.depthwise_conv(x, KERNEL, dilation_rate=(1, 2))",
    "ops.conv_transpose(x[..., :2], KERNEL, 2, 'same')",
    "ops.max_pool(x, 3, 2, 'same')",
    "ops.average_pool(x, 2, 2)",
    "ops.image.resize(x, (7, 9))",
    "ops.image.resize(x, (8, 12), 'bicubic')",
    "ops.dot_product_attention(x, x * 2, -x, is_causal=True)",
    "ops.dot_product_attention(x, x, x, mask=ops.tril(ops.ones((1, 1, 4, 4), 'bool')), scale=0.3)",
    "ops.fft((x, -x))",
    "ops.irfft(ops.rfft(x))",
    "layers.MultiHeadAttention(2, 3)(x[0], x[1])",
    "layers.Multiply()([x, x[:, 0, 0]])",
    "layers.Average()([x, -2 * x])",
    "layers.Rescaling(2.0, 1.0)(x)",
    "layers.Softmax()(x, x > -1)",
    "layers.ReLU(max_value=1, negative_slope=0.1)(x)",
    "layers.Normalization(mean=1.0, variance=4.0)(x)",
    "layers.EinsumDense('abcd,be->aecd', (5, 6, 4))(x)",
    "layers.Dense(3, activation=lambda y: y * ops.sigmoid(y))(x)",
    "layers.LSTM(3, activation='leaky_relu')(x[0])",
]
RAW = [
    *("tf.nn.silu(x)", "tf.nn.gelu(x)", "tf.nn.leaky_relu(x, 0.3)", "tf.nn.softmax(x, 1)"),
    *("tf.reduce_mean(x, 2, True)", "tf.cumsum(x, 1, True, True)", "tf.math.top_k(x, 2)"),
    *("tf.matmul(x, x, transpose_b=True)", "tf.einsum('abcd,de->abe', x, W)", "tf.unstack(x)"),
    *("tf.concat(tf.split(x, [1, 3], 1)[::-1], 1)", "tf.stack(tf.split(x, 2, 2), 1)"),
    *("tf.gather(x, [2, 0], axis=1)", "tf.reverse(x, [1])", "tf.roll(x, 1, 2)", "tf.argmax(x, 1)"),
    *("tf.pad(x, [[0, 0], [1, 1], [0, 2], [0, 0]], 'REFLECT')", "tf.clip_by_value(x, 0, 1)"),
    *("tf.transpose(tf.reshape(x, tf.shape(x)[::-1]))", "tf.nn.bias_add(x, W[0])"),
]


def recorded(function, folder, x=X):
    return wrap(function).record(Feed((x,)), folder)


def assert_described(trace):
    calls = [call for call in trace.calls if call.inputs]
    assert len(calls) > len(trace.of_kind("output"))
    for call in calls:
        assert computable(call.op), call
        found = evaluate(call.op, [trace.load(key) for key in call.inputs])
        for key, ours in zip(call.outputs, found, strict=True):
            theirs = trace.load(key)
            assert ours.shape == theirs.shape, call
            np.testing.assert_allclose(ours, theirs, 1e-4 * is_float(theirs.dtype), 2e-5)


@pytest.mark.parametrize("code", CODE + RAW if ON_TENSORFLOW else CODE[::4])
def test_a_description_reproduces_keras(code, tmp_path):
    names = {"ops": ops, "layers": layers, "tf": tf, "W": W, "KERNEL": KERNEL}
    assert_described(recorded(eval(f"lambda x: {code}", names), tmp_path))


QUANTISED = {
    "dense": lambda x: layers.Dense(5, bias_initializer="normal")(x),
    "heads": lambda x: layers.EinsumDense("abc,cde->abde", (None, 2, 3), bias_axes="de")(x),
    "merged heads": lambda x: layers.EinsumDense("abcd,cde->abe", (None, 3))(
        layers.Reshape((3, 2, 80))(x)
    ),
    "embedding": lambda x: layers.Embedding(160, 6)(ops.argmax(x, -1)),
    "tied": lambda x: layers.ReversibleEmbedding(7, 160)(x, reverse=True),
    "untied": lambda x: layers.ReversibleEmbedding(7, 160, tie_weights=False)(x, reverse=True),
}


INTEGERS = ("int8", "int4", "int4 by row")
OTHERS = [(layer, mode) for layer in list(QUANTISED)[1:] for mode in INTEGERS]


@pytest.mark.parametrize(
    ("layer", "mode"),
    [
        *(("dense", mode) for mode in (*INTEGERS, "float8")),
        *(pytest.param(*each, marks=pytest.mark.slow) for each in [*OTHERS, ("heads", "float8")]),
    ],
)
def test_a_quantised_layer_is_described(layer, mode, tmp_path):
    model = keras.Model(x := keras.Input((3, 160)), QUANTISED[layer](x))
    if mode == "int4 by row":
        model.quantize(config=keras.quantizers.Int4QuantizationConfig(block_size=None))
    else:
        model.quantize(mode)
    trace = recorded(model, tmp_path, noise(2, 3, 160))
    assert sum("quantisation" in call.op.settings for call in trace.calls) == 1
    assert_described(trace)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_the_other_backends(backend, monkeypatch):
    """They share the describers, and JAX compiles every op, so a part of the list is enough."""
    monkeypatch.setenv("KERAS_BACKEND", backend)
    command = [sys.executable, "-m", "pytest", "-q", "-k", "reproduces", __file__]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout
