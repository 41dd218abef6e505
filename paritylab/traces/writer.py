"""Write a trace, so that a reader finds the old one or the new one whole, however it is sharded."""

import json
import math
import uuid
from collections.abc import Mapping
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from paritylab.core.arrays import Array, Tensor
from paritylab.core.containers import Typed, byte_size, write_safetensors
from paritylab.core.errors import ParityError
from paritylab.core.files import replacing
from paritylab.core.sources import INSTALLED, Source
from paritylab.graph import Call, Scope, Trace
from paritylab.ops.roles import is_learned
from paritylab.sides.base import Feed
from paritylab.traces.format import FORMAT, METADATA_KEY, Withheld, to_plain
from paritylab.traces.reader import shards_of

SHARD_BYTES = 1 << 30


def write_trace(
    trace: Trace,
    path: Path,
    feed: Feed | None = None,
    *,
    weights: bool = False,
    shard_bytes: int = SHARD_BYTES,
) -> None:
    """`trace` must have been recorded whole. Without `feed`, its inputs count as positional."""
    contents = _Contents(trace)
    document: dict[str, Any] = {
        "format": FORMAT,
        "framework": trace.framework,
        "versions": {**trace.versions, "paritylab": version("paritylab")},
    }
    if trace.wired:
        document["values"] = contents.values()
        document["calls"] = [contents.call(call, weights) for call in trace.calls]
        document["scopes"] = [_scope(scope) for scope in trace.scopes.values()]
        document |= _without_defaults(unread=dict(trace.unread))
        if feed:
            marked = feed.map(contents.argument)
            document["feed"] = to_plain({"args": marked.args, "kwargs": marked.kwargs})
    else:
        document["order"] = [entry["tensor"] for entry in contents.values().values()]
    _write(path, document, _divided(contents.tensors, shard_bytes))


class _Contents:
    """Collects the tensors to write, while it describes the trace in terms of their names."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.tensors: dict[str, Typed] = {}
        self.names: dict[str, str] = {}  # by value

    def values(self) -> dict[str, dict[str, Any]]:
        trace = self.trace
        calls = [call for call in trace.calls if call.outputs]
        ends = {call.layer: call.outputs[0] for call in calls}
        layers = {key: layer for layer, key in ends.items()}
        for call in calls:
            for key in call.outputs:
                value = trace.values[key]
                assert value.data is not None
                if call.op.kind == "output" and call.inputs and call.inputs[0] in self.names:
                    self.names[key] = self.names[call.inputs[0]]
                else:
                    self.names[key] = self._add(layers.get(key, key), value.data, value.dtype)
        return {
            key: _without_defaults(tensor=name, layout=trace.values[key].layout)
            for key, name in self.names.items()
        }

    def call(self, call: Call, with_weights: bool) -> dict[str, Any]:
        def weight(role: str, tensor: Tensor) -> dict[str, Any]:
            if isinstance(tensor, Withheld) or not (with_weights or _is_constant(role, tensor)):
                return {"shape": tensor.shape}
            dtype = np.asarray(tensor).dtype.name
            return {"tensor": self._add(f"weights/{call.layer}/{role}", tensor, dtype)}

        settings = {name: each for name, each in call.op.settings.items() if name != "withheld"}
        return {"name": call.name, "kind": call.op.kind} | _without_defaults(
            layer=call.layer if call.layer != call.name else "",
            settings=to_plain(settings),
            weights={role: weight(role, each) for role, each in call.op.weights.items()},
            fingerprint=call.fingerprint,
            inputs=call.inputs,
            outputs=call.outputs,
            parent=call.parent,
            source=_source(call.source),
            line=_source(call.line),
            guessed=call.guessed,
        )

    def argument(self, name: str, array: Array) -> dict[str, str]:
        for call in self.trace.of_kind("input"):
            kept = self.trace.load(call.outputs[0])
            if kept.dtype == array.dtype and np.array_equal(kept, array):
                return {"$tensor": self.names[call.outputs[0]]}
        return {"$tensor": self._add(f"arguments/{name}", array, array.dtype.name)}

    def _add(self, name: str, tensor: Tensor, dtype: str) -> str:
        while name in self.tensors or name == "__metadata__":
            name += "'"
        self.tensors[name] = Typed(tensor, dtype)
        return name


def _is_constant(role: str, tensor: Tensor) -> bool:
    """A number, a mask or an index. Small and unsigned integers may be quantised weights."""
    if math.prod(tensor.shape) <= 1 or role == "mask":
        return True
    return not is_learned(role) and np.asarray(tensor).dtype.name in ("bool", "int32", "int64")


def _scope(scope: Scope) -> dict[str, Any]:
    return {"name": scope.name} | _without_defaults(
        type=scope.type,
        parent=scope.parent,
        inputs=scope.inputs,
        outputs=scope.outputs,
        source=_source(scope.source),
    )


def _source(source: Source | None) -> dict[str, Any] | None:
    """Traces are shared, so they do not tell where a project lies on its machine."""
    if source is None:
        return None
    file = Path(source.file)
    installed = (folder for folder in file.parents if folder.name in INSTALLED)
    root = next(installed, Path.cwd())
    shown = file.relative_to(root).as_posix() if file.is_relative_to(root) else file.name
    return {"file": shown, "line": source.line}


def _without_defaults(**members: Any) -> dict[str, Any]:
    return {name: each for name, each in members.items() if each}


def _divided(tensors: Mapping[str, Typed], shard_bytes: int) -> list[dict[str, Typed]]:
    parts: list[dict[str, Typed]] = [{}]
    filled = 0
    for name, typed in tensors.items():
        if parts[-1] and filled + byte_size(typed) > shard_bytes:
            parts.append({})
            filled = 0
        parts[-1][name] = typed
        filled += byte_size(typed)
    return parts


def _write(path: Path, document: dict[str, Any], parts: list[dict[str, Typed]]) -> None:
    """Shards get new names, so replacing the first file switches all of them at once."""
    target, run = path.resolve(), uuid.uuid4().hex[:8]
    shards = [
        target.with_name(f"{target.stem}.{run}-{number:05}{target.suffix}")
        for number in range(2, len(parts) + 1)
    ]
    if shards:
        document = {**document, "shards": [shard.name for shard in shards]}
    text = json.dumps(document, allow_nan=False, separators=(",", ":"))
    previous = _own_shards(target)
    try:
        for shard, part in zip(shards, parts[1:]):
            with replacing(shard) as scratch:
                write_safetensors(scratch, part)
        with replacing(path) as scratch:
            write_safetensors(scratch, parts[0], {METADATA_KEY: text})
    finally:
        for shard in {*previous, *shards} - set(_own_shards(target)):
            with suppress(OSError):
                shard.unlink()


def _own_shards(path: Path) -> list[Path]:
    """Not those of a trace that this file was copied from, which still needs them."""
    try:
        return [shard for shard in shards_of(path) if shard.stem.rpartition(".")[0] == path.stem]
    except (ParityError, OSError):
        return []
