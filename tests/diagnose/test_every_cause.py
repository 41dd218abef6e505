"""Each kind of mistake is named, whichever side has it and whether or not its settings can be read."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from shared_models.causes import (
    Apply,
    Block,
    Hidden,
    Sequence,
    around,
    compare,
    edited,
    sample_input,
    seeded,
    summary,
)

LINE, IMAGE, VOLUME, TOKENS = (2, 4, 21), (2, 4, 12, 12), (1, 4, 6, 6, 6), (3, 7, 6)


def conv(**settings):
    return nn.Conv2d(4, 4, 3, **{"padding": 1, **settings})


def padded(layer, *args, **kwargs):
    layer.register_forward_pre_hook(lambda _, given: F.pad(given[0], *args, **kwargs))
    return layer


def scaled(layer, factor):
    layer.register_forward_hook(lambda _, __, out: out * factor)
    return layer


def training(layer):
    """In training mode whatever its parents are told."""
    layer = seeded(layer)
    layer.register_forward_pre_hook(lambda module, _: setattr(module, "training", True))
    return layer


def layer_norm(eps=1e-5, unbiased=False, outside=False):
    def compute(x, weight, bias):
        centred = x - x.mean(-1, keepdim=True)
        variance = centred.pow(2).sum(-1, keepdim=True) / (x.shape[-1] - unbiased)
        spread = variance.sqrt() + eps if outside else (variance + eps).sqrt()
        return centred / spread * weight + bias

    return edited(Apply(compute, 6, 6), w1=lambda _: seeded(nn.LayerNorm(6)).bias)


def rms_norm(eps=1e-6, offset=0):
    return Apply(
        lambda x, w: x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + eps) * (offset + w), 6
    )


def lstm(**changes):
    return Sequence(edited(nn.LSTM(6, 5, batch_first=True), **changes)).eval()


def gates(name):
    return lambda m: getattr(m, name).unflatten(0, (4, -1))[[0, 2, 1, 3]].flatten(0, 1)


def resizing(**settings):
    return Apply(lambda x: F.interpolate(x, **{"size": 17, "mode": "bilinear", **settings}))


def fused(order):
    rows = torch.arange(18).view(3, 6)[order].flatten()
    return edited(nn.Linear(6, 18), weight=lambda m: m.weight[rows], bias=lambda m: m.bias[rows])


# fmt: off
MISTAKES = {
    "padding same": (IMAGE, conv(stride=2), padded(conv(stride=2, padding=0), (0, 1, 0, 1))),
    "padding none": (IMAGE, conv(), conv(padding=0)),
    "padding causal": (LINE, nn.Conv1d(4, 4, 5, padding=2), padded(nn.Conv1d(4, 4, 5), (4, 0))),
    "padding 3-D": (VOLUME, nn.Conv3d(4, 4, 3, padding=1), nn.Conv3d(4, 4, 3, padding=(0, 1, 1))),
    "padding pool": (IMAGE, nn.MaxPool2d(3, 2, 1), nn.MaxPool2d(3, 2)),
    "padding transposed": (IMAGE, nn.ConvTranspose2d(4, 4, 3, 2, 1, 1), nn.ConvTranspose2d(4, 4, 3, 2)),
    "pad-value reflect": (IMAGE, conv(), conv(padding_mode="reflect")),
    "pad-value constant": (IMAGE, conv(), padded(conv(padding=0), (1,) * 4, value=0.25)),
    "pad-value zeros": (IMAGE, nn.MaxPool2d(3, 2, 1), padded(nn.MaxPool2d(3, 2), (1,) * 4)),
    "pool-count": (LINE, nn.AvgPool1d(3, 2, 1), nn.AvgPool1d(3, 2, 1, count_include_pad=False)),
    "ceil-mode": (IMAGE, nn.MaxPool2d(3, 2), nn.MaxPool2d(3, 2, ceil_mode=True)),
    "stride conv": (IMAGE, conv(), conv(stride=2)),
    "stride window": (IMAGE, nn.MaxPool2d(2), nn.MaxPool2d(3)),
    "dilation": (IMAGE, conv(), conv(dilation=2, padding=2)),
    "norm-eps batch": (IMAGE, nn.BatchNorm2d(4), nn.BatchNorm2d(4, eps=2.5e-4)),
    "norm-eps layer": (TOKENS, nn.LayerNorm(6), nn.LayerNorm(6, eps=3e-2)),
    "norm-eps group": (IMAGE, nn.GroupNorm(2, 4), nn.GroupNorm(2, 4, eps=1e-3)),
    "norm-eps instance": (LINE, nn.InstanceNorm1d(4), nn.InstanceNorm1d(4, eps=1e-3)),
    "norm-eps by hand": (TOKENS, rms_norm(), rms_norm(eps=1e-3)),
    "norm-formula N-1": (TOKENS, nn.LayerNorm(6), layer_norm(unbiased=True)),
    "norm-formula outside": (TOKENS, nn.LayerNorm(6, eps=1e-2), layer_norm(1e-2, outside=True)),
    "norm-formula 1+w": (TOKENS, rms_norm(), rms_norm(offset=1)),
    "norm-formula mean": (TOKENS, nn.LayerNorm(6, bias=False), nn.RMSNorm(6, eps=1e-5)),
    "train-mode norm": (IMAGE, nn.BatchNorm2d(4), training(nn.BatchNorm2d(4))),
    "train-mode dropout": (IMAGE, nn.Dropout(0.3), training(nn.Dropout(0.3))),
    "activation gelu": (IMAGE, nn.GELU(), nn.GELU("tanh")),
    "activation quick": (IMAGE, nn.GELU(), Apply(lambda x: x * torch.sigmoid(1.702 * x))),
    "activation slope": (IMAGE, nn.LeakyReLU(0.1), nn.LeakyReLU(0.37)),
    "activation hard": (IMAGE, nn.Hardsigmoid(), Hidden(lambda x: np.clip(0.2 * x + 0.5, 0, 1))),
    "activation missing": (IMAGE, nn.ReLU(), nn.Identity()),
    "weight-layout flipped": (IMAGE, conv(), edited(conv(), weight=lambda m: m.weight.flip(2, 3))),
    "weight-layout swapped": (IMAGE, conv(), edited(conv(), weight=lambda m: m.weight.mT)),
    "weight-layout reshaped": (
        IMAGE, conv(), edited(conv(), weight=lambda m: m.weight.permute(2, 3, 1, 0).reshape(4, 4, 3, 3)),
    ),
    "weight-layout square": (TOKENS, nn.Linear(6, 6), edited(nn.Linear(6, 6), weight=lambda m: m.weight.T)),
    "weight-order norm": (
        IMAGE, nn.BatchNorm2d(4), edited(nn.BatchNorm2d(4), weight=lambda m: m.bias, bias=lambda m: m.weight),
    ),
    "weight-order gates": (
        TOKENS, lstm(), lstm(**{n: gates(n) for n in ("weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0")}),
    ),
    "weight-order fused": (TOKENS, fused([0, 1, 2]), fused([1, 0, 2])),
    "weights-differ conv": (IMAGE, conv(), edited(conv(), weight=lambda m: m.weight + m.weight.flip(0).sin() / 50)),
    "weights-differ fresh": (IMAGE, nn.BatchNorm2d(4), nn.BatchNorm2d(4).eval()),
    "bias missing": (IMAGE, conv(), conv(bias=False)),
    "bias doubled": (TOKENS, nn.Linear(6, 5), edited(nn.Linear(6, 5), bias=lambda m: 2 * m.bias)),
    "bias recurrent": (TOKENS, lstm(), lstm(bias_hh_l0=lambda m: 0 * m.bias_hh_l0)),
    "flatten-order": (IMAGE, nn.Flatten(), Apply(lambda x: x.permute(0, 2, 3, 1).flatten(1))),
    "resize corners": (IMAGE, resizing(), resizing(align_corners=True)),
    "resize antialias": (IMAGE, resizing(size=5), resizing(size=5, antialias=True)),
    "resize kernel": (IMAGE, resizing(), resizing(mode="bicubic")),
    "residual missing": (IMAGE, Block(), Block("")),
    "residual source": (IMAGE, Block(), Block("middle")),
    "missing-layer norm": (IMAGE, nn.BatchNorm2d(4), nn.Identity()),
    "missing-layer softmax": (TOKENS, nn.Identity(), nn.Softmax(-1)),
    "scale": (TOKENS, nn.Linear(6, 5), scaled(nn.Linear(6, 5), 1.02)),
    "axis softmax": (TOKENS, nn.Softmax(-1), nn.Softmax(1)),
    "axis groups": (IMAGE, nn.GroupNorm(2, 4), nn.GroupNorm(1, 4)),
    "axis mean": (IMAGE, Apply(lambda x: x.mean(2)), Apply(lambda x: x.mean(3))),
}
# fmt: on
# A dump does not hold the bias that the live side lost, and no formula gives it back.
UNPROVABLE = {("bias recurrent", "A dumped")}
WAYS = ("B", "A", "B dumped", "A dumped")


@pytest.mark.parametrize(
    ("name", "how"), [(n, how) for n in MISTAKES for how in WAYS if (n, how) not in UNPROVABLE]
)
def test_the_mistake_is_named_at_its_layer(name, how, tmp_path):
    shape, *layers = MISTAKES[name]
    report = compare(
        how, *(around(layer, shape) for layer in layers), sample_input(shape), tmp_path
    )
    assert [found[1:] for found in summary(report)] == [(name.split()[0],)], report.faults
    fault = report.faults[0]
    assert fault.confirmed
    assert fault.fix
    assert "layer" in (fault.layer.partition(".")[0], fault.layer_b.partition(".")[0])
