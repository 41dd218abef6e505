"""How a GGUF side decodes with llama.cpp's own cache."""

from dataclasses import replace

from paritylab.sides.base import Side
from paritylab.sides.parts.decoding import Convention
from paritylab_adapters.gguf.side import GgufSide


def convention(side: Side, cached: bool) -> Convention | None:
    if cached and isinstance(side, GgufSide):
        return Convention(side=replace(side, decodes=True))
    return None
