import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from flax import nnx

import paritylab
from paritylab.core.errors import ParityError
from shared_models.adapters import (
    IMAGE,
    IMAGE_LAST,
    assert_ops_reproduce,
    faults,
    kinds,
    linen_net,
    nnx_net,
    normal,
    record,
    torch_net,
    weights,
)

X = normal(2, 3)


def initialised(module, *inputs):
    shapes = jax.eval_shape(module.init, jax.random.key(0), *inputs)
    return module, jax.tree.map(lambda leaf: np.abs(normal(*leaf.shape)), shapes)


def layers(trace):
    return [call.layer for call in trace.calls[1:-1]]


class Block(nn.Module):
    act: object = nn.gelu  # stored before any hook exists

    @nn.compact
    def __call__(self, x):
        return x + self.act(nn.Dense(3, name="fc")(x))


@pytest.mark.parametrize("lift", [lambda cls: cls, nn.jit, nn.remat], ids=["plain", "jit", "remat"])
def test_layers_and_raw_operations_are_seen_inside_lifted_modules(lift, tmp_path):
    class Outer(nn.Module):
        def setup(self):
            self.block = lift(Block)()

        def __call__(self, x):
            return self.block(x)

    trace = record(initialised(Outer(), X), tmp_path, X)
    assert layers(trace) == ["block.fc", "block.gelu", "block.add"]
    assert trace.calls[-2].inputs == ("input", "block.gelu")
    assert_ops_reproduce(trace)


@pytest.mark.parametrize(
    ("lift", "names"), [(nnx.jit, ["fc"]), (nnx.remat, ["matmul", "add"])], ids=["jit", "remat"]
)
def test_nnx_layers_are_seen_under_a_transform(lift, names, tmp_path):
    class Model(nnx.Module):
        def __init__(self):
            self.fc = nnx.Linear(3, 3, kernel_init=nnx.initializers.ones, rngs=nnx.Rngs(0))

        @lift
        def __call__(self, x):
            return jnp.tanh(self.fc(x))

    trace = record(Model(), tmp_path, X)
    assert layers(trace) == [*names, "tanh"]
    assert trace.calls[1].op.kind == "dense"


def test_a_bound_module_and_a_jitted_function_are_sides():
    module, variables = linen_net(weights())
    for side in (module.bind(variables), jax.jit(lambda x: module.apply(variables, x))):
        report = paritylab.diff(torch_net(weights()), side, IMAGE, IMAGE_LAST)
        assert (report.verdict, report.coverage.weighted_compared) == ("match", 3)


def test_a_linen_module_without_variables_is_refused():
    with pytest.raises(ParityError, match=r"as \(module, variables\)"):
        paritylab.diff(torch_net(weights()), Block(), IMAGE)


def test_training_mode_is_found_and_changes_no_statistics():
    model = nnx_net(weights())
    model.train()
    assert faults(paritylab.diff(torch_net(weights()), model, IMAGE)) == [
        ("bn", "train-mode", True)
    ]
    np.testing.assert_array_equal(model.bn.mean[...], weights()["bn.running_mean"])


def test_jax_is_left_unpatched_even_when_the_model_fails(tmp_path):
    def hooks():
        return nn.gelu.__code__, nnx.Linear.__call__, type(jnp.ones(1)).__getitem__

    before = hooks()
    with pytest.raises(ParityError, match="failed in layer 'conv'"):
        record(nnx_net(weights()), tmp_path, IMAGE)
    assert hooks() == before
    assert not jax.config.jax_disable_jit


def test_the_rounding_of_the_fast_variance_is_no_fault_but_a_wrong_eps_is():
    port, x = nnx.LayerNorm(64, rngs=nnx.Rngs(0)), normal(2, 64) + 30
    right, wrong = (torch.nn.Sequential(torch.nn.LayerNorm(64, eps)) for eps in (1e-6, 0.1))
    assert paritylab.diff(right, port, x).verdict == "match"
    assert faults(paritylab.diff(wrong, port, x)) == [("0", "norm-eps", True)]


