"""Each description of one of JAX's functions and primitives, against what JAX itself computes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from paritylab.ops import computable
from shared_models.adapters import assert_ops_reproduce, kinds, normal, record

X = normal(2, 4, 4, 2)
PICKS = np.array([2, 0, 2, 1])
FUNCTIONS = {
    "where": lambda x: jnp.where((x > 0) & ~(x >= 1), x, -1e9),
    "select": lambda x: lax.select(x < 0, jnp.expm1(x), jnp.floor(x)),
    "routing": lambda x: jnp.take_along_axis(x, lax.top_k(x, 1)[1], -1),
    "sort": lambda x: jnp.sort(x, 1) + jnp.argsort(x, axis=2, descending=True),
    "one_hot": lambda x: jax.nn.one_hot(x.argmax(1), 4),
    "cumulative": lambda x: x.cumsum(1) + lax.cummax(x, 2, reverse=True),
    "statistics": lambda x: x.var(1, ddof=1) + jax.nn.logsumexp(x, 2) + x.prod(1),
    "copies": lambda x: jnp.stack([jnp.repeat(x, 2, axis=1), jnp.tile(x, (2, 1, 1))]),
    "broadcast": lambda x: jnp.broadcast_to(x[:, :1], x.shape),
    "moves": lambda x: jnp.tril(jnp.roll(jnp.flip(x, 1), 1, 2)),
    "index": lambda x: x[:, PICKS] + jnp.take(x, PICKS, 2),
    "at": lambda x: x.at[:, PICKS].add(x).at[0, 1:].set(0.5),
    "cache": lambda x: lax.dynamic_update_slice(x, lax.dynamic_slice_in_dim(x, 3, 2, 1), (0,) * 4),
    "pad": lambda x: lax.pad(x, 1.0, [(0, 0, 0), (1, -1, 0), (0, 2, 0), (0, 0, 0)]),
    "pool": lambda x: lax.reduce_window(x, -jnp.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), "SAME"),
    "clamp": lambda x: lax.clamp(-1.0, jnp.round(x * 3), 2.0),
    "fft": lambda x: jnp.fft.rfft(x).real,
}


@pytest.mark.slow
@pytest.mark.parametrize("function", [jax.nn.gelu, jax.nn.relu, lambda x: jax.nn.softmax(x, 1)])
def test_an_activation_stays_one_step_under_vmap(function, tmp_path):
    batched = jax.vmap(jax.vmap(function, 1, 1))
    trace = record(batched, tmp_path, X)
    assert kinds(trace) in (["activation"], ["softmax"])
    assert_ops_reproduce(trace)
    np.testing.assert_allclose(trace.load("<output>"), batched(X), atol=1e-6)


@pytest.mark.slow  # JAX compiles each primitive
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_is_described_as_it_computes(name, tmp_path):
    trace = record(jax.jit(FUNCTIONS[name]), tmp_path, X)
    assert [c.name for c in trace.calls if c.inputs and not computable(c.op)] == []
    assert_ops_reproduce(trace)
