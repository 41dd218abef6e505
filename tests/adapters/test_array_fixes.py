"""Each form of fix for MLX and Flax, applied to the letter, gives the reference's result."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import mlx.core as mx
import mlx.nn as mn
import numpy as np
import pytest
import torch
from flax import linen
from torch import nn

from paritylab_adapters.flax import fixes as flax_fixes
from paritylab_adapters.mlx import fixes as mlx_fixes
from shared_models.adapters import normal, record
from shared_models.causes import Apply

X = normal(2, 3, 8, 8)
LAST = X.transpose(0, 2, 3, 1).copy()
CONV, TRANSPOSED = (partial(cls, 3, 3, 3, bias=False) for cls in (nn.Conv2d, nn.ConvTranspose2d))


def op_of(layer, folder):
    *_, before, op, _ = (call.op for call in record(nn.Sequential(layer), folder, X).calls)
    if before.kind != "pad":
        return op
    return op.with_settings(
        padding=before.settings["padding"][2:], pad_mode=before.settings["mode"]
    )


def result(layer):
    return layer(torch.tensor(X)).detach().numpy().transpose(0, 2, 3, 1)


def kernel_as_fixed(fixes, op):
    code = re.search(r"w\.transpose\(.*?\)", fixes.fix("weight-layout", op, op))[0]
    return eval(code, {"w": np.asarray(op.weights["weight"])}).copy()


def in_mlx(fix, op):
    """`...` stands for B's present layer, which has a window of 3 and every other default."""

    class Layers:
        def __getattr__(self, name):
            def build(*args, **settings):
                if args != (...,):
                    return getattr(mn, name)(*args, **settings)
                if "Pool" in name:
                    return getattr(mn, name)(**{"kernel_size": 3, "stride": 1} | settings)
                if "Norm" in name:
                    return getattr(mn, name)(3, **settings).eval()
                layer = getattr(mn, name)(3, 3, 3, bias=False, **settings)
                return layer.update({"weight": mx.array(kernel_as_fixed(mlx_fixes, op))})

            return build

    return applied(fix, mx.array(LAST), {"mx": mx, "nn": Layers()})


def in_flax(fix, op):
    def convolution(cls, _, **settings):
        variables = {"params": {"kernel": kernel_as_fixed(flax_fixes, op)}}
        return partial(cls(3, (3, 3), use_bias=False, **settings).apply, variables)

    def batch_norm(_, **settings):
        layer = linen.BatchNorm(True, **settings)
        return partial(layer.apply, layer.init(jax.random.key(0), LAST))

    layers = {
        "BatchNorm": batch_norm,
        "Conv": partial(convolution, linen.Conv),
        "ConvTranspose": partial(convolution, linen.ConvTranspose, transpose_kernel=True),
    }
    return applied(fix, jnp.asarray(LAST), {**vars(linen), "jax": jax, "jnp": jnp, **layers})


def applied(fix, x, names):
    for step in fix.split(", then "):
        made = eval(step, {**names, "x": x})
        x = made(x) if callable(made) else made
    return np.asarray(x)


FRAMEWORKS = pytest.mark.parametrize(
    ("fixes", "apply"),
    [(mlx_fixes, in_mlx), pytest.param(flax_fixes, in_flax, marks=pytest.mark.slow)],
    ids=["mlx", "flax"],
)
WINDOWS = {
    "padded": CONV(2, (1, 2)),
    "dilated": CONV(1, 2, 2),
    "uneven": nn.Sequential(nn.ZeroPad2d((0, 1, 2, 0)), CONV(2)),
    "reflected": CONV(1, 1, padding_mode="reflect"),
    "replicated": CONV(1, 1, padding_mode="replicate"),
    "wrapped": CONV(1, 1, padding_mode="circular"),
    "transposed": TRANSPOSED(2, 1, 1),
    "max": nn.MaxPool2d(3, 2, 1),
    "max of two": nn.MaxPool2d(2),
    "max rounded up": nn.MaxPool2d(3, 2, ceil_mode=True),
    "max dilated": nn.MaxPool2d(3, 1, dilation=2),
    "mean": nn.AvgPool2d(3, 2, 1),
    "mean without its padding": nn.AvgPool2d(3, 2, 1, count_include_pad=False),
    "mean rounded up": nn.AvgPool2d(3, 2, ceil_mode=True),
}


@FRAMEWORKS
@pytest.mark.parametrize("name", WINDOWS)
def test_a_window(name, fixes, apply, tmp_path):
    wanted = op_of(WINDOWS[name], tmp_path).with_settings(channels_last=True)
    found = wanted.with_settings(stride=(1, 1), dilation=(1, 1), window=(3, 3))
    fix = fixes.fix("padding", wanted, found)
    if fixes is mlx_fixes and name in ("wrapped", "max dilated"):  # MLX has no such option
        assert fix is None
    else:
        np.testing.assert_allclose(apply(fix, wanted), result(WINDOWS[name]), atol=1e-5)


@FRAMEWORKS
@pytest.mark.parametrize(
    "layer",
    [
        *(nn.GELU(), nn.GELU("tanh"), nn.ReLU6(), nn.SELU(), nn.SiLU(), nn.Mish(), nn.Softsign()),
        *(nn.LeakyReLU(1 / 3), nn.ELU(0.5), nn.CELU(2), nn.Hardswish(), nn.Hardsigmoid()),
        *(nn.Hardtanh(-0.5, 2), nn.Softmax(1), nn.LogSoftmax(1), nn.BatchNorm2d(3, 0.1).eval()),
        Apply(lambda x: x.mean(1, keepdim=True)),
    ],
    ids=lambda layer: type(layer).__name__,
)
def test_a_function_of_each_element_or_of_the_channels(layer, fixes, apply, tmp_path):
    wanted = op_of(layer, tmp_path)
    cause = {"activation": "activation", "norm": "norm-eps"}.get(wanted.kind, "axis")
    fix = fixes.fix(cause, wanted.with_settings(axes=(3,)), wanted)
    np.testing.assert_allclose(apply(fix, wanted), result(layer), atol=1e-5)
