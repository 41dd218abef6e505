"""MLX."""

from paritylab.registry import Adapter

ADAPTER = Adapter("mlx", __name__, modules=("mlx",), requires=("mlx",), layer_class="mlx.nn:Module")
