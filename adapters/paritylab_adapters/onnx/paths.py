"""Recover the modules that each node came from, where the exporter kept them."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from paritylab.core.sources import Source, is_users

SCOPES = "pkg.torch.onnx.name_scopes"
_CLASSES = "pkg.torch.onnx.class_hierarchy"
_STACK = "pkg.torch.onnx.stack_trace"
_DEEPEST = 64  # modules inside one another; deeper ones are left out
_LONGEST = 1024  # characters of a path


class Module(NamedTuple):
    path: str
    type: str = "Module"
    call: str = ""  # tells two calls in a row apart


class Paths:
    """Asked about each node in order."""

    def __init__(self, weights: Iterable[str]) -> None:
        self._weights = set(weights)
        self._owners = {
            name[: dot.start()]
            for name in self._weights
            for dot in re.finditer(r"\.", name[:_LONGEST])
        }
        self._seen: set[str] = set()

    def around(self, node: Any) -> tuple[Module, ...]:
        """Outermost first."""
        notes = _notes(node)
        if SCOPES in notes:
            paths = _quoted(notes[SCOPES])[:-1]
            classes = [name.rpartition(".")[2] for name in _quoted(notes.get(_CLASSES, ""))]
            named = zip(paths, [*classes, *["Module"] * len(paths)])
            return tuple(Module(path, kind) for path, kind in named if path)[:_DEEPEST]
        if "/" in node.name:
            return self._from_name(node.name)
        if node.name and not re.fullmatch(rf"(?i)(node_)?({node.op_type})?_*\d*", node.name):
            return (Module(node.name, node.op_type),)
        owner = next((name for name in node.input if name in self._weights), "").rpartition(".")[0]
        return (Module(owner, node.op_type),) if owner else ()

    def _from_name(self, name: str) -> tuple[Module, ...]:
        """torch's older exporter writes `/layer1/layer1.0/relu_1/Relu` for a ReLU's second call."""
        modules: list[Module] = []
        path = previous = ""
        for written in name.strip("/").split("/")[:-1][:_DEEPEST]:
            indexes = previous and re.fullmatch(rf"{re.escape(previous)}(\.\d+)+(_\d+)?", written)
            path += written[len(previous) :] if indexes else f".{written}" if path else written
            previous, first = written, re.sub(r"_\d+$", "", path)
            if first in self._seen and name.startswith("/") and path not in self._owners:
                previous, path = written[: len(written) - len(path) + len(first)], first
            self._seen.add(path)
            modules.append(Module(path, call=written))
        return tuple(modules)


def exported_line(node: Any) -> Source | None:
    """The line of the user's model that the node was exported from."""
    frames = re.findall(r'File "([^"\n]+\.py)", line (\d{1,9})', _notes(node).get(_STACK, ""))
    return next((Source(file, int(line)) for file, line in frames[::-1] if is_users(file)), None)


def _notes(node: Any) -> dict[str, str]:
    return {entry.key: entry.value for entry in node.metadata_props}


def _quoted(text: str) -> list[str]:
    return re.findall(r"'([^']*)'", text)
