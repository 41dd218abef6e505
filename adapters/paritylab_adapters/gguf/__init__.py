"""GGUF files, run by the llama.cpp that is installed."""

from typing import TYPE_CHECKING

from paritylab.registry import Adapter

ADAPTER = Adapter("gguf", __name__, modules=(), requires=("gguf",), suffixes=(".gguf",))

if TYPE_CHECKING:
    from paritylab.sides.parts import Parts
    from paritylab_adapters.gguf import decoding, fixes, loading, side

    PARTS = Parts(side=side, loading=loading, fixes=fixes, decoding=decoding)
