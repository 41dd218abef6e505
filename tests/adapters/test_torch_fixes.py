"""Each form of fix for torch is valid code, and computes the op that it stands for."""

from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from paritylab.graph import Op
from paritylab.ops import evaluate
from paritylab.ops.activations import FUNCTIONS
from paritylab_adapters.torch.fixes import fix
from shared_models.plain import noise

IMAGE = noise(2, 3, 9, 8)


def applied(code, x, **layers):
    """The result of a fix's steps. `layers` gives the arguments that its `...` stands for."""
    x = torch.from_numpy(x)
    for step in code.partition(", with A's")[0].removeprefix("Add ").split(", then "):
        name = step.removeprefix("nn.").partition("(")[0]
        if name in layers:
            step = step.replace(f"nn.{name}(...", "layer(*()")
        found = eval(step, {"nn": nn, "F": F, "torch": torch, "x": x, "layer": layers.get(name)})
        x = found.eval()(x) if isinstance(found, nn.Module) else found
    return x.detach().numpy()


def assert_computes(op, code, x=IMAGE, **layers):
    found, (wanted,) = applied(code, x, **layers), evaluate(op, [x])
    assert found.shape == wanted.shape, code
    np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5, err_msg=code)


ACTIVATIONS = [{"function": name} for name in FUNCTIONS if name not in ("prelu", "clip")] + [
    {"function": "clip", "low": None, "high": 0.5},
    {"function": "leaky_relu", "slope": 0.3},
    {"function": "elu", "alpha": 0.5},
    {"function": "hard_swish", "slope": 0.2},
    {"function": "hard_sigmoid", "slope": 0.2},
]
OTHERS = [
    ("activation", Op("activation", {"function": "prelu"}, {"weight": np.full((3, 1, 1), 0.25)})),
    ("activation", Op("elementwise", {"function": "softplus", "beta": 3.0})),
    ("axis", Op("softmax", {"axes": (1,), "log": True})),
    ("axis", Op("reduce", {"function": "max", "axes": (1, 3), "keepdims": True})),
    ("missing-layer", Op("softmax", {"axes": (2,)})),
]


@pytest.mark.parametrize(
    ("cause", "op"), [*(("activation", Op("activation", each)) for each in ACTIVATIONS), *OTHERS]
)
def test_a_function(cause, op):
    assert_computes(op, fix(cause, op, Op("identity")))


@pytest.mark.parametrize("shape", [(4, 3), (2, 3, 5), (2, 3, 4, 4), (2, 3, 2, 3, 4)])
def test_a_batch_norm_is_named_with_its_rank(shape):
    statistics = {"mean": np.zeros(3), "var": np.ones(3)}
    op = Op("norm", {"form": "batch", "axes": (1,), "eps": 0.5, "running": True}, statistics)
    layers = {f"BatchNorm{n}d": partial(getattr(nn, f"BatchNorm{n}d"), 3) for n in (1, 2, 3)}
    code = fix("norm-eps", op, op.with_settings(eps=1e-5, input_shape=shape))
    assert_computes(op, code, noise(*shape), **layers)


def test_a_batch_norm_of_unknown_rank_gets_an_attribute():
    layer = nn.BatchNorm2d(3)
    wanted, found = (Op("norm", {"form": "batch", "momentum": share}) for share in (0.25, 0.1))
    exec(fix("bn-momentum", wanted, found), {"layer": layer})
    layer(torch.ones(2, 3, 4, 4))
    assert layer.running_mean.tolist() == [0.25] * 3


@pytest.mark.parametrize("size", [(4, 5), (13, 16)])
@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize(
    ("kernel", "cubic"), [("nearest", -0.75), ("linear", -0.75), ("cubic", -0.75), ("cubic", -0.5)]
)
def test_a_resize_gets_code_only_where_torch_has_it(size, antialias, kernel, cubic):
    op = Op(
        "resize",
        {
            "size": size,
            "kernel": kernel,
            "grid": "half_pixel",
            "antialias": antialias,
            "cubic": cubic,
        },
    )
    code = fix("resize", op, op.with_settings(input_shape=IMAGE.shape))
    if kernel == "cubic" and size < IMAGE.shape[2:] and antialias != (cubic == -0.5):
        assert code is None
    else:
        assert_computes(op, code)


WIDTHS = st.tuples(st.integers(0, 2), st.integers(0, 2))


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.sampled_from(["conv", "conv_transpose", "max", "mean"]),
    st.tuples(WIDTHS, WIDTHS) | st.integers(0, 2).map(lambda n: ((n, n),) * 2),
    st.integers(1, 3),
    st.sampled_from([("constant", 0.0), ("constant", None), ("edge", 0.0), ("wrap", 0.0)]),
)
def test_a_sliding_layer(kind, padding, stride, fill):
    plain = {"stride": (1, 1), "dilation": (1, 1), "padding": ((0, 0), (0, 0))}
    weight = noise(3, 3, 3, 3)

    def conv(cls, **named):
        layer = cls(3, 3, 3, bias=False, **named)
        layer.weight.data = torch.from_numpy(weight)
        return layer

    if "conv" in kind:
        found = Op(kind, plain, {"weight": weight})
        fill = fill[0], 0.0
    else:
        found = Op("pool", {**plain, "function": kind, "window": (3, 3)})
    padded = {} if kind == "conv_transpose" else {"pad_mode": fill[0], "pad_value": fill[1]}
    op = found.with_settings(stride=(stride, stride), padding=padding, **padded)
    layers = {name: partial(conv, getattr(nn, name)) for name in ("Conv2d", "ConvTranspose2d")}
    layers |= {name: partial(getattr(nn, name), 3, stride=1) for name in ("MaxPool2d", "AvgPool2d")}
    code, divides, _ = fix("padding", op, found).partition(", divided by the same two steps")
    if divides:
        counts = applied(code, np.ones_like(IMAGE), **layers)
        np.testing.assert_allclose(
            applied(code, IMAGE, **layers) / counts, evaluate(op, [IMAGE])[0], atol=1e-5
        )
    else:
        assert_computes(op, code, **layers)
