"""Small maps of a faulty layer, for the reports to draw."""

import numpy as np

from paritylab.arrays import Array
from paritylab.diagnose.case import Case
from paritylab.diagnose.findings import oriented
from paritylab.report.model import Picture

_SIDE = 32


def picture(case: Case) -> Picture | None:
    """Of the batch item that differs most. Images are averaged over channels; others are not."""
    if case.ours.shape != case.theirs.shape or not case.ours.ndim or not case.ours.size:
        return None
    layout = case.trace.values[case.key].layout or ""
    channel = case.channel_axis(case.key)
    ours, theirs = (x.astype(np.float32, copy=False) for x in (case.ours, case.theirs))
    with np.errstate(all="ignore"):
        squares = np.square(ours - theirs)
        others = tuple(axis for axis in range(ours.ndim) if axis != channel)
        by_channel = np.sqrt(squares.mean(others))
        spatial = "H" in layout
        if spatial:
            rest = tuple(axis for axis, letter in enumerate(layout) if letter not in "NHW")
            maps = [x.mean(rest) for x in (ours, theirs, squares)]
        else:
            maps = [np.moveaxis(x, channel, -1) for x in (ours, theirs, squares)]
        maps = [x.reshape(-1, *np.atleast_2d(x).shape[-2:]) for x in maps]
        worst = maps[2].sum((1, 2)).argmax()
        a, b = oriented(case.isolation.plan, *(_shrunk(x[worst], _SIDE, np.add) for x in maps[:2]))
        error = _shrunk(np.sqrt(maps[2][worst]), _SIDE, np.maximum)
    return Picture(a, b, error, by_channel, spatial)


def _shrunk(array: Array, most: int, merge: np.ufunc) -> Array:
    """Bins hold their mean or, so that one wrong element still shows, their maximum."""
    for axis, length in enumerate(array.shape):
        if length > most:
            edges = np.arange(most + 1) * length // most
            array = merge.reduceat(array, edges[:-1], axis)
            if merge is np.add:
                array = np.moveaxis(np.moveaxis(array, axis, -1) / np.diff(edges), -1, axis)
    return array.astype(np.float32)
