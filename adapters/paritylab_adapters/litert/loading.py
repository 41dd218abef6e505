"""Open a .tflite file."""

from pathlib import Path

from ai_edge_litert.interpreter import Interpreter

from paritylab.core.errors import ParityError, first_line
from paritylab.sides.base import Setup
from paritylab_adapters.litert.graph import Graph
from paritylab_adapters.litert.side import LiteRtSide


def load(text: str, setup: Setup) -> LiteRtSide:
    content = Path(text).read_bytes()
    try:  # LiteRT checks every offset in the file, and the schema's reader trusts them
        whole = Interpreter(model_content=content)
        graph = Graph(content)
    except (ValueError, RuntimeError, LookupError) as error:
        raise ParityError(
            f"LiteRT cannot load {text}: {first_line(error)}\n"
            "If it is truncated or damaged, download or convert it again."
        ) from None
    if stateful := next((t for t in graph.tensors if t.type in ("RESOURCE", "VARIANT")), None):
        raise ParityError(
            f"{text} keeps state in '{stateful.name}', so its operators cannot be run one at a "
            "time. Convert the model with its variables frozen."
        )
    return LiteRtSide(graph, whole)
