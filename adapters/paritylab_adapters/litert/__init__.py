""".tflite files, run by LiteRT."""

from typing import TYPE_CHECKING

from paritylab.registry import Adapter

ADAPTER = Adapter(
    "litert", __name__, modules=(), requires=("ai_edge_litert",), suffixes=(".tflite",)
)

if TYPE_CHECKING:
    from paritylab.sides.parts import Parts
    from paritylab_adapters.litert import loading, side

    PARTS = Parts(side=side, loading=loading)
