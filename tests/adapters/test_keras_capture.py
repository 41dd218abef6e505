import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import paritylab
from shared_models.plain import (
    Residual,
    assert_matches,
    causes,
    located,
    noise,
    pairs,
    residual_port,
    trained,
)


@pytest.mark.parametrize("keras_is_a", [False, True])
def test_a_port_with_other_names_a_padding_layer_and_a_fused_activation(keras_is_a):
    model, x = trained(Residual()), noise(2, 4, 4, 4)  # as many channels as rows and columns

    def diff(port):
        return paritylab.diff(port, model, x) if keras_is_a else paritylab.diff(model, port, x)

    report = diff(residual_port(model))
    assert_matches(report)
    assert report.unmatched == {"a": (), "b": ()}
    wrong = diff(residual_port(model, epsilon=1e-3))
    assert (
        causes(wrong) == [("bn" if keras_is_a else "norm", "norm-eps")] and len(wrong.faults) == 1
    )
    assert (wrong.faults[0].a, wrong.faults[0].b) == (1e-5, 1e-3)[:: -1 if keras_is_a else 1]


class Block(layers.Layer):
    def __init__(self, epsilon):
        super().__init__()
        self.dense, self.norm = layers.Dense(6), layers.LayerNormalization(epsilon=epsilon)

    def call(self, x):
        return keras.ops.tanh(self.norm(self.dense(x * 2)) + x)


class Subclassed(keras.Model):
    def __init__(self, epsilon=1e-5):
        super().__init__()
        self.first, self.second = Block(epsilon), Block(1e-5)
        self.nested = keras.Sequential([layers.Dense(6, name="inner"), layers.ReLU(name="relu")])

    def call(self, x):
        return self.nested(self.nested(self.second(self.first(x))))


def subclassed_pair(epsilon):
    a, b = Subclassed(), Subclassed(epsilon)
    a(noise(1, 6)), b(noise(1, 6))
    b.set_weights(a.get_weights())
    return a, b


def test_subclassed_nested_and_shared_layers():
    report = paritylab.diff(*subclassed_pair(1e-5), noise(3, 6))
    assert_matches(report)
    assert {"first.dense", "second.norm", "nested.inner", "nested.inner#2"} <= set(pairs(report))
    wrong = paritylab.diff(*subclassed_pair(1e-2), noise(3, 6))
    assert located(wrong) == ["first.norm"] and wrong.faults[0].source.file == __file__


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_the_other_backends(backend, monkeypatch):
    monkeypatch.setenv("KERAS_BACKEND", backend)
    files = __file__, Path(__file__).with_name("test_keras_code.py")
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-x", *files], capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout


def test_masks_reach_a_recurrent_layer_through_substitution():
    def tagger():
        ids = keras.Input((None,), dtype="int32")
        x = layers.Embedding(9, 4, mask_zero=True, name="tag_ids")(ids)
        return keras.Model(ids, layers.Dense(2)(layers.Bidirectional(layers.GRU(3))(x)))

    a, b = tagger(), tagger()
    weights = a.get_weights()
    b.set_weights([weights[0] + 0.1, *weights[1:]])
    report = paritylab.diff(a, b, np.array([[3, 4, 0, 0]]))
    assert located(report) == ["tag_ids"] and report.faults[0].source.file == __file__


def test_named_inputs_and_mixed_precision():
    def model(dtype):
        given = {name: keras.Input((4,), name=name) for name in ("left", "right")}
        parts = [layers.Dense(3, dtype=dtype, name=f"{name}_dense")(x) for name, x in given.items()]
        return keras.Model(given, {"sum": layers.Add(dtype=dtype)(parts), "first": parts[0]})

    a, b = model("float32"), model("mixed_bfloat16")
    b.set_weights(a.get_weights())
    assert_matches(paritylab.diff(a, b, {"right": noise(2, 4), "left": noise(2, 4, seed=1)}))
    assert_matches(paritylab.diff(b, a))


def test_keras_is_left_as_it_was_even_when_a_model_raises():
    class Trains(keras.Model):
        def __init__(self):
            super().__init__()
            self.norm, self.drop = layers.BatchNormalization(), layers.Dropout(0.5)
            self.dense = layers.Dense(2, activation="relu")

        def call(self, x):
            return self.dense(self.drop(self.norm(x, training=True), training=True))

    model, call = Trains(), keras.Operation.__call__
    model(noise(4, 3))
    before = [keras.ops.convert_to_numpy(variable) for variable in model.variables]
    assert paritylab.diff(model, model, noise(40, 3)).verdict != "match"
    with pytest.raises(paritylab.ParityError, match="Side A"):
        paritylab.diff(model, model, noise(4, 5))
    np.testing.assert_equal([keras.ops.convert_to_numpy(v) for v in model.variables], before)
    assert keras.Operation.__call__ is call and model.dense.activation is keras.activations.relu


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_a_saved_model_is_a_side_but_its_lambdas_never_run(tmp_path, suffix):
    model = keras.Sequential([keras.Input((3,)), layers.Dense(2)])
    model.save(path := tmp_path / f"a: é{suffix}")
    assert_matches(paritylab.diff(model, str(path)))
    model.add(layers.Lambda(lambda x: x * 2))
    model.save(path)
    with pytest.raises(paritylab.ParityError, match="never run"):
        paritylab.diff(model, str(path))


def test_state_outside_keras_variables_is_the_same_for_every_run():
    class Streaming(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = layers.Dense(4, kernel_initializer="ones")
            self.total, self.calls = tf.Variable(tf.zeros((2, 4)), trainable=False), 0

        def call(self, x):
            self.calls += 1
            return self.dense(self.total.assign_add(x) * self.calls)

    a, b, x = Streaming(), Streaming(), noise(2, 4)
    a(x), b(x)
    b.compile("adam", "mse")
    calls, total = a.calls, a.total.numpy()
    assert_matches(paritylab.diff(a, b, x))
    assert a.calls == b.calls == calls
    np.testing.assert_array_equal([a.total, b.total], [total, total])
