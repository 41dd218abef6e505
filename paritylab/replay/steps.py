"""A step is the calls between one pair of values and the pairs before it. These edit one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from paritylab.core.arrays import Array
from paritylab.graph import Call, Op, Trace
from paritylab.ops import computable, evaluate

Step = tuple[Call, ...]
NOTHING = Op("identity")


def changed(step: Step, call: Call, op: Op, inputs: tuple[str, ...] | None = None) -> Step:
    return tuple(
        replace(each, op=op, inputs=inputs or each.inputs) if each.name == call.name else each
        for each in step
    )


def inserted(step: Step, key: str, op: Op, *others: str) -> Step:
    """The step with one more call, which overwrites the value `key` as soon as it exists."""
    at = max((index + 1 for index, call in enumerate(step) if key in call.outputs), default=0)
    return (*step[:at], Call(f"{key}+{len(step)}", key, op, (key, *others), (key,)), *step[at:])


def starts(step: Sequence[Call]) -> list[str]:
    """The values that a step reads and does not make."""
    made: set[str] = set()
    found: dict[str, None] = {}
    for call in step:
        found.update({key: None for key in call.inputs if key not in made})
        made.update(call.outputs)
    return list(found)


def leading_to(step: Step, key: str, known: str = "") -> Step:
    """The part of a step that computes `key`, less what serves only to compute `known`."""
    needed, found = {key}, []
    for call in reversed(step):
        if needed.intersection(call.outputs):
            found.append(call)
            needed.update(each for each in call.inputs if each != known)
    return tuple(reversed(found))


def maker(trace: Trace, key: str) -> Call:
    """The call to name for a value: the one that made it, not one that only passed it on."""
    call = trace.producer[key]
    while call.op.kind in ("output", "identity", "dropout") and call.op.only_moves and call.inputs:
        call = trace.producer[call.inputs[0]]
    return call


def loaded(step: Step) -> Step:
    """The step with its weights read once, since every guess needs them."""

    def load(op: Op) -> Op:
        return replace(op, weights={role: np.asarray(w) for role, w in op.weights.items()})

    return tuple(replace(call, op=load(call.op)) if computable(call.op) else call for call in step)


def is_random(step: Sequence[Call]) -> bool:
    return any(call.op.is_random for call in step)


def can_shake(step: Sequence[Call]) -> bool:
    """Whether the reference ops can show its rounding. The model's input only has to be known."""
    return all(computable(call.op) or call.op.kind == "input" for call in step)


def fold_padding(calls: Sequence[Call]) -> Step:
    """Merge each padding call into the convolution or pool that alone reads it.

    Likewise a crop, into the transposed convolution before it.
    """
    folded = {call.name: call for call in calls}
    for pad in (call for call in reversed(calls) if call.op.kind == "pad"):
        readers = [call for call in folded.values() if pad.outputs[0] in call.inputs]
        if len(readers) == 1 and (op := _with_padding(readers[0].op, pad.op)):
            folded[readers[0].name] = replace(readers[0], op=op, inputs=pad.inputs)
            del folded[pad.name]
    for layer in (call for call in calls if call.op.kind == "conv_transpose"):
        readers = [call for call in folded.values() if layer.outputs[0] in call.inputs]
        if len(readers) == 1 and (op := _with_crop(layer.op, readers[0].op)):
            folded[layer.name] = replace(layer, op=op, outputs=readers[0].outputs)
            del folded[readers[0].name]
    return tuple(folded.values())


def _with_crop(op: Op, crop: Op) -> Op | None:
    rank = len(op.settings["padding"]) + 2
    cuts: list[tuple[int, int]] = []
    if crop.kind == "pad":
        cuts = [(-before, -after) for before, after in crop.settings["padding"]]
    elif crop.kind == "slice" and all(isinstance(e, Sequence) for e in crop.settings["index"]):
        index = [*crop.settings["index"], *[(None, None, None)] * rank][:rank]
        cuts = [(start or 0, -(stop or 0)) for start, stop, step in index if step in (None, 1)]
    if len(cuts) != rank or np.min(cuts) < 0:
        return None
    if any(cuts.pop(-1 if op.settings.get("channels_last") else 1)) or any(cuts.pop(0)):
        return None
    padding = tuple(map(tuple, np.add(cuts, op.settings["padding"]).tolist()))
    return op.with_settings(padding=padding, same=False)


def _with_padding(op: Op, pad: Op) -> Op | None:
    if op.kind not in ("conv", "pool") or len(pad.settings["padding"]) < 3:
        return None
    widths = [tuple(pair) for pair in pad.settings["padding"]]
    channel = widths.pop(-1 if op.settings.get("channels_last") else 1)
    mode, value = pad.settings.get("mode", "constant"), pad.settings.get("value", 0.0)
    own = op.settings.get("pad_mode", "constant"), op.settings.get("pad_value", 0.0)
    both_zeros = op.kind == "conv" and own == (mode, value) == ("constant", 0)
    if any(channel) or any(widths[0]) or (np.any(op.settings["padding"]) and not both_zeros):
        return None
    padding = tuple(map(tuple, np.add(widths[1:], op.settings["padding"]).tolist()))
    # Any value too low to win a max-pool stands for minus infinity.
    fill = None if op.kind == "pool" and value < -1e4 else value
    return op.with_settings(padding=padding, pad_mode=mode, pad_value=fill, same=False)


def run(
    step: Sequence[Call], given: Mapping[str, Array], dtype: Any = np.float64
) -> dict[str, Array]:
    """The given values, and all that the reference ops compute from them."""
    values = dict(given)
    for call in step:
        values.update(zip(call.outputs, evaluate(call.op, [values[k] for k in call.inputs], dtype)))
    return values


def downstream(calls: Sequence[Call], starts: set[str]) -> set[str]:
    """These values, and all that the calls compute from them."""
    found = set(starts)
    for call in calls:
        if found.intersection(call.inputs):
            found.update(call.outputs)
    return found


def working(step: Sequence[Call]) -> list[Call]:
    """The calls that do more than move values."""
    return [call for call in step if not call.op.only_moves]
