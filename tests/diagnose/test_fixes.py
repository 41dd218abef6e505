"""The printed fix, applied to B to the letter, makes the pair match."""

import re
from functools import partial

import keras
import numpy as np
import pytest
import torch
from keras import layers
from torch import nn
from torch.nn import functional as F

import paritylab
from shared_models.causes import Apply, Block, Sequence, around, edited, sample_input, seeded

IMAGE, TOKENS = (2, 4, 12, 12), (3, 7, 6)


class Recipes:
    """A namespace in which `Layer(..., a=1)` keeps the other arguments of B's present layer."""

    def __init__(self, library, present):
        self.library, self.present = library, present

    def __getattr__(self, name):
        made = getattr(self.library, name)

        def build(*args, **kwargs):
            if made is getattr(self.present, "func", None) and args in ((), (...,)):
                return self.present(**kwargs)
            return made(*args, **kwargs)

        return build

    def __getitem__(self, name):
        if not hasattr(self.library, name):
            raise KeyError(name)
        return getattr(self, name)


def steps_of(fix, names, wrap):
    """Each step of a fix is a layer, or an expression of x."""
    for code in re.sub(r"^Add |, with A's .*", "", fix).split(", then "):
        if re.search(r"\bx\b", code) and "lambda" not in code:
            yield wrap(eval(f"lambda x: {code}", {"F": F, "torch": torch, "keras": keras}))
        else:
            yield eval(code, {"keras": keras, "__name__": "port"}, names)


def only_fault(a, b, x, cause, **options):
    (fault,) = paritylab.diff(a, b, x, **options).faults
    assert (fault.cause, fault.confirmed) == (cause, True)
    return fault


def conv(**settings):
    return partial(nn.Conv2d, 4, 4, 3, **{"padding": 1, **settings})


def padded(widths, layer, **how):
    return nn.Sequential(Apply(lambda x: F.pad(x, widths, **how)), layer)


def resizing(**settings):
    return Apply(lambda x: F.interpolate(x, 17, **settings))


# fmt: off
IN_TORCH = [
    ("padding", IMAGE, padded((0, 1, 0, 1), conv(stride=2, padding=0)()), conv(stride=2)),
    ("padding", IMAGE, nn.ConvTranspose2d(4, 4, 3, 2, 1, 1), partial(nn.ConvTranspose2d, 4, 4, 3, 2)),
    ("pad-value", IMAGE, conv(padding_mode="replicate")(), conv()),
    ("pad-value", IMAGE, conv()(), conv(padding_mode="reflect")),
    ("pad-value", IMAGE, padded((1,) * 4, nn.MaxPool2d(3, 2)), partial(nn.MaxPool2d, 3, 2, padding=1)),
    ("pool-count", IMAGE, nn.AvgPool2d(3, 2, 1, count_include_pad=False), partial(nn.AvgPool2d, 3, 2, padding=1)),
    ("ceil-mode", IMAGE, nn.MaxPool2d(3, 2, ceil_mode=True), partial(nn.MaxPool2d, 3, 2)),
    ("stride", IMAGE, conv(stride=2)(), conv()),
    ("dilation", IMAGE, conv(dilation=2, padding=2)(), conv()),
    ("norm-eps", TOKENS, nn.LayerNorm(6, eps=1e-3), partial(nn.LayerNorm, 6)),
    ("activation", IMAGE, nn.GELU("tanh"), nn.GELU),
    ("activation", IMAGE, nn.LeakyReLU(0.2), nn.LeakyReLU),
    ("activation", IMAGE, Apply(lambda x: x * torch.sigmoid(1.702 * x)), nn.GELU),
    ("activation", IMAGE, nn.Hardswish(), nn.SiLU),
    ("bias", IMAGE, conv(bias=False)(), conv()),
    ("bias", IMAGE, conv()(), conv(bias=False)),
    ("flatten-order", IMAGE, Apply(lambda x: x.permute(0, 2, 3, 1).flatten(1)), nn.Flatten),
    ("resize", IMAGE, resizing(mode="bicubic", align_corners=True), partial(resizing, mode="bilinear")),
    ("resize", IMAGE, resizing(mode="nearest-exact"), resizing),
    ("axis", TOKENS, nn.Softmax(1), partial(nn.Softmax, dim=-1)),
    ("missing-layer", TOKENS, nn.LogSoftmax(-1), nn.Identity),
]
# fmt: on


@pytest.mark.parametrize(("cause", "shape", "good", "bad"), IN_TORCH, ids=[r[0] for r in IN_TORCH])
def test_a_fix_in_torch(cause, shape, good, bad):
    a, x = around(good, shape), sample_input(shape)
    fault = only_fault(a, around(bad(), shape), x, cause)
    fixed = nn.Sequential(*steps_of(fault.fix, {"nn": Recipes(nn, bad)}, Apply))
    assert paritylab.diff(a, around(fixed, shape), x).verdict == "match", fault.fix


