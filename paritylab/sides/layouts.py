"""Name each value's axes from what its layers declare, so that shapes never have to settle them."""

from dataclasses import replace

from paritylab.core.layouts import layout_name
from paritylab.graph import Call, Trace
from paritylab.ops.kinds import KEEPS_AXES, SPATIAL


def declare_layouts(trace: Trace) -> Trace:
    """Layers with spatial or time axes declare a layout, and it spreads both ways from there."""
    layouts = {key: value.layout for key, value in trace.values.items() if value.layout}
    for call in trace.calls:
        for key, layout in _declared(call, trace).items():
            layouts.setdefault(key, layout)
    for backwards in (False, True):
        for call in reversed(trace.calls) if backwards else trace.calls:
            known, unknown = (
                (call.outputs, call.inputs) if backwards else (call.inputs, call.outputs)
            )
            source = next((layouts[key] for key in known if key in layouts), None)
            for key in unknown if source else ():
                carried = _carried(call, str(source), backwards)
                if carried and len(carried) == len(trace.values[key].shape):
                    layouts.setdefault(key, carried)
    values = {key: replace(value, layout=layouts.get(key)) for key, value in trace.values.items()}
    return replace(trace, values=values)


def _declared(call: Call, trace: Trace) -> dict[str, str]:
    keys, settings = (*call.inputs[:1], *call.outputs), call.op.settings
    if call.op.kind in SPATIAL and keys:
        layout = layout_name(len(trace.values[keys[0]].shape), settings.get("channels_last", False))
    elif call.op.kind == "rnn":
        layout = "WNC" if settings.get("time_major") else "NWC"
        keys = keys[: 1 + (settings["returns"][0] == "sequence")]
    else:
        return {}
    return {key: layout for key in keys if layout and len(trace.values[key].shape) == len(layout)}


def _carried(call: Call, layout: str, backwards: bool) -> str | None:
    """The layout on a call's other side, where the call makes that certain."""
    kind = call.op.kind
    if kind == "transpose" and len(order := list(call.op.settings["order"])) == len(layout):
        return "".join(layout[order.index(i) if backwards else order[i]] for i in range(len(order)))
    if kind == "embedding" and backwards and layout.endswith("C"):
        return layout[:-1]
    if kind in KEEPS_AXES or (kind == "dense" and layout.endswith("C")):
        return layout
    return None
