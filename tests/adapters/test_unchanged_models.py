"""Recording a model of MLX or JAX neither changes what it computes nor hides its compiler."""

import flax.linen as linen
import jax
import mlx.core as mx
import mlx.nn as nn
import numpy as np
import pytest
from flax import nnx

import paritylab
from paritylab.sides.base import Feed
from paritylab.sides.specs import wrap
from shared_models.adapters import normal, record

X = normal(2, 3)


class Buffer:
    def __init__(self):
        self.rows = mx.zeros((4, 3))


@pytest.mark.parametrize("observed", [True, False])
def test_a_buffer_that_the_model_holds_is_put_back(observed, tmp_path):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.buffer = Buffer()

        def __call__(self, x):
            self.buffer.rows[:2] += x
            self.buffer.used = 2
            return self.buffer.rows * 2

    side, feed = wrap(model := Model()), Feed((X,))
    output = side.record(feed, tmp_path).load if observed else side.unobserved_outputs(feed).get
    np.testing.assert_array_equal(output("<output>")[:2], 2 * X)
    assert not model.buffer.rows.any() and not hasattr(model.buffer, "used")


@pytest.mark.parametrize("asks", ["statistics", "key"])
def test_linen_is_given_only_what_it_needs(asks, tmp_path):
    class Model(linen.Module):
        def __call__(self, x):
            given = {
                "statistics": self.is_mutable_collection("batch_stats"),
                "key": self.has_rng("dropout"),
            }
            return -x if given[asks] else x * 2

    np.testing.assert_array_equal(record((Model(), {}), tmp_path, X).load("<output>"), 2 * X)


@pytest.mark.slow  # JAX compiles its random numbers
def test_a_linen_model_in_training_mode_still_runs(tmp_path):
    layers = [linen.BatchNorm(use_running_average=False), linen.Dropout(0.5, deterministic=False)]
    variables = (model := linen.Sequential(layers)).init(jax.random.key(0), X)
    norm, dropout = record((model, variables), tmp_path, X).calls[1:3]
    assert (norm.op.settings["running"], dropout.op.settings["active"]) == (False, True)


def test_an_initializer_is_not_taken_for_a_random_draw_in_training():
    model = linen.Dense(3, kernel_init=linen.initializers.uniform())
    side = model, {"params": {"kernel": normal(3, 3), "bias": normal(3)}}
    assert paritylab.diff(side, side, X, train=True).verdict == "match"


def test_a_function_that_was_vmapped_before_the_run_is_compared():
    layer = nn.Linear(3, 3)
    batched = mx.vmap(lambda row: nn.relu(layer(row)))
    right, wrong = (lambda x: nn.relu(layer(x))), (lambda x: mx.abs(layer(x)))
    assert paritylab.diff(right, batched, X).verdict == "match"
    assert paritylab.diff(wrong, batched, X).verdict == "diverged"


COMPILED, JITTED = mx.compile(lambda x: x + 1), jax.jit(lambda x: x + 1)


class CallsCompiled(nn.Module):
    def __call__(self, x):
        return self.helper(x)

    def helper(self, x):
        return COMPILED(x)


class JitsItself(nnx.Module):
    @nnx.jit
    def __call__(self, x):
        return x


class Plain(linen.Module):
    def __call__(self, x):
        return jax.nn.relu(x)


class Lifts(linen.Module):
    @linen.compact
    def __call__(self, x):
        return linen.jit(Plain)()(x)


@pytest.mark.parametrize(
    ("model", "compiles"),
    [
        (COMPILED, True),
        (nn.Sequential(CallsCompiled()), True),
        (lambda x: mx.compile(mx.exp)(x), True),
        (nn.Sequential(nn.Linear(3, 3), nn.GELU(), nn.relu), False),
        (JITTED, True),
        (lambda x: JITTED(x), True),
        (JitsItself(), True),
        ((Lifts(), {}), True),
        ((linen.jit(Plain)(), {}), True),
        ((linen.Sequential([Plain(), jax.nn.silu, jax.numpy.tanh]), {}), False),
    ],
)
def test_a_side_says_whether_its_own_code_compiles(model, compiles):
    assert wrap(model).profile().runs_optimised is compiles


@pytest.mark.parametrize("compiler", [jax.jit, pytest.param(mx.compile, marks=pytest.mark.slow)])
def test_a_constant_that_the_compiler_froze_is_a_fault(compiler):
    gain = [2.0]
    compiled = compiler(lambda x: x * gain[0])
    wrap(compiled).unobserved_outputs(Feed((X,)))
    assert paritylab.diff(compiled, compiled, X).verdict == "match"
    gain[0] = 3.0
    assert paritylab.diff(lambda x: x * 3, compiled, X).verdict == "diverged"
