"""The code in a Keras `call` or around a model: its lines, its state and its compiled forms."""

from importlib import import_module

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from keras import layers, ops
from torch import nn

import paritylab
from shared_models.plain import assert_matches, noise

X = noise(3, 6)
on_tensorflow = pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="it uses tf")


class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.wide, self.out = nn.Linear(6, 8), nn.Linear(4, 2)

    def forward(self, x):
        value, gate = self.wide(x).chunk(2, -1)
        return self.out(value * torch.cos(gate) + value.cumsum(-1))


class Port(keras.Model):
    def __init__(self, mix):
        super().__init__()
        self.wide, self.out, self.mix = layers.Dense(8), layers.Dense(2), mix
        self(X)
        self.set_weights([w.detach().numpy().T for w in Gate().parameters()])

    def call(self, x):
        both = self.wide(x)
        return self.out(self.mix(both[:, :4], both[:, 4:]))


def right(value, gate):
    return value * ops.cos(gate) + ops.cumsum(value, -1)


def wrong_function(value, gate):
    turned = ops.sin(gate)
    return value * turned + ops.cumsum(value, -1)


def wrong_operator(value, gate):
    gated = value * ops.cos(gate)
    return gated - ops.cumsum(value, -1)


def wrong_raw_op(value, gate):
    totals = tf.cumsum(value, -1, reverse=True)
    return value * tf.cos(gate) + totals


def test_correct_code_matches():
    assert_matches(paritylab.diff(Gate(), Port(right), X))
    assert_matches(paritylab.diff(Port(right), Gate(), X))


@pytest.mark.parametrize(
    ("mix", "line"),
    [
        (wrong_function, "turned = ops.sin(gate)"),
        (wrong_operator, "return gated - ops.cumsum(value, -1)"),
        pytest.param(wrong_raw_op, "totals = tf.cumsum(", marks=on_tensorflow),
    ],
)
def test_a_slip_is_proven_at_its_line(mix, line):
    (fault,) = paritylab.diff(Gate(), Port(mix), X).faults
    assert fault.confirmed and any(each.text.startswith(line) for each in fault.code["b"])


@on_tensorflow
def test_a_trip_through_numpy_is_judged_apart_from_the_layer_after_it():
    def in_numpy(sign):
        def mix(value, gate):
            if not tf.executing_eagerly():
                return value
            return tf.constant(right(value, gate).numpy() * sign)

        return Port(mix)

    assert_matches(paritylab.diff(Gate(), in_numpy(1), X))
    (fault,) = paritylab.diff(Gate(), in_numpy(-1), X).faults
    assert fault.layer_b == "code"


def halves():
    body = keras.Sequential([keras.Input((6,)), layers.Dense(4, "tanh", name="hidden")])
    return body, keras.Sequential([keras.Input((4,)), layers.Dense(2, name="out")])


def test_a_function_may_predict_with_several_models():
    body, head = halves()

    def port(x):
        return head.predict(body.predict_on_batch(x), verbose=0)

    reference = nn.Sequential(nn.Linear(6, 4), nn.Tanh(), nn.Linear(4, 2))
    report = paritylab.diff(reference, port, X, copy_weights=True)
    assert_matches(report)
    assert {"body.hidden", "head.out"} <= {row.layer_b for row in report.layers}


@on_tensorflow
@pytest.mark.parametrize("how", ["tf.function", "jit_compile"])
def test_the_compiled_call_is_checked_too(how):
    def port(drift):
        def mix(value, gate):
            return right(value, gate) + (0.0 if tf.executing_eagerly() else drift)

        model = Port(mix)
        if how == "tf.function":
            return tf.function(lambda x: model(x), autograph=False)
        model.compile(jit_compile=True)
        return model

    report = paritylab.diff(Gate(), port(0.0), X)
    assert_matches(report)
    assert "wide" in {row.layer_b for row in report.layers}
    assert [fault.cause for fault in paritylab.diff(Gate(), port(0.5), X).faults] == ["compiled"]


def test_a_list_that_call_appends_to_is_restored():
    class Remembering(layers.Layer):
        def __init__(self):
            super().__init__()
            self.seen = []

        def call(self, x):
            self.seen.append(x)
            return x * len(self.seen)

    layer = Remembering()
    layer(X)
    count = len(layer.seen)
    assert_matches(paritylab.diff(layer, layer, X))
    assert len(layer.seen) == count


def test_a_layer_that_its_describer_does_not_fit_is_opaque():
    narrower = layers.LSTM(2, go_backwards=True)
    both = layers.Bidirectional(layers.LSTM(3), backward_layer=narrower)
    model = keras.Sequential([keras.Input((3, 2)), both])
    assert_matches(paritylab.diff(model, model, np.reshape(X, (3, 3, 2))))


def test_an_op_of_a_functional_model_has_the_line_that_added_it(tmp_path):
    def side(name, function):
        lines = ["import keras", "x = keras.Input((6,))", f"y = keras.ops.{function}(x * 2)"]
        (tmp_path / name).write_text("\n".join([*lines, "model = keras.Model(x, y[:, 1:] + 1)"]))
        return f"{tmp_path / name}:model"

    (fault,) = paritylab.diff(side("one.py", "cos"), side("two.py", "sin"), X).faults
    assert "y = keras.ops.sin(x * 2)" in [line.text for line in fault.code["b"]]


def compiled_by_backend(function):
    backend = keras.backend.backend()
    if backend == "torch":
        return torch.compile(function, backend="eager")
    return tf.function(function) if backend == "tensorflow" else import_module("jax").jit(function)


def test_a_function_that_the_backend_compiled_is_seen_into():
    model = Port(wrong_function)
    forward = compiled_by_backend(lambda x: model(x))
    (fault,) = paritylab.diff(Gate(), lambda x: forward(x), X).faults
    assert "turned = ops.sin(gate)" in [line.text for line in fault.code["b"]]


@on_tensorflow
def test_a_compiled_call_method_is_seen_into():
    class Traced(Port):
        def build(self, shape):  # or Keras would trace `call` before there are weights
            self.wide.build(shape), self.out.build((None, 4))

        @tf.function(autograph=False)
        def call(self, x):
            return Port.call(self, x)

    assert_matches(paritylab.diff(Gate(), Traced(right), X))
    (fault,) = paritylab.diff(Gate(), Traced(wrong_function), X).faults
    assert "turned = ops.sin(gate)" in [line.text for line in fault.code["b"]]
