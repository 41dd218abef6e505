"""Plain NumPy functions, and the reference ResNet that needs no framework."""

from typing import TYPE_CHECKING

from paritylab.registry import Adapter

ADAPTER = Adapter("numpy", __name__, modules=(), requires=(), runs_functions=True)

if TYPE_CHECKING:
    from paritylab.sides.parts import Parts
    from paritylab_adapters.numpy import repro, resnet, side

    PARTS = Parts(side=side, resnet=resnet, repro=repro)
