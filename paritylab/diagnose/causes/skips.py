"""A skip connection that is missing, or that starts from the wrong tensor."""

from collections.abc import Iterator

from paritylab.core.arrays import is_float
from paritylab.graph import Call, Op
from paritylab.judge.case import Case, Guess
from paritylab.ops.kinds import LEARNED
from paritylab.replay import steps
from paritylab.replay.steps import NOTHING, Step, inserted, maker, starts

_EARLIER = 12  # values of the same shape that a skip connection may start from
_ADD = Op("arithmetic", {"function": "add"})


def _is_join(call: Call) -> bool:
    return call.op.settings.get("function") == "add" and len(call.inputs) > 1


def _adds_constant(case: Case, call: Call) -> bool:
    makers = (maker(case.trace, key) for key in call.inputs)
    made_up = any(not each.inputs and each.op.kind != "input" for each in makers)
    return made_up or len({case.trace.values[key].shape for key in call.inputs}) > 1


def _could_be_skip(case: Case, key: str) -> bool:
    """An earlier value, at most projected or pooled: no constant, and no term made on the spot."""
    lineage = steps.leading_to(case.step, key)
    fitting = (*LEARNED, "input", "pool", "adaptive_pool", "pad", "resize")
    plain = all(call.op.only_moves or call.op.kind in fitting for call in lineage)
    return plain and bool(case.value(key).any())


def _earlier(case: Case, key: str) -> list[str]:
    """Values made before `key` that could be added to it, the latest first."""
    trace, shape = case.trace, case.shape(key)
    end = trace.position[trace.producer[key].name]
    keys = {*case.paired, *(k for call in case.observed for k in call.outputs)} - {key, case.key}
    places = {
        k: trace.position[trace.producer[k].name] for k in keys if trace.values[k].shape == shape
    }
    found = sorted((k for k in places if places[k] < end), key=lambda k: (-places[k], k))
    return [k for k in found[:_EARLIER] if is_float(trace.values[k].dtype)]


def _adds(case: Case, key: str | None) -> tuple[str, str]:
    if key is None:
        return "none", "has no skip connection here"
    layer = maker(case.trace, key).layer
    return layer, f"adds the output of '{layer}'"


def _skip(
    case: Case, call: Call, step: Step, ours: str | None, theirs: str | None, visible: bool
) -> Guess:
    values, clauses = zip(_adds(case, ours), _adds(case, theirs))
    ops = _ADD if ours else NOTHING, _ADD if theirs else NOTHING
    return Guess("residual", call, step, values, clauses, visible, ops)


def residual(case: Case) -> Iterator[Guess]:
    joins = [c for c in case.calls("arithmetic") if _is_join(c) and not _adds_constant(case, c)]
    shown, their_joins = case.shown, sum(map(_is_join, case.their_step))
    for call in joins:
        for index, skip in enumerate(call.inputs):
            rest = call.inputs[:index] + call.inputs[index + 1 :]
            if not _could_be_skip(case, skip):
                continue
            step = steps.changed(case.step, call, call.op, rest)
            yield _skip(case, call, step, skip, None, shown and their_joins < len(joins))
        for index, skip in enumerate(call.inputs if case.guessing else ()):
            for other in (k for k in _earlier(case, call.outputs[0]) if k != skip):
                inputs = (*call.inputs[:index], other, *call.inputs[index + 1 :])
                step = steps.changed(case.step, call, call.op, inputs)
                yield _skip(case, call, step, skip, other, False)
    if not case.guessing or shown or case.ours.shape != case.theirs.shape:
        return
    light = not any(call.op.kind in LEARNED for call in case.step)
    for key in dict.fromkeys([case.key, *starts(case.step)[:1]]):
        for other in _earlier(case, key)[: None if light or key == case.key else 4]:
            step = inserted(case.step, key, _ADD, other)
            yield _skip(case, maker(case.trace, key), step, None, other, False)
