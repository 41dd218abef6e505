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
    from paritylab_adapters.mlx import decoding, fixes, loading, resnet, side, weights

    PARTS = Parts(
        side=side, loading=loading, decoding=decoding, fixes=fixes, weights=weights, resnet=resnet
    )
