"""Keras models against what TensorFlow's converter makes of them, run by the real LiteRT."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import paritylab
from paritylab.sides.base import Feed, Setup, Stop
from paritylab.tape import OUTPUT
from paritylab_adapters.litert.loading import load
from shared_models.adapters import assert_ops_reproduce, faults

IMAGES = np.random.default_rng(0).standard_normal((8, 12, 12, 3), np.float32)
IDS = np.arange(30, dtype=np.int32).reshape(5, 6)


def seeded(inputs, output):
    model, rng = keras.Model(inputs, output, name="model"), np.random.default_rng(0)
    for weight in model.weights:
        positive = weight.name in ("gamma", "moving_variance")
        weight.assign(
            rng.uniform(0.5, 1.5, weight.shape) if positive else rng.normal(0, 0.2, weight.shape)
        )
    return model


def convnet(eps=1e-3, cap=6.0):
    image = keras.Input(IMAGES.shape[1:], name="image")
    x = layers.Conv2D(48, 3, strides=2, padding="same", name="stem")(image)
    x = layers.BatchNormalization(epsilon=eps, name="stem_norm")(x)
    skip = layers.ReLU(cap, name="stem_act")(x)
    x = layers.DepthwiseConv2D(3, padding="same", activation="hard_swish", name="depthwise")(skip)
    x = layers.MaxPool2D(3, 2, "same", name="pool")(layers.Add(name="add")([x, skip]))
    x = layers.Conv2DTranspose(4, 3, 2, "same", name="up")(x)
    x = layers.UpSampling2D(interpolation="bilinear", name="resize")(x)
    return seeded(image, layers.Dense(5, name="head")(layers.Flatten(name="flat")(x)))


def encoder():
    ids = keras.Input(IDS.shape[1:], dtype="int32", name="ids")
    x = layers.LayerNormalization(name="norm")(layers.Embedding(30, 16, name="table")(ids))
    x = x + layers.MultiHeadAttention(2, 8, name="attention")(x, x)
    return seeded(ids, layers.Dense(8, activation="gelu", name="head")(x))


def convert(model, path, form="float32", samples=IMAGES):
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [] if form == "float32" else [tf.lite.Optimize.DEFAULT]
    if form == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if form.startswith("int8"):
        converter.representative_dataset = lambda: ([each[None]] for each in samples)
    if form == "int8 throughout":
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = converter.inference_output_type = tf.int8
    path.write_bytes(converter.convert())
    return path


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.tflite"


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    return convert(convnet(), tmp_path_factory.mktemp("litert") / "convnet.tflite")


def test_every_operator_is_described_under_its_keras_layer(converted, tmp_path):
    side = load(str(converted), Setup())
    trace = side.record(Feed((IMAGES[:2],)), tmp_path)
    assert not trace.of_kind("opaque")
    assert_ops_reproduce(trace)
    names = "input stem stem_act depthwise add pool up resize flat head <output>"
    assert list(dict.fromkeys(call.layer for call in trace.calls)) == names.split()
    whole = side.unobserved_outputs(Feed((IMAGES[:2],)))
    np.testing.assert_allclose(trace.load(OUTPUT), whole[OUTPUT], atol=1e-4)


def test_the_run_goes_on_with_a_substituted_value_and_may_be_cut_short(converted):
    side, seen = load(str(converted), Setup()), {}

    def stop(key, array):
        if key.startswith("pool"):
            raise Stop

    def zero(key, array):
        seen[key] = array.copy()
        return np.zeros_like(array) if key.startswith("resize") else None

    side.rerun(Feed((IMAGES[:3],)), stop)
    side.rerun(Feed((IMAGES[:1],)), zero)
    np.testing.assert_allclose(seen[OUTPUT][0], convnet().get_layer("head").bias, atol=1e-6)


def test_a_float_file_matches_as_either_side(converted):
    report = paritylab.diff(convnet(), converted, IMAGES[:2])
    assert (report.verdict, report.notes, report.coverage.weighted_compared) == ("match", (), 5)
    assert paritylab.diff(converted, convnet(), IMAGES[:2]).verdict == "match"


def test_a_wrong_eps_is_proven_inside_the_folded_convolution(converted):
    report = paritylab.diff(convnet(eps=0.1), converted, IMAGES[:2])
    assert faults(report) == [("stem_norm", "norm-eps", True)]


def test_a_damaged_file_is_refused(converted, path):
    path.write_bytes(converted.read_bytes()[:3000])
    with pytest.raises(paritylab.ParityError, match="truncated or damaged"):
        paritylab.diff(convnet(), path, IMAGES)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["float16", "dynamic", "int8", "int8 throughout"])
def test_a_quantised_file_matches_with_a_note_but_hides_no_fault(form, path):
    report = paritylab.diff(convnet(), convert(convnet(), path, form), IMAGES[:2])
    assert (report.verdict, report.notes[0].cause) == ("match", "quantisation")
    report = paritylab.diff(convnet(cap=1.0), path, IMAGES[:2])
    assert [fault.layer for fault in report.faults] == ["stem_act"]


@pytest.mark.slow
@pytest.mark.parametrize("form", ["float32", "int8"])
def test_a_transformer_block_matches(form, path):
    report = paritylab.diff(encoder(), convert(encoder(), path, form, IDS), IDS[:2])
    assert (report.verdict, report.faults) == ("match", ())


@pytest.mark.slow
def test_a_loop_and_several_inputs_and_outputs_match(path):
    inputs = [keras.Input((4, 3), batch_size=2, name=name) for name in ("z", "a", "m")]
    state = layers.GRU(5, name="gru")(inputs[0] + inputs[1])
    model = seeded(inputs, [layers.Dense(2, name="head")(state), inputs[2] * 2])
    arrays = tuple(np.random.default_rng(0).standard_normal((3, 2, 4, 3), np.float32))
    assert paritylab.diff(model, convert(model, path), arrays).verdict == "match"
