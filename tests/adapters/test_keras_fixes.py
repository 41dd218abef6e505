"""Each form of fix that is printed for Keras runs, and makes the port match."""

import re
from functools import partial

import keras
import numpy as np
import pytest
from keras import layers
from torch import nn

import paritylab
from shared_models.causes import Apply, Sequence, sample_input, seeded

IMAGE, TOKENS = (2, 4, 8, 8), (3, 5, 4)


def ported(reference, steps, shape):
    """A Keras model of these steps, with as many of the torch layer's weights as it takes."""
    x = start = keras.Input((*shape[2:], 4) if len(shape) == 4 else shape[1:])
    for step in (layers.Activation("selu"), *steps):
        x = step(x)
        if getattr(step, "weights", None):
            step.set_weights(weights_for(step, reference))
    return keras.Model(start, x)


def weights_for(layer, reference):
    held = [t.numpy() for t in reference.state_dict().values() if t.ndim]
    if isinstance(layer, layers.RNN):
        return [held[0].T, held[1].T, held[2] + held[3]][: len(layer.weights)]
    if isinstance(layer, layers.DepthwiseConv2D):
        return [held[0].transpose(2, 3, 0, 1), held[1]]
    held = [*held[getattr(layer, "scale", True) is False :], np.ones(4)]  # a spare bias
    return [w.transpose(2, 3, 1, 0) if w.ndim == 4 else w.T for w in held][: len(layer.weights)]


def as_printed(fix, present):
    """The steps of a fix. In the port's own layer, `...` stands for its other arguments."""
    names = {**vars(layers), "keras": keras, "present": present}
    for code in re.sub(r"^Add |, with .*", "", fix).split(", then "):
        code = code.replace(f"{present.func.__name__}(...,", "present(")
        is_expression = re.search(r"\bx\b", code) and "lambda" not in code
        yield eval(f"lambda x: {code}" if is_expression else code, names)


RELU = partial(layers.ReLU)
LSTM = partial(layers.LSTM, 4, return_sequences=True)
# fmt: off
FORMS = {
    "fill": (IMAGE, nn.ConstantPad2d(1, -3.5), partial(layers.ZeroPadding2D, 1)),
    "depthwise": (IMAGE, nn.Conv2d(4, 4, 3, 2, 1, groups=4), partial(layers.DepthwiseConv2D, 3, 2, padding="same")),
    "uncounted": (IMAGE, nn.AvgPool2d(3, 1, 1, count_include_pad=False), partial(layers.AveragePooling2D, 3, 1)),
    "group eps": (IMAGE, nn.GroupNorm(2, 4, 1e-5), partial(layers.GroupNormalization, 2)),
    "groups": (IMAGE, nn.GroupNorm(2, 4, 1e-3), partial(layers.GroupNormalization, groups=4)),
    "no scale": (IMAGE, nn.BatchNorm2d(4, 1e-3), partial(layers.BatchNormalization, scale=False)),
    "no centre": (TOKENS, nn.LayerNorm(4, 1e-3), partial(layers.LayerNormalization, center=False)),
    "rms": (TOKENS, nn.RMSNorm(4, 1e-3), partial(layers.LayerNormalization, center=False)),
    "no bias": (TOKENS, nn.Linear(4, 4), partial(layers.Dense, 4, use_bias=False)),
    "spare bias": (TOKENS, nn.Linear(4, 4, bias=False), partial(layers.Dense, 4)),
    "two biases": (TOKENS, Sequence(nn.LSTM(4, 4, batch_first=True)), partial(LSTM, use_bias=False)),
    "cell": (TOKENS, Sequence(nn.LSTM(4, 4, batch_first=True)), partial(LSTM, activation="softsign")),
    "direction": (TOKENS, Sequence(nn.LSTM(4, 4, batch_first=True)), partial(LSTM, go_backwards=True)),
    "one bound": (TOKENS, Apply(lambda x: x.clamp(max=1)), RELU),
    "two bounds": (TOKENS, nn.Hardtanh(), RELU),
    "relu6": (TOKENS, nn.ReLU6(), partial(layers.Activation, "elu")),
    "elu": (TOKENS, nn.ELU(0.5), partial(layers.ELU)),
    "mish": (TOKENS, nn.Mish(), partial(layers.Activation, "silu")),
    "hard swish": (TOKENS, nn.Hardswish(), partial(layers.Activation, "silu")),
    "softmax": (TOKENS, nn.Softmax(1), partial(layers.Softmax)),
    "log-softmax": (TOKENS, nn.LogSoftmax(1), partial(layers.Activation, "log_softmax")),
    "flatten": (IMAGE, nn.Flatten(), partial(layers.Flatten)),
    "nearest": (IMAGE, nn.Upsample(scale_factor=2), partial(layers.UpSampling2D, interpolation="bilinear")),
}
# fmt: on


@pytest.mark.parametrize("form", FORMS)
def test_the_fix_makes_the_port_match(form):
    shape, good, bad = FORMS[form]
    a, x = nn.Sequential(nn.SELU(), seeded(good)), sample_input(shape)
    x_b = np.moveaxis(x, 1, -1) if len(shape) == 4 else x
    (fault,) = paritylab.diff(a, ported(a, [bad()], shape), x, x_b).faults
    fixed = ported(a, as_printed(fault.fix, bad), shape)
    assert paritylab.diff(a, fixed, x, x_b).verdict == "match", fault.fix


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        (nn.Conv2d(4, 4, 3, 2, dilation=2), partial(layers.Conv2D, 4, 3, 2)),
        (nn.MaxPool2d(3, 1, dilation=2), partial(layers.MaxPooling2D, 3, 1)),
        (nn.Upsample(12, mode="bilinear", align_corners=True), partial(layers.Resizing, 12, 12)),
    ],
)
def test_what_no_keras_layer_takes_is_said_in_words(good, bad):
    a = nn.Sequential(nn.SELU(), seeded(good))
    (fault,) = paritylab.diff(a, ported(a, [bad()], IMAGE), sample_input(IMAGE)).faults
    assert fault.confirmed and fault.fix.startswith("Change B so that it")
