"""Flax, both linen and NNX, and plain JAX functions."""

from paritylab.registry import Adapter

ADAPTER = Adapter("flax", __name__, modules=("flax", "jax", "jaxlib"), requires=("flax",))
