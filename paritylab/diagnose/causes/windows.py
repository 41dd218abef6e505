"""Mistakes in how a convolution or a pool slides over its input."""

from collections.abc import Iterator, Sequence

from paritylab.diagnose.case import Case, Guess
from paritylab.graph import Op
from paritylab.ops.spatial import same_padding


def padding(case: Case) -> Iterator[Guess]:
    for call in case.calls("conv", "pool"):
        settings, shape = call.op.settings, case.value(call.inputs[0]).shape
        sizes = shape[1:-1] if settings.get("channels_last") else shape[2:]
        window = settings.get("window") or call.op.weights["weight"].shape[2:]
        same = same_padding(sizes, window, settings["stride"], settings["dilation"])
        symmetric = tuple(((k - 1) * d // 2,) * 2 for k, d in zip(window, settings["dilation"]))
        theirs = case.counterpart(call)
        declared = [tuple(map(tuple, theirs.settings["padding"]))] if theirs else []
        ours = tuple(map(tuple, settings["padding"]))
        for option in dict.fromkeys([*declared, same, symmetric, ((0, 0),) * len(sizes)]):
            if option != ours:
                step = case.changed(call, call.op.with_settings(padding=option))
                yield Guess("padding", call, step, (ours, option), (_pads(ours), _pads(option)))


def _pads(padding: Sequence[Sequence[int]]) -> str:
    if len(set(map(tuple, padding))) > 1:
        return f"pads {tuple(padding)}"
    before, after = padding[0]
    return (
        f"pads {before} on each side"
        if before == after
        else f"pads {before} before and {after} after"
    )


def pad_value(case: Case) -> Iterator[Guess]:
    for call in case.calls("conv", "pool"):
        options = [
            call.op.with_settings(pad_mode=mode)
            for mode in ("reflect", "edge", "symmetric", "wrap")
        ]
        values = (0.0, None) if call.op.settings.get("function") == "max" else (0.0,)
        options[:0] = [
            call.op.with_settings(pad_mode="constant", pad_value=value) for value in values
        ]
        for op in options:
            fills = _fill(call.op), _fill(op)
            if fills[0] != fills[1]:
                clauses = f"pads with {fills[0]}", f"pads with {fills[1]}"
                yield Guess("pad-value", call, case.changed(call, op), fills, clauses)


def _fill(op: Op) -> str:
    mode = op.settings.get("pad_mode", "constant")
    value = op.settings.get("pad_value", None if op.kind == "pool" else 0.0)
    return (
        str(mode)
        if mode != "constant"
        else "-inf"
        if value is None
        else "zeros"
        if value == 0
        else f"{value:g}"
    )
