"""Describe a difference that no cause explains: where it sits, and what it looks like."""

import itertools
from collections.abc import Iterator

import numpy as np

from paritylab.core.arrays import Array, rows
from paritylab.core.errors import listing
from paritylab.core.layouts import AXIS_NAMES
from paritylab.diagnose.fitting import EVIDENCE, lines
from paritylab.isolate.links import oriented
from paritylab.judge.case import Case

_EXPLAINED = 0.02  # of the difference may be left by a description


def describe_pattern(case: Case) -> str:
    plan = case.isolation.plan
    if case.ours.shape != case.theirs.shape:
        shapes = oriented(plan, case.ours.shape, case.theirs.shape)
        return "The shapes differ: {} in A and {} in B.".format(*shapes)
    if np.iscomplexobj(case.ours) or np.iscomplexobj(case.theirs):
        return ""
    ours = np.nan_to_num(case.ours.astype(np.float64), posinf=0, neginf=0)
    lack = case.residual(case.ours)
    if lack is None or not lack.ndim or not lack.any():
        return ""
    a, b = oriented(plan, ours, ours + lack)
    layout = case.trace.values[case.key].layout or _likely_layout(a.ndim)
    noise = case.budget.spike * case.distance.peak
    wrong = np.abs(lack) > min(max(noise, 1e-6 * np.abs(lack).max()), np.abs(lack).max() / 2)
    place = next(_places(wrong, layout), "spread over the whole tensor")
    look = next(_looks(a, b, layout, wrong), "")
    return f"The error is {place}. {look}".strip()


def _likely_layout(rank: int) -> str:
    return ("N" + "?" * rank)[: rank - 1].replace("?", "W" if rank == 3 else "?") + "C"


def _axis_name(layout: str, axis: int) -> str:
    is_time = layout[axis] == "W" and "H" not in layout
    return "position" if is_time else AXIS_NAMES.get(layout[axis], f"axis {axis}")


def _places(wrong: Array, layout: str) -> Iterator[str]:
    count = int(wrong.sum())
    if count == 1 < wrong.size:
        yield f"in one element, at {np.argwhere(wrong)[0].tolist()} of {list(wrong.shape)}"
    spatial = [axis for axis, letter in enumerate(layout) if letter in "DHW"]
    hit = [np.asarray(rows(wrong, [axis]).any(1)) for axis in range(wrong.ndim)]
    found = []
    if len(spatial) == 1 and not (along := hit[spatial[0]])[0] and along[-1] and along.sum() > 1:
        found.append(f"at late positions, from {along.argmax()} of {along.size} on")
    elif width := _border_width(wrong, spatial):
        found.append(f"on the border, {width} deep")
    for axis, along in enumerate(hit):
        named = axis in spatial and found
        # A few scattered elements miss most of every axis by chance.
        if not named and along.mean() <= 0.5 and count >= 3 * along.sum():
            where = listing(map(str, np.flatnonzero(along)))
            found.append(f"in {along.sum()} of {along.size} {_plural(layout, axis)} ({where})")
    if found:
        yield " and ".join(found)
    if count < wrong.size / 10:
        yield f"in {count} of {wrong.size} elements"


def _plural(layout: str, axis: int) -> str:
    names = {"batch": "batch items", "channel": "channels", "height": "rows", "width": "columns"}
    name = _axis_name(layout, axis)
    return names.get(name, "positions" if name == "position" else f"slices along {name}")


def _border_width(wrong: Array, spatial: list[int]) -> int:
    for width in range(1, min((wrong.shape[axis] for axis in spatial), default=0) // 4 + 1):
        inside = (
            slice(width, -width) if axis in spatial else slice(None) for axis in range(wrong.ndim)
        )
        if not wrong[tuple(inside)].any():
            return width
    return 0


def _looks(a: Array, b: Array, layout: str, wrong: Array) -> Iterator[str]:
    whole = np.linalg.norm(b - a)

    def explains(model: Array, target: Array = b) -> bool:
        return bool(np.linalg.norm(target - model) <= _EXPLAINED * whole)

    x, y = a[wrong], b[wrong]
    for side, values in zip("BA", (y, x)):
        if not values.any():
            yield f"There {side} is zero."
        elif values.size > EVIDENCE and not np.ptp(values):
            yield f"There {side} is always {values[0]:.4g}."
    if x.size > 1 and explains(x + (offset := np.mean(y - x)), y):
        yield f"It is an offset: there B is A {offset:+.4g}."
    if x.size > 1 and x.any() and explains(x * (factor := x @ y / (x @ x)), y):
        yield f"It is a scale: there B is A times {factor:.7g}."
    for axis, shift in itertools.product(range(a.ndim), (1, -1, 2, -2)):
        if a.shape[axis] > 2 * abs(shift):
            kept = range(max(shift, 0), a.shape[axis] + min(shift, 0))
            if explains(a.take([i - shift for i in kept], axis), b.take(kept, axis)):
                yield f"It is a shift: B is A moved by {shift} along the {_axis_name(layout, axis)} axis."
    if explains(np.sort(a, None), np.sort(b, None)) and whole > 1e-2 * np.linalg.norm(a):
        axes = (axis for axis in range(a.ndim) if explains(np.sort(a, axis), np.sort(b, axis)))
        along = next((f" along the {_axis_name(layout, axis)} axis" for axis in axes), "")
        yield f"It is a permutation: B has A's values in another order{along}."
    x, y = (rows(each, [layout.find("C")]) for each in (a, b))
    if x.shape[1] >= 2 * EVIDENCE:
        slope, shifts = (each[:, None] for each in lines(x, y))
        if explains(x + (y - x).mean(1, keepdims=True), y):
            yield "It is an offset for each channel, as from a bias."
        if explains(x * slope, y):
            yield "It is a scale for each channel."
        if explains(x * slope + shifts, y):
            yield "It is a scale and an offset for each channel, as from a BatchNorm."
    if a.std() and b.std() and abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 0.2:
        yield "The two results are unrelated: check that this layer's weights were loaded."
