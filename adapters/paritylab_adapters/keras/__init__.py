"""Keras 3, on any of its backends."""

from typing import TYPE_CHECKING

from paritylab.registry import Adapter

ADAPTER = Adapter(
    "keras",
    __name__,
    modules=("keras", "tensorflow"),
    requires=("keras",),
    suffixes=(".keras", ".h5"),
    layer_class="keras:Operation",
)

if TYPE_CHECKING:
    from paritylab.sides.parts import Parts
    from paritylab_adapters.keras import (
        decoding,
        fixes,
        loading,
        optimizer_names,
        reloading,
        repro,
        resnet,
        side,
        startup,
        training,
        weights,
    )

    PARTS = Parts(
        side=side,
        loading=loading,
        fixes=fixes,
        weights=weights,
        resnet=resnet,
        startup=startup,
        reloading=reloading,
        decoding=decoding,
        repro=repro,
        training=training,
        optimizer_names=optimizer_names,
    )
