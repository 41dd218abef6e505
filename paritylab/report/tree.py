"""One model's structure as a tree, with shapes, settings and parameter counts."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from rich.cells import cell_len

from paritylab.core.arrays import compact
from paritylab.graph import Call, Trace
from paritylab.report.console import Line, line
from paritylab.report.wording import counted, printable

_STATISTICS = ("mean", "var")  # kept beside a norm's weights, but not learned
_IMPLIED = {"dilation": 1, "groups": 1, "stride": 1, "padding": 0, "pad_mode": "constant"}
_UNSHOWN = ("name", "channels_last", "optional", "function", "form", "shape", "withheld")


@dataclass
class _Branch:
    type: str = ""
    output: str = ""  # a key of the trace's values
    calls: list[Call] = field(default_factory=list)
    children: dict[str, "_Branch"] = field(default_factory=dict)

    def weights(self) -> dict[object, int]:
        """Sizes, keyed so that a layer that is called twice counts once."""
        found: dict[object, int] = {
            (call.layer.partition("#")[0], call.fingerprint, index, name): math.prod(weight.shape)
            for index, call in enumerate(self.calls)
            for name, weight in call.op.weights.items()
            if not (call.op.kind == "norm" and name in _STATISTICS)
        }
        for child in self.children.values():
            found |= child.weights()
        return found


def tree_lines(trace: Trace, title: str, width: int, depth: int | None = None) -> Iterator[Line]:
    root = _grown(trace)
    rows = list(_rows(root, trace, "", "", depth))
    widths = [max(cell_len(row[column]) for row in rows) for column in range(3)] if rows else []
    layers = {call.layer for call in trace.calls if call.op.kind not in ("input", "output")}
    total = sum(root.weights().values())
    parameters = f", {counted(total, 'parameter')}" if total else ""
    yield line((title, "bold"), f"   {counted(len(layers), 'layer')}{parameters}")
    for name, shape, size, settings, stem in rows:
        text = f"{name}{' ' * (widths[0] - cell_len(name))}  {shape:{widths[1]}}  {size:>{widths[2]}}  "
        beside = cell_len(text + settings) <= width
        yield line(text, (settings if beside else "", "dim"))
        if settings and not beside:
            yield line(stem, (settings, "dim"), hang=len(stem))


def _grown(trace: Trace) -> _Branch:
    root = _Branch()
    for call in trace.calls:
        if call.op.kind == "output" and trace.wired:
            continue
        parts = call.layer.split(".")
        dotted = [".".join(parts[:end]) for end in range(1, len(parts))]
        around = trace.ancestry(call)[::-1] if trace.scopes else dotted
        branch = root
        for name in dict.fromkeys(filter(None, (*around, call.layer))):
            branch = branch.children.setdefault(name, _Branch())
            if scope := trace.scopes.get(name):
                branch.type, branch.output = scope.type, next(iter(scope.outputs), "")
        branch.calls.append(call)
    return root


def _rows(
    parent: _Branch, trace: Trace, path: str, stem: str, depth: int | None
) -> Iterator[tuple[str, str, str, str, str]]:
    """Name, shape, parameters, settings, and the lines of the tree to draw below the name."""
    for index, (name, branch) in enumerate(parent.children.items(), 1):
        fork, below = ("└─", "  ") if index == len(parent.children) else ("├─", "│ ")
        calls = branch.calls
        key = branch.output or next((key for call in calls[::-1] for key in call.outputs), "")
        value, size = trace.values.get(key), sum(branch.weights().values())
        described = [call for call in calls if call.op.kind not in ("opaque", "input", "output")]
        kind = branch.type or (_verb(described[-1]) if described else "")
        short = name.removeprefix(f"{path.partition('#')[0]}.")
        yield (
            printable(
                f"{stem}{fork}{short} {kind if kind != short.partition('#')[0] else ''}".rstrip()
            ),
            compact(value.dtype, value.shape) if value else "",
            f"{size:,}" if size else "",
            printable(_settings(described)),
            f"{stem}{below}  ",
        )
        if depth != 1:
            yield from _rows(branch, trace, name, stem + below, depth and depth - 1)


def _verb(call: Call) -> str:
    settings = call.op.settings
    if call.op.kind in ("activation", "arithmetic"):
        return str(settings["function"])
    return f"{settings.get('function') or settings.get('form') or ''} {call.op.kind}".strip()


def _settings(calls: list[Call]) -> str:
    parts = []
    for call in calls:
        settings: Mapping[str, Any] = call.op.settings
        if call.op.kind in ("conv", "conv_transpose") and "weight" in call.op.weights:
            settings = {"kernel": call.op.weights["weight"].shape[2:], **settings}
        words = [
            f"{key}={_spelt(value)}"
            for key, value in settings.items()
            if key not in _UNSHOWN and value is not None and value is not False
            if _spelt(value) != str(_IMPLIED.get(key))
        ]
        parts.append(" ".join([_verb(call)] * (len(calls) > 1) + words))
    return "; ".join(filter(None, parts))


def _spelt(value: Any) -> str:
    """Short: a size that is the same along every axis is written once."""
    if isinstance(value, tuple | list):
        items = [_spelt(item) for item in value]
        return items[0] if len(set(items)) == 1 else f"({','.join(items)})"
    return f"{value:g}" if isinstance(value, float) else str(value)
