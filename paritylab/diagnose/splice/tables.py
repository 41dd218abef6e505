"""Compare the tables and weights that two stretches of code use, which were made before the run."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from paritylab.align.views import views
from paritylab.core.arrays import Array, sample
from paritylab.diagnose.splice.matching import allowed_by, difference, unbroadcast
from paritylab.diagnose.splice.pieces import Stretch
from paritylab.graph import Call, Value
from paritylab.ops.kinds import CONTRACTS, LEARNED
from paritylab.ops.roles import is_learned

_MOST_TABLES = 8  # of a side
_MOST_VIEWS = 6


@dataclass(frozen=True)
class TableDifference:
    cause: str
    values: tuple[Any, Any]
    text: str
    fix: str
    user_a: Call
    user_b: Call


def _tables(stretch: Stretch) -> list[tuple[Call, str, Array]]:
    held = [
        (call, role, weight)
        for call in stretch.calls
        for role, weight in call.op.weights.items()
        if math.prod(weight.shape) > 1
    ]
    return [(call, role, np.asarray(weight)) for call, role, weight in held[:_MOST_TABLES]]


def _alongside(a: Array, b: Array) -> tuple[Array, Array] | None:
    """Both in A's layout, with masks as booleans. None if their sizes differ."""
    masks = allowed_by(a), allowed_by(b)
    if masks[0] is not None and masks[1] is not None:
        a, b = masks[0], masks[1]
    if a.size != b.size:
        a, b = unbroadcast(a), unbroadcast(b)
    if not (options := views(Value(b.shape, ""), Value(a.shape, ""))[:_MOST_VIEWS]):
        return None
    view = min(options, key=lambda view: difference(sample(a), sample(view.turned(b))))
    return a, view(b)


def differing_tables(
    a: Stretch, b: Stretch, results: tuple[Array, Array] | None, tolerance: float
) -> list[TableDifference]:
    """Each table of A that equals none of B's, beside the nearest one of B's that is left.

    `results` are what the two stretches give, if those are themselves the tables to compare.
    """
    if results and a.calls and b.calls:
        return [_worded(a.calls[-1], "", b.calls[-1], *results, tolerance)]
    ours, theirs = _tables(a), _tables(b)
    pairs = {
        (i, j): (difference(*both), both)
        for i, x in enumerate(ours)
        for j, y in enumerate(theirs)
        if (both := _alongside(x[2], y[2]))
    }
    found, taken_a, taken_b = [], set(), set()
    for (i, j), (error, (x, y)) in sorted(pairs.items(), key=lambda entry: entry[1][0]):
        if error > tolerance and i not in taken_a and j not in taken_b:
            found.append(_worded(*ours[i][:2], theirs[j][0], x, y, tolerance))
        if error <= tolerance or not (i in taken_a or j in taken_b):
            taken_a.add(i)
            taken_b.add(j)
    return found


def _worded(
    user_a: Call, role: str, user_b: Call, a: Array, b: Array, tolerance: float
) -> TableDifference:
    multiplies = user_a.op.kind in {*CONTRACTS, *LEARNED, "opaque"} and a.squeeze().ndim > 1
    is_weight = multiplies and is_learned(role)
    what, shape = "weight" if is_weight else "table", list(a.squeeze().shape)
    a, b = (np.real(x).squeeze().astype(np.float64) for x in (a, b))
    with np.errstate(all="ignore"):
        wrong = ~np.isclose(a, b, rtol=4 * tolerance, atol=0)
        first = np.unravel_index(wrong.argmax(), a.shape)
        how = next(_relations(a, b, tolerance), f"{wrong.sum()} of {a.size} elements differ")
    values = float(f"{a[first]:.7g}"), float(f"{b[first]:.7g}")
    names = (call.op.settings.get("name") for call in (user_a, user_b) if call.op.kind == "stored")
    what += next((f" '{name}'" for name in names if name), "")
    text = (
        f"The {what} of shape {shape} that '{user_a.layer}' uses differs: {how}. "
        f"At {list(map(int, first))}, A has {values[0]:g} and B {values[1]:g}."
    )
    if not shape:
        what = "number"
        text = (
            f"The number that '{user_a.layer}' uses is {values[0]:g} in A and {values[1]:g} in B."
        )
    fix = f"Give '{user_b.layer}' in B the {what} that A has."
    return TableDifference(
        "weights-differ" if is_weight else "code", values, text, fix, user_a, user_b
    )


def _relations(a: Array, b: Array, tolerance: float) -> Iterator[str]:
    if not a.ndim:
        return
    if difference(np.sort(a, None), np.sort(b, None)) <= tolerance:
        yield "B has A's elements in another order"
    if difference(a * (scale := np.vdot(a, b) / np.vdot(a, a)), b) <= tolerance:
        yield f"B's is A's times {scale:.6g}"
    if difference(a + (offset := np.mean(b - a)), b) <= tolerance:
        yield f"B's is A's plus {offset:.6g}"
