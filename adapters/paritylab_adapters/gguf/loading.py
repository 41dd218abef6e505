"""Open a .gguf file."""

from pathlib import Path

from paritylab.core.errors import ParityError
from paritylab.sides.base import Setup
from paritylab_adapters.gguf.files import GgufFile
from paritylab_adapters.gguf.library import find_library
from paritylab_adapters.gguf.process import Worker
from paritylab_adapters.gguf.side import GgufSide


def load(text: str, setup: Setup) -> GgufSide:
    path = Path(text)
    with path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise ParityError(f"{path} is not a GGUF file. Download or convert it again.")
    library, worker = find_library(), Worker()
    # llama.cpp goes first: it checks every length, and the gguf package trusts them.
    vocabulary = worker.ask("open", library, path)
    return GgufSide(worker, GgufFile(path), vocabulary)
