"""Mistakes in how a convolution or a pool slides over its input."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from paritylab.core.arrays import Shape
from paritylab.graph import Call, Op
from paritylab.judge.case import Case, Describe, Guess
from paritylab.ops import computable, spatial_sizes
from paritylab.ops.spatial import same_padding

SLIDING = ("conv", "conv_transpose", "pool")
Padding = tuple[tuple[int, int], ...]
_LARGEST = 8  # stride, dilation, window or padding that is guessed


def padding_of(op: Op) -> Padding:
    return tuple((int(before), int(after)) for before, after in op.settings["padding"])


def may_pad_unseen(case: Case, call: Call) -> bool:
    """Whether to guess even if their layer can be read, since code before it may pad too."""
    ways = "pad", "index", "concat"
    unseen = any(not computable(each.op) or each.op.kind in ways for each in case.their_step)
    return case.must_guess(call) or (case.guessing and unseen)


def _spans(op: Op) -> list[int]:
    return [(k - 1) * d + 1 for k, d in zip(op.window, op.settings["dilation"])]


def _output_sizes(op: Op, sizes: Shape) -> Shape:
    found = []
    for n, span, step, (before, after) in zip(
        sizes, _spans(op), op.settings["stride"], padding_of(op)
    ):
        if op.kind == "conv_transpose":
            found.append((n - 1) * step + span - before - after)
        else:
            count, rest = divmod(n + before + after - span, step)
            overhangs = op.settings.get("ceil") and rest and (count + 1) * step < n + before
            found.append(count + 1 + bool(overhangs))
    return tuple(found)


def _sized(case: Case, call: Call, options: Iterable[Op]) -> Iterator[Op]:
    """The options that give their shape, which spares running the others."""
    sizes = spatial_sizes(case.shape(call.inputs[0]), call.op)
    now = _output_sizes(call.op, sizes)
    if spatial_sizes(case.ours.shape, call.op) != now:  # a later call hides the shape
        return iter(options)
    # Without declared layouts their axes may be in any order.
    others = list(case.ours.shape)
    for size in now:
        others.remove(size)
    wanted = sorted(case.theirs.shape)
    return (op for op in options if sorted([*others, *_output_sizes(op, sizes)]) == wanted)


def _usual_paddings(case: Case, call: Call, op: Op) -> dict[str, Padding]:
    """What people write for a layer of this geometry."""
    spans, stride = _spans(op), op.settings["stride"]
    if op.kind == "conv_transpose":
        totals = [max(span - step, 0) for span, step in zip(spans, stride)]
        same = tuple((total // 2, total - total // 2) for total in totals)
    else:
        sizes = spatial_sizes(case.shape(call.inputs[0]), call.op)
        same = same_padding(sizes, op.window, stride, op.settings["dilation"])
    return {
        "same": same,
        "symmetric": tuple(((span - 1) // 2,) * 2 for span in spans),
        "causal": tuple((span - 1, 0) for span in spans),
        "valid": ((0, 0),) * len(spans),
    }


def _with_geometry(case: Case, call: Call, **settings: Any) -> Iterator[Op]:
    """Our op with these settings, and again with any padding that follows from them."""
    op = call.op.with_settings(**settings)
    before, after = _usual_paddings(case, call, call.op), _usual_paddings(case, call, op)
    following = (after[name] for name, usual in before.items() if usual == padding_of(call.op))
    for option in dict.fromkeys([padding_of(op), *following]):
        yield op.with_settings(padding=option)


def _geometry(
    case: Case, cause: str, name: str, describe: Describe, kinds: Sequence[str] = SLIDING
) -> Iterator[Guess]:
    for call in case.calls(*kinds):
        ours, theirs = tuple(call.op.settings[name]), case.counterpart(call)
        if theirs and len(theirs.settings[name]) == len(ours):
            options = list(_with_geometry(case, call, **{name: tuple(theirs.settings[name])}))
            op = next((op for op in options if padding_of(op) == padding_of(theirs)), options[0])
            yield from case.vary(cause, call, op, describe, visible=True)
        if may_pad_unseen(case, call):
            values = [(n,) * len(ours) for n in range(1, _LARGEST + 1)]
            values += itertools.product(range(1, 4), repeat=len(ours))
            values = [tuple(theirs.settings[name])] if theirs else values
            changes = (_with_geometry(case, call, **{name: v}) for v in dict.fromkeys(values))
            for op in _sized(case, call, itertools.chain.from_iterable(changes)):
                is_new = name != "dilation" or _spans(op) != _spans(call.op)
                if is_new and (op.kind != "pool" or max(op.window) > 1):  # which is no pool
                    yield from case.vary(cause, call, op, describe)


def _setting(name: str, words: str) -> Describe:
    def describe(op: Op) -> tuple[Any, str]:
        values = tuple(op.settings[name])
        value = values[0] if len(set(values)) == 1 else values
        return value, f"{words} {value}"

    return describe


def dilation(case: Case) -> Iterator[Guess]:
    return _geometry(case, "dilation", "dilation", _setting("dilation", "has dilation"))


def stride(case: Case) -> Iterator[Guess]:
    yield from _geometry(case, "stride", "stride", _setting("stride", "has stride"))
    yield from _geometry(case, "stride", "window", _setting("window", "has a window of"), ["pool"])
    for call in case.calls("pool"):  # a pool's stride is its window unless it is given
        theirs, rank = case.counterpart(call), len(call.op.window)
        guesses = [(n,) * rank for n in range(1, _LARGEST + 1)] if case.must_guess(call) else []
        declared = [theirs.window] if theirs and _tiles(theirs) else []
        options = (call.op.with_settings(window=n, stride=n) for n in declared or guesses)
        for op in _sized(case, call, options) if _tiles(call.op) else ():
            describe = _setting("window", "has a window and a stride of")
            yield from case.vary("stride", call, op, describe, visible=bool(declared))


def _tiles(op: Op) -> bool:
    return op.window == tuple(op.settings["stride"])


def ceil_mode(case: Case) -> Iterator[Guess]:
    """A framework without the setting rounds up by padding the end alone, so sizes decide."""
    for call in case.calls("pool") if case.ours.shape != case.theirs.shape else ():
        sizes = spatial_sizes(case.shape(call.inputs[0]), call.op)
        even = tuple((before, before) for before, _ in padding_of(call.op))
        down, up = (call.op.with_settings(padding=even, ceil=ceil) for ceil in (False, True))
        now = _output_sizes(call.op, sizes)
        for ours, other in ((down, up), (up, down)):
            if _output_sizes(ours, sizes) == now != _output_sizes(other, sizes):
                values = ours is up, other is up
                first, second = (f"rounds its output size {'up' if v else 'down'}" for v in values)
                step, visible = case.changed(call, other), case.counterpart(call) is not None
                yield Guess(
                    "ceil-mode", call, step, values, (first, second), visible, (ours, other)
                )


def padding(case: Case) -> Iterator[Guess]:
    for call in case.calls(*SLIDING):
        theirs = case.counterpart(call)
        if theirs and len(padding_of(theirs)) == len(padding_of(call.op)):
            op = call.op.with_settings(padding=padding_of(theirs), same=theirs.settings.get("same"))
            if not any(map(any, padding_of(call.op))):  # our fill meant nothing
                fill = {k: v for k, v in theirs.settings.items() if k in ("pad_mode", "pad_value")}
                op = op.with_settings(**{"pad_value": None} if op.kind == "pool" else {})
                op = op.with_settings(**fill)
            yield from case.vary("padding", call, op, _pads, visible=True)
        if may_pad_unseen(case, call):
            for op in _sized(case, call, _repadded(case, call)):
                yield from case.vary("padding", call, op, _pads)


def _repadded(case: Case, call: Call) -> Iterator[Op]:
    ours, usual = padding_of(call.op), _usual_paddings(case, call, call.op)
    widths = range(min(max(_spans(call.op)) + 1, _LARGEST + 1))
    ends = range(-2, widths.stop) if call.op.kind == "conv_transpose" else widths
    pairs = sorted(itertools.product(widths, ends), key=lambda pair: abs(pair[1] - pair[0] - 0.1))
    options = [*usual.values(), tuple(pair[::-1] for pair in usual["same"]), ours[::-1]]
    options += [(pair,) * len(ours) for pair in pairs]
    options += [(*ours[:i], pair, *ours[i + 1 :]) for i in range(len(ours)) for pair in pairs[:6]]
    unfilled = call.op.kind == "pool" and not any(map(any, ours))
    for option in dict.fromkeys(options):
        op = call.op.with_settings(padding=option, same=False)
        yield from [op.with_settings(pad_value=v) for v in (None, 0.0)] if unfilled else [op]


def _pads(op: Op) -> tuple[Padding, str]:
    pairs = padding_of(op)
    (before, after), verb = pairs[0], "crops" if op.kind == "conv_transpose" else "pads"
    if len(set(pairs)) > 1:
        text = f"{verb} {pairs}"
    elif before == after:
        text = f"{verb} {before} on each side" if before else "has no padding"
    else:
        text = f"{verb} {before} before and {after} after"
    return pairs, text + ' (padding="same")' * bool(op.settings.get("same"))
