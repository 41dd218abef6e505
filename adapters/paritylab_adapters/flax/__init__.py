"""Flax, both linen and NNX, and plain JAX functions."""

from typing import TYPE_CHECKING

from paritylab.registry import Adapter

ADAPTER = Adapter("flax", __name__, modules=("flax", "jax", "jaxlib"), requires=("flax",))

if TYPE_CHECKING:
    from paritylab.sides.parts import Parts
    from paritylab_adapters.flax import (
        fixes,
        optimizer_names,
        repro,
        resnet,
        side,
        training,
        weights,
    )

    PARTS = Parts(
        side=side,
        repro=repro,
        fixes=fixes,
        weights=weights,
        resnet=resnet,
        training=training,
        optimizer_names=optimizer_names,
    )