def test_the_default_gelu_is_proven_to_be_the_tanh_form():
    def port(x):
        return jax.nn.gelu(x @ np.eye(3, dtype="f"))

    reference = torch.nn.Sequential(torch.nn.Linear(3, 3, bias=False), torch.nn.GELU())
    torch.nn.init.eye_(reference[0].weight)
    report = paritylab.diff(reference, port, X)
    assert faults(report) == [("1", "activation", True)]
    assert report.faults[0].fix == "jax.nn.gelu(x, approximate=False)"


@pytest.mark.parametrize(
    ("layer", "kind"),
    [
        (nn.Conv(3, (3, 2), 2, "SAME", feature_group_count=3), "conv"),
        (nn.Conv(2, (2, 2), padding="CIRCULAR", kernel_dilation=2), "conv"),
        (nn.ConvTranspose(2, (3, 2), (2, 3)), "conv_transpose"),
        (
            nn.ConvTranspose(2, (3, 3), (2, 2), [(1, 2), (0, 1)], transpose_kernel=True),
            "conv_transpose",
        ),
        (nn.DenseGeneral((2, 2), axis=(-2, -1)), "dense"),
        (nn.GroupNorm(3), "norm"),
        (nn.InstanceNorm(), "norm"),
        (nn.RMSNorm(), "norm"),
        (nn.LayerNorm(reduction_axes=(1, 2, 3)), "opaque"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_layers_are_described_as_they_compute(layer, kind, tmp_path):
    trace = record(initialised(layer, IMAGE_LAST), tmp_path, IMAGE_LAST)
    assert kinds(trace) == [kind]
    assert_ops_reproduce(trace)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: nn.avg_pool(x, (3, 3), (2, 2), "SAME", count_include_pad=False), ["pool"]),
        (lambda x: nn.max_pool(jnp.pad(x, 1, "reflect")[1:, ..., ::2], (2, 2)), ["pad", "pool"]),
        pytest.param(
            lambda x: jax.image.resize(x, (2, 4, 9, 3), "bilinear"),
            ["resize"],
            marks=pytest.mark.slow,
        ),
        (lambda x: jnp.einsum("bqhd,bkhd->bhqk", x, x), ["matmul"]),
        (lambda x: jax.nn.dot_product_attention(x, x, x, is_causal=True), ["attention"]),
        (lambda x: jax.vmap(jnp.sin)(2 - x), ["arithmetic", "activation"]),
    ],
    ids=["avg_pool", "pad", "resize", "einsum", "attention", "vmap"],
)
def test_functions_are_described_as_they_compute(function, expected, tmp_path):
    trace = record(function, tmp_path, IMAGE_LAST)
    assert kinds(trace) == expected
    assert_ops_reproduce(trace)
    np.testing.assert_allclose(trace.load("<output>"), function(IMAGE_LAST), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        lambda x: initialised(nn.RNN(nn.OptimizedLSTMCell(2), return_carry=True), x),
        lambda x: initialised(nn.Bidirectional(nn.RNN(nn.GRUCell(2)), nn.RNN(nn.GRUCell(2))), x),
        lambda x: initialised(nn.RNN(nn.SimpleCell(2), reverse=True), x),
        lambda x: nnx.RNN(nnx.LSTMCell(3, 2, rngs=nnx.Rngs(0))),
        lambda x: nnx.RNN(nnx.GRUCell(3, 2, rngs=nnx.Rngs(0))),
    ],
    ids=["lstm", "two-way gru", "backward", "nnx lstm", "nnx gru"],
)
def test_a_recurrent_layer_is_one_op(make, tmp_path):
    x = normal(2, 2, 3)
    trace = record(make(x), tmp_path, x)
    assert kinds(trace) == ["rnn"]
    assert_ops_reproduce(trace)
