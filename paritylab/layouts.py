"""Name each value's axes from what its layers declare, so that shapes never have to settle them."""

from dataclasses import replace

from paritylab.arrays import Shape
from paritylab.graph import Call, Op, Trace

_SPATIAL = {"conv", "conv_transpose", "pool", "adaptive_pool", "resize", "pixel_shuffle"}
AXIS_NAMES = {"N": "batch", "C": "channel", "D": "depth", "H": "height", "W": "width"}
_KEEPS_AXES = {
    *("activation", "arithmetic", "concat", "dropout", "identity", "norm"),
    *("output", "pad", "roll", "slice", "softmax", "split"),
}


def layout_name(rank: int, channels_last: bool) -> str | None:
    if not 3 <= rank <= 5:
        return None
    space = "DHW"[2 - rank :]
    return f"N{space}C" if channels_last else f"NC{space}"


def order_between(source: str | None, target: str | None) -> tuple[int, ...] | None:
    """The order of axes that turns one layout into the other, if both are known and alike."""
    if source and target and sorted(source) == sorted(target):
        return tuple(map(source.index, target))
    return None


def spatial_sizes(shape: Shape, op: Op) -> Shape:
    return shape[1:-1] if op.settings.get("channels_last") else shape[2:]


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
    if call.op.kind in _SPATIAL and keys:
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
    if kind in _KEEPS_AXES or (kind == "dense" and layout.endswith("C")):
        return layout
    return None


def common_orders(rank: int) -> list[tuple[int, ...]]:
    """As it is, channels moved to either end, and sequence first."""
    axes = tuple(range(rank))
    if rank < 3:
        return [axes, axes[::-1]]
    return [axes, (0, rank - 1, *axes[1:-1]), (0, *axes[2:], 1), (1, 0, *axes[2:])]
