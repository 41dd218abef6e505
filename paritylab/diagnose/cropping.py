"""Try guesses on one corner of a large map first. It only rules out; proofs use the whole."""

from dataclasses import dataclass, field, replace

import numpy as np

from paritylab.core.arrays import Array
from paritylab.judge.case import Case, members
from paritylab.ops.kinds import LOCAL
from paritylab.replay.steps import Step

_SMALLEST = 1 << 14  # elements of a result that is worth cropping
_FAIR_SHARE = 0.1  # of the whole's relative error, which the corner must show


@dataclass(frozen=True)
class Cropped(Case):
    """The first item's first positions. The far half lacks its neighbours, so it does not count."""

    whole: Case = field(kw_only=True)
    kept: int = field(kw_only=True)  # positions of the result along each axis

    def value(self, key: str) -> Array:
        if key not in self.loaded:
            self.loaded[key] = _cropped(self.whole, key, self.whole.value(key), self.kept)
        return self.loaded[key]

    def _masked(self, result: Array) -> Array:
        if result.shape != self.theirs.shape:
            return result
        layout = self.trace.values[self.key].layout or ""
        near = tuple(
            slice(self.kept // 2 if axis in "DHW" and n < whole else None)
            for axis, n, whole in zip(layout, result.shape, self.whole.theirs.shape)
        )
        shown = self.theirs.astype(result.dtype)
        shown[near] = result[near]
        return shown


def cropped_for(case: Case, step: Step) -> Case | None:
    """None unless the corner is sure to tell how well this step does."""
    before = {call.name: call.op.settings.get("dilation") for call in case.step}
    is_local = all(
        (call.op.kind in LOCAL or call.op.settings.get("running"))
        and call.op.settings.get("pad_mode") != "wrap"
        and call.op.settings.get("dilation") == before.get(call.name)
        for call in step
    )
    if is_local and cropped_for not in case.remembered:
        case.remembered[cropped_for] = _crop(case)
    return case.remembered[cropped_for] if is_local else None


def rules_out(case: Case, step: Step) -> bool:
    cropped = cropped_for(case, step)
    return (
        cropped is not None
        and 0.9 * cropped.distance.error < cropped.gap(cropped.trial(step)).error < np.inf
    )


def _crop(case: Case) -> Cropped | None:
    layout, shape = case.trace.values[case.key].layout or "", case.theirs.shape
    is_plain = type(case) is Case and not case.isolation.plan.masks and case.ours.shape == shape
    if not (is_plain and "W" in layout and layout[0] == "N" and case.theirs.size >= _SMALLEST):
        return None
    kept = 16 if shape[layout.index("W")] >= 32 else 8
    ours, theirs = (_cropped(case, case.key, x, kept) for x in (case.ours, case.theirs))
    cropped = Cropped(**members(case, ours=ours, theirs=theirs, loaded={}), whole=case, kept=kept)
    unchanged = cropped.replay(case.step)
    noise = replace(cropped, theirs=ours).gap(unchanged).error
    shows = cropped.distance.error > _FAIR_SHARE * case.distance.error
    return cropped if shows and 20 * noise < cropped.distance.error else None


def _cropped(case: Case, key: str, array: Array, kept: int) -> Array:
    """To the size from which the step's strides and windows make `kept` positions."""
    layout = case.trace.values[case.key].layout or ""
    if case.trace.values[key].layout != layout:
        return array
    index = [
        slice(
            n - max(made - kept, 0) * round(n / made) if axis in "DHW" else 1 if axis == "N" else n
        )
        for axis, n, made in zip(layout, array.shape, case.theirs.shape)
    ]
    return np.ascontiguousarray(array[tuple(index)])
