"""MLX."""

from typing import TYPE_CHECKING

from paritylab.registry import Adapter

ADAPTER = Adapter("mlx", __name__, modules=("mlx",), requires=("mlx",), layer_class="mlx.nn:Module")

if TYPE_CHECKING:
    from paritylab.sides.parts import Parts
    from paritylab_adapters.mlx import fixes, resnet, side, weights

    PARTS = Parts(side=side, fixes=fixes, weights=weights, resnet=resnet)
