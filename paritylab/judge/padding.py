"""Show that the positions which a mask hides are padding, before anything is excused there."""

from collections.abc import Mapping

import numpy as np

from paritylab.budgets.masks import hidden_in, padding_masks
from paritylab.core.arrays import Array, roundoff
from paritylab.core.errors import RunError
from paritylab.core.gaps import measure
from paritylab.sides.base import Feed, Side
from paritylab.sides.hosts import Run

_CHANGED = 1e-4


def shown_padding(a: Run, b: Run, masks: list[Array]) -> list[Array]:
    """Those of the masks that a live side treats as padding. Of recordings, only names can tell."""
    if run := next((run for run in (a, b) if run.host.profile.live), None):
        return [mask for mask in masks if run.host.submit(_is_padding, run.feed, mask).result()]
    inputs = {
        name: run.trace.load(call.outputs[0])
        for run in (a, b)
        for call in run.trace.of_kind("input")
        if "padding" in (name := str(call.op.settings.get("name"))) or "attention_mask" in name
    }
    return padding_masks(inputs)


def _is_padding(side: Side, feed: Feed, hidden: Array) -> bool:
    """Hiding a position changes the others, and what a hidden position holds does not."""
    rows, first = np.arange(len(hidden)), hidden.argmin(1)
    wider = hidden.copy()
    wider[rows, first] |= (~hidden).sum(1) > 1

    def is_the_mask(array: Array) -> bool:
        flat = array.reshape(hidden.shape) if array.size == hidden.size else None
        return (
            flat is not None
            and np.array_equal(flat == flat[hidden][0], hidden)
            and len(np.unique(flat)) == 2
        )

    def hiding_more(_: str, array: Array) -> Array:
        if not is_the_mask(array):
            return array
        flat = array.reshape(hidden.shape)
        return np.where(wider, flat[hidden][0], flat).reshape(array.shape)

    def refilled(_: str, array: Array) -> Array:
        where = hidden if array.shape == hidden.shape else hidden_in(array.shape, [hidden])
        if where is None or is_the_mask(array):
            return array
        return np.where(where, np.resize(array[~where], array.shape), array)

    try:
        plain, more, other = (
            side.unobserved_outputs(each)
            for each in (feed, feed.map(hiding_more), feed.map(refilled))
        )
    except RunError:
        return False
    return _differ(plain, more, wider) and not _differ(plain, other, hidden)


def _differ(one: Mapping[str, Array], other: Mapping[str, Array], hidden: Array) -> bool:
    """Whether the first output does, outside these positions."""
    for x, y in zip(one.values(), other.values()):
        where = hidden if x.shape == hidden.shape else hidden_in(x.shape, [hidden])
        shown = y if where is None or x.shape != y.shape else np.where(where, x, y)
        return measure(x, shown).error > max(_CHANGED, 4 * roundoff(x.dtype.name))
    return False
