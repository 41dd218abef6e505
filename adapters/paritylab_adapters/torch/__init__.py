"""PyTorch."""

from typing import TYPE_CHECKING

from paritylab.registry import Adapter

ADAPTER = Adapter(
    "torch",
    __name__,
    modules=("torch",),
    requires=("torch", "torchvision"),
    prefixes={"timm": "timm", "hf": "transformers"},
    layer_class="torch.nn:Module",
)

if TYPE_CHECKING:
    from paritylab.sides.parts import Parts
    from paritylab_adapters.torch import (
        checkpoints,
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
        repro=repro,
        resnet=resnet,
        startup=startup,
        reloading=reloading,
        checkpoints=checkpoints,
        decoding=decoding,
        training=training,
        optimizer_names=optimizer_names,
    )
