"""Small maps of a faulty layer, for the reports to draw."""

import numpy as np

from paritylab.core.arrays import shrunk
from paritylab.isolate.links import oriented
from paritylab.judge.case import Case
from paritylab.report.findings import Picture

_SIDE = 32


def picture(case: Case) -> Picture | None:
    """Of the batch item that differs most. Images are averaged over channels; others are not."""
    if case.ours.shape != case.theirs.shape or not case.ours.ndim or not case.ours.size:
        return None
    layout = case.trace.values[case.key].layout or ""
    channel = case.channel_axis(case.key)
    ours, theirs = (np.real(x).astype(np.float32, copy=False) for x in (case.ours, case.theirs))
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
        a, b = oriented(
            case.isolation.plan, *(shrunk(x[worst], _SIDE, mean=True) for x in maps[:2])
        )
        error = shrunk(np.sqrt(maps[2][worst]), _SIDE)
    return Picture(a, b, error, by_channel, spatial)