def in_keras(reference, steps, shape=(12, 12, 4)):
    """A Keras model of these steps, with the weights of the torch layer."""
    x = start = keras.Input(shape)
    for step in steps:
        x = step(x)
        state = (t.numpy() for t in reference.state_dict().values() if t.ndim)
        if getattr(step, "weights", None):
            step.set_weights([w.transpose(2, 3, 1, 0) if w.ndim == 4 else w for w in state])
    return keras.Model(start, x)


# fmt: off
IN_KERAS = [
    ("padding", conv(stride=2)(), partial(layers.Conv2D, 4, 3, strides=2, padding="same")),
    ("padding", nn.MaxPool2d(3, 2, 1), partial(layers.MaxPooling2D, 3, 2, padding="same")),
    ("padding", nn.ConvTranspose2d(4, 4, 3, 2, 1, 1), partial(layers.Conv2DTranspose, 4, 3, 2, padding="same")),
    ("pad-value", conv(padding_mode="reflect")(), partial(layers.Conv2D, 4, 3, padding="same")),
    ("pool-count", nn.AvgPool2d(3, 1, 1), partial(layers.AveragePooling2D, 3, 1, padding="same")),
    ("ceil-mode", nn.MaxPool2d(3, 2, ceil_mode=True), partial(layers.MaxPooling2D, 3, 2)),
    ("stride", conv(stride=2)(), partial(layers.Conv2D, 4, 3, padding="same")),
    ("dilation", conv(dilation=2, padding=2)(), partial(layers.Conv2D, 4, 3, padding="same")),
    ("norm-eps", nn.BatchNorm2d(4), partial(layers.BatchNormalization)),
    ("activation", nn.LeakyReLU(), layers.LeakyReLU),
    ("activation", nn.GELU("tanh"), partial(layers.Activation, "gelu")),
    ("resize", resizing(mode="bilinear"), partial(layers.Resizing, 17, 17, interpolation="nearest")),
]
# fmt: on


@pytest.mark.parametrize(("cause", "good", "bad"), IN_KERAS, ids=[row[0] for row in IN_KERAS])
def test_a_fix_in_keras(cause, good, bad):
    a, x = nn.Sequential(seeded(good)), sample_input(IMAGE)
    fault = only_fault(a, in_keras(a, [bad()]), x, cause)
    fixed = in_keras(a, steps_of(fault.fix, Recipes(layers, bad), lambda step: step))
    assert paritylab.diff(a, fixed, x).verdict == "match", fault.fix


@pytest.mark.parametrize("mode", ["zeros", "reflect"])
def test_a_fix_in_keras_keeps_channels_first(mode):
    a, x = nn.Sequential(seeded(conv(stride=2, padding_mode=mode)())), sample_input(IMAGE)
    bad = partial(layers.Conv2D, 4, 3, strides=2, padding="same", data_format="channels_first")
    fix = paritylab.diff(a, in_keras(a, [bad()], IMAGE[1:]), x).faults[0].fix
    fixed = in_keras(a, steps_of(fix, Recipes(layers, bad), lambda step: step), IMAGE[1:])
    assert paritylab.diff(a, fixed, x).verdict == "match", fix


def test_a_padding_layer_is_fixed_in_the_layout_of_b():
    a, x = nn.Sequential(nn.ReflectionPad2d((2, 1, 0, 3))), sample_input(IMAGE)
    x_b = np.moveaxis(np.asarray(x), 1, -1)
    bad = layers.ZeroPadding2D(((0, 3), (2, 1)))
    fix = only_fault(a, in_keras(a, [bad]), x, "pad-value", inputs_b=x_b).fix
    fixed = in_keras(a, steps_of(fix, {}, layers.Lambda))
    assert paritylab.diff(a, fixed, x, x_b).verdict == "match", fix


def test_a_kernel_is_loaded_as_the_fix_says():
    a, x = nn.Sequential(seeded(conv()())), sample_input(IMAGE)
    b = in_keras(a, [layer := layers.Conv2D(4, 3, padding="same")])
    w, bias = (tensor.numpy() for tensor in a.state_dict().values())
    layer.set_weights([w.reshape(3, 3, 4, 4), bias])
    fix = only_fault(a, b, x, "weight-layout").fix
    layer.set_weights([eval(re.search(r"w\.transpose\(.*?\)", fix)[0]), bias])
    assert paritylab.diff(a, b, x).verdict == "match"


