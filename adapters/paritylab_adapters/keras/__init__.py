"""Keras 3, on any of its backends."""

from paritylab.registry import Adapter

ADAPTER = Adapter(
    "keras",
    __name__,
    modules=("keras",),
    requires=("keras",),
    suffixes=(".keras", ".h5"),
    layer_class="keras:Operation",
)
