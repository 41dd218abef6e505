"""Open a trace or a bare dump. Tensors stay on disk until they are used."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from paritylab.core.containers import check_count, read_folder, read_npz, read_safetensors
from paritylab.core.errors import ParityError
from paritylab.core.store import Stored
from paritylab.graph import Trace
from paritylab.sides.base import Feed
from paritylab.traces.described import described_feed, described_trace, source_in
from paritylab.traces.dumps import dump_trace, likely_order
from paritylab.traces.format import (
    FORMAT,
    METADATA_KEY,
    Malformed,
    field,
    items,
    parse,
    tensor_named,
)


def read_trace(path: Path, scratch: Path) -> tuple[Trace, Feed]:
    """The run, and the input that it was made on. `scratch` must last as long as they are used."""
    with _explained(path):
        document: dict[str, Any] = {}
        if path.is_dir():
            tensors = read_folder(path, scratch)
        elif path.suffix.lower() == ".npz" or _is_zip(path):
            tensors = read_npz(path, scratch)
            document = {"order": list(tensors)}
        else:
            tensors, document = _read_sharded(path)
        if not tensors:
            raise ParityError(f"{path} holds no tensors. Save each layer's output under its name.")
        framework = field(document, "framework", str, "")
        versions = {name: str(each) for name, each in field(document, "versions", dict, {}).items()}
        if "calls" in document:
            trace = described_trace(document, tensors, framework, versions)
        else:
            order = [*items(document, "order", str, []), *likely_order(tensors)]
            ordered = {name: tensor_named(tensors, name) for name in order}
            lines = field(document, "sources", dict, {})
            sources = {name: source_in(lines, name) for name in lines}
            trace = dump_trace(ordered, framework, versions, sources)
        return trace, described_feed(document, tensors, trace)


def shards_of(path: Path) -> list[Path]:
    """The further files of a trace."""
    with _explained(path):
        return _shards(path, _document(path, read_safetensors(path)[1]))


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except Malformed as error:
        raise ParityError(f"The trace {path} is damaged: {error}. Record it again.") from None
    except OSError as error:
        raise ParityError(
            f"Cannot read {path}: {error.strerror or error}. Check the path and its permissions."
        ) from None


def _is_zip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PK\x03\x04" and zipfile.is_zipfile(file)


def _document(path: Path, metadata: dict[str, str]) -> dict[str, Any]:
    document = parse(metadata[METADATA_KEY]) if METADATA_KEY in metadata else {}
    if document.get("format", FORMAT) > FORMAT:
        raise ParityError(
            f"{path} is a trace of format {document['format']}, which is newer than this paritylab "
            f"reads (format {FORMAT}). Upgrade paritylab, or record it again with this version."
        )
    return document


def _shards(path: Path, document: dict[str, Any]) -> list[Path]:
    folder = path.resolve().parent
    names = dict.fromkeys(items(document, "shards", str, []))
    for name in names:
        if not name.isprintable() or (folder / name).resolve().parent != folder:
            raise Malformed(f"its shard {name!r} is outside the trace's folder")
    return [folder / name for name in names]


def _read_sharded(path: Path) -> tuple[dict[str, Stored], dict[str, Any]]:
    tensors, metadata = read_safetensors(path)
    document = _document(path, metadata)
    for shard in _shards(path, document):
        if not shard.is_file():
            raise ParityError(
                f"The trace {path} is incomplete: its shard {shard.name} is missing. "
                "Copy all of its files into one folder."
            )
        tensors |= read_safetensors(shard)[0]
        check_count(path, len(tensors))
    return tensors, document
