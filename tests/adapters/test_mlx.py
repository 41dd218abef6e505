import mlx.core as mx
import mlx.nn as nn
import numpy as np
import pytest
import torch

import paritylab
from paritylab.core.errors import ParityError
from paritylab.sides.base import Feed
from paritylab.sides.specs import wrap
from shared_models.adapters import (
    IMAGE,
    IMAGE_LAST,
    assert_ops_reproduce,
    faults,
    kinds,
    mlx_net,
    normal,
    record,
    torch_net,
    weights,
)

X = normal(2, 3)


def test_a_kernel_left_in_torchs_layout_is_proven():
    model = mlx_net(weights())
    model.conv.weight = mx.array(weights()["conv.weight"])  # OIHW, of the same shape as OHWI
    report = paritylab.diff(torch_net(weights()), model, IMAGE)
    assert faults(report) == [("conv", "weight-layout", True)]


def test_a_forgotten_eval_is_found_and_changes_no_statistics():
    model = mlx_net(weights())
    model.train()
    report = paritylab.diff(torch_net(weights()), model, IMAGE)
    assert faults(report) == [("bn", "train-mode", True)]
    np.testing.assert_array_equal(model.bn.running_mean, weights()["bn.running_mean"])


def test_a_bfloat16_port_is_judged_at_its_own_precision():
    model = mlx_net(weights())
    model.set_dtype(mx.bfloat16)

    def port(x):
        return model(x.astype(mx.bfloat16))

    assert paritylab.diff(torch_net(weights()), port, IMAGE).verdict == "match"


def test_writes_in_place_are_recorded_and_the_models_state_is_restored(tmp_path):
    class Accumulating(nn.Module):
        def __init__(self):
            super().__init__()
            self.total = mx.ones((2, 3))

        def __call__(self, x):
            self.total += x
            self.total[0] = 0
            return self.total * 2

    model = Accumulating()
    trace = record(model, tmp_path, X)
    assert [call.inputs for call in trace.calls[1:4]] == [("input",), ("add",), ("setitem",)]
    assert_ops_reproduce(trace)
    np.testing.assert_array_equal(model.total, np.ones((2, 3)))


def test_what_escapes_the_hooks_is_still_a_value(tmp_path):
    trace = record(lambda x: mx.exp(mx.array(np.array(x) + 1)), tmp_path, X)
    assert [(call.guessed, call.inputs) for call in trace.calls[1:3]] == [
        (True, ("input",)),
        (False, ("code",)),
    ]


def test_edges_pass_through_a_compiled_function(tmp_path):
    weight = mx.ones((3, 3), mx.bfloat16)
    both = mx.compile(lambda x, w: (x @ w, mx.exp(x)))
    trace = record(lambda x: mx.add(*both(x.astype(mx.bfloat16), weight)), tmp_path, X)
    assert kinds(trace) == ["dense", "activation", "arithmetic"]
    assert trace.producer["add"].inputs == ("matmul", "exp")


def test_substituting_a_marked_value_adds_no_calls():
    def model(x):
        return paritylab.mark("half", x.astype(mx.bfloat16)) + 1

    seen = {}
    wrap(model).rerun(Feed((X,)), lambda key, array: seen.setdefault(key, array.copy()) * 0)
    assert list(seen) == ["input", "astype", "half", "add", "<output>"]
    assert (seen["add"] == 1).all()


def test_mlx_is_left_unpatched_even_when_the_model_fails(tmp_path):
    def hooks():
        return mx.add, vars(mx.array)["__add__"], nn.Conv2d.__call__, nn.relu.__code__

    before, traced = hooks(), []
    with pytest.raises(ParityError, match="failed in layer 'conv'"):
        record(mlx_net(weights()), tmp_path, IMAGE)
    assert hooks() == before
    compiled = mx.compile(lambda x: traced.append(x) or x + 1)
    compiled(mx.ones(1)), compiled(mx.ones(1))
    assert len(traced) == 1


def attend(x):
    return mx.fast.scaled_dot_product_attention(x[:, :, 4:], x, x, scale=0.3, mask="causal")


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (nn.Conv2d(3, 6, (3, 2), 2, (1, 0), groups=3), ["conv"]),
        (nn.ConvTranspose2d(3, 2, 3, 2, 1, output_padding=1), ["conv_transpose"]),
        (nn.Sequential(nn.AvgPool2d(3, 2, 1), nn.MaxPool2d(2, 1, 1)), ["pool", "pool"]),
        (
            nn.Sequential(nn.LayerNorm(3), nn.RMSNorm(3), nn.InstanceNorm(3, affine=True)),
            ["norm"] * 3,
        ),
        (
            nn.Sequential(nn.Linear(3, 4, bias=False), nn.GroupNorm(2, 4, pytorch_compatible=True)),
            ["dense", "norm"],
        ),
        (nn.Sequential(nn.Linear(3, 4), nn.GroupNorm(2, 4)), ["dense", "opaque"]),
        (
            nn.Sequential(nn.Upsample(2, "linear"), nn.Upsample(2, "cubic", True), nn.Upsample(3)),
            ["resize"] * 3,
        ),
        (
            nn.Sequential(nn.GELU("tanh"), nn.LeakyReLU(0.2), nn.PReLU(3), nn.Softmax()),
            ["activation"] * 3 + ["softmax"],
        ),
        (
            mx.compile(lambda x: 1 - x.transpose(0, 3, 1, 2).T.moveaxis(0, -1).swapaxes(1, 2)),
            ["arithmetic"],
        ),
        (lambda x: mx.concatenate(mx.split(mx.pad(x, 1), 2)[::-1], axis=-1), ["pad", "concat"]),
        (lambda x: mx.vmap(mx.sin)(x), ["opaque"]),
        (attend, ["attention"]),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, list) else "",
)
def test_layers_and_functions_are_described_as_they_compute(model, expected, tmp_path):
    trace = record(model, tmp_path, IMAGE_LAST)
    assert kinds(trace) == expected
    assert_ops_reproduce(trace)


@pytest.mark.parametrize("name", ["RNN", "GRU", "LSTM"])
def test_a_recurrent_layer_with_torchs_weights_matches(name, tmp_path):
    torch.manual_seed(0)
    x, theirs, ours = (
        normal(2, 4, 3),
        getattr(torch.nn, name)(3, 2, batch_first=True),
        getattr(nn, name)(3, 2),
    )

    def reference(x):
        return theirs(x)[0]

    def port(x):
        return ours(x)[0] if name == "LSTM" else ours(x)

    trace = record(port, tmp_path, x)
    assert kinds(trace) == ["rnn"]
    assert_ops_reproduce(trace)
    if name == "GRU":  # MLX keeps only the new gate's recurrent bias apart
        w, u, b, c = (weight.detach().numpy() for weight in theirs.parameters())
        ours.update({"Wx": mx.array(w), "Wh": mx.array(u), "bhn": mx.array(c[4:])})
        ours.b = mx.array(b + np.pad(c[:4], (0, 2)))
    else:
        paritylab.copy_weights(reference, port, x)
    assert paritylab.diff(reference, port, x).verdict == "match"


def test_a_marked_weight_is_left_as_it_was():
    class Gain(nn.Module):
        def __init__(self, value):
            super().__init__()
            self.gain = mx.full((2, 3), value)

        def __call__(self, x):
            return x * paritylab.mark("gain", self.gain)

    a, b = Gain(1.0), Gain(2.0)
    assert paritylab.diff(a, b, X).verdict == "diverged"
    assert [each.gain.mean().item() for each in (a, b)] == [1, 2]
