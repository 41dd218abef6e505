"""MLX."""

from typing import TYPE_CHECKING

from paritylab.registry import Adapter

ADAPTER = Adapter(
    "mlx",
    __name__,
    modules=("mlx",),
    requires=("mlx",),
    prefixes={"mlx-lm": "mlx_lm"},
    layer_class="mlx.nn:Module",
)

if TYPE_CHECKING:
    from paritylab.sides.parts import Parts
    from paritylab_adapters.mlx import (
        decoding,
        fixes,
        loading,
        optimizer_names,
        repro,
        resnet,
        side,
        training,
        weights,
    )

    PARTS = Parts(
        side=side,
        training=training,
        optimizer_names=optimizer_names,
        repro=repro,
        loading=loading,
        decoding=decoding,
        fixes=fixes,
        weights=weights,
        resnet=resnet,
    )