def keras_gru(reference, order=("update", "reset", "new"), **settings):
    rows = np.arange(15).reshape(3, 5)[[("reset", "update", "new").index(g) for g in order]].ravel()
    weight, recurrent, *biases = (t.numpy()[rows] for t in reference.state_dict().values())
    model = keras.Sequential(
        [keras.Input((7, 6)), layers.GRU(5, return_sequences=True, **settings)]
    )
    model.set_weights(
        [weight.T, recurrent.T, np.stack(biases) if model.layers[0].reset_after else sum(biases)]
    )
    return model


def test_a_gru_gets_its_form_and_its_gate_order():
    a, x = seeded(Sequence(nn.GRU(6, 5, batch_first=True))), sample_input(TOKENS)
    fix = only_fault(a, keras_gru(a, reset_after=False), x, "rnn-form").fix
    fixed = eval(fix, {"GRU": lambda _, **settings: keras_gru(a, **settings)})
    assert paritylab.diff(a, fixed, x).verdict == "match"
    fix = only_fault(a, keras_gru(a, ("reset", "update", "new")), x, "weight-order").fix
    assert (
        paritylab.diff(a, keras_gru(a, fix.rpartition(": ")[2].split(", ")), x).verdict == "match"
    )


def test_a_model_is_put_in_inference_mode():
    a, model = (around(nn.BatchNorm2d(4), IMAGE) for _ in "ab")
    x = sample_input(IMAGE)
    eval(only_fault(a, model.train(), x, "train-mode").fix, {"model": model})
    assert paritylab.diff(a, model, x).verdict == "match"


def test_a_norm_formula_is_replaced_by_the_plain_layer():
    a, x = around(nn.RMSNorm(6, eps=1e-3), TOKENS), sample_input(TOKENS)
    bad = Apply(lambda x, w: x / (x.pow(2).mean(-1, keepdim=True).sqrt() + 1e-3) * w, 6)
    fix = only_fault(a, around(bad, TOKENS), x, "norm-formula").fix
    (fixed,) = steps_of(fix, {"nn": Recipes(nn, partial(nn.RMSNorm, 6))}, Apply)
    assert paritylab.diff(a, around(fixed, TOKENS), x).verdict == "match"


def test_a_factor_is_divided_out():
    def model(factor):
        return around(nn.Sequential(nn.Linear(6, 6), Apply(lambda x: x * factor)), TOKENS)

    a, x = model(512**0.5), sample_input(TOKENS)
    fix = only_fault(a, model(3.0), x, "scale").fix
    factor = float(re.fullmatch(r"Multiply B's result here by (.*)\.", fix)[1])
    assert paritylab.diff(a, model(3.0 * factor), x).verdict == "match"


def test_an_input_is_prepared_as_the_fix_says():
    a, x = seeded(nn.Sequential(nn.Conv2d(3, 4, 3))), sample_input((1, 3, 12, 12))
    given = x * np.float32([58.4, 57.1, 57.4])[:, None, None] + np.float32(114)
    fault = only_fault(a, a, x, "preprocessing", inputs_b=given)
    assert fault.layer == "input"
    formula = fault.fix.partition("give it ")[2].rstrip(".")
    fixed = np.moveaxis(eval(formula, {"x": np.moveaxis(given, 1, -1).astype(float)}), -1, 1)
    np.testing.assert_allclose(fixed, x, atol=1e-5)


def test_a_skip_connection_is_taken_from_the_layer_that_the_fix_names():
    a, x = around(Block("middle"), IMAGE), sample_input(IMAGE)
    fix = only_fault(a, around(Block("x"), IMAGE), x, "residual").fix
    skip = {"first": "x", "layer.one": "middle"}[re.search(r"output of '(.*)'", fix)[1]]
    assert paritylab.diff(a, around(Block(skip), IMAGE), x).verdict == "match"


def test_the_weights_are_loaded_at_the_layer_that_is_named():
    a, x = around(conv()(), IMAGE), sample_input(IMAGE)
    b = around(edited(conv()(), weight=lambda m: m.weight.cos()), IMAGE)
    fault = only_fault(a, b, x, "weights-differ")
    assert fault.fix.startswith("Load this layer's weights")
    b.get_submodule(fault.layer_b).load_state_dict(a.get_submodule(fault.layer).state_dict())
    assert paritylab.diff(a, b, x).verdict == "match"


def test_an_overflow_goes_away_in_the_type_that_the_fix_names():
    def model(dtype):
        square = Apply(lambda x: (x.to(dtype) * x.to(dtype)).float())
        return around(nn.Sequential(Apply(lambda x: x * 300), square), TOKENS)

    a, x = model(torch.float32), sample_input(TOKENS)
    fault = only_fault(a, model(torch.float16), x, "overflow")
    assert fault.a > 65504
    fixed = model(getattr(torch, re.search(r"of B in (\w+)", fault.fix)[1]))
    assert paritylab.diff(a, fixed, x).verdict == "match"
