"""Cut one run over a whole sequence into what each step of a cached run should compute."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from paritylab.core.arrays import Array, Shape, Tensor
from paritylab.core.gaps import measure
from paritylab.graph import Trace, Value


@dataclass(frozen=True)
class _Window:
    whole: Tensor
    unfolded: Shape  # with the positions on an axis of their own
    index: tuple[slice, ...]
    shape: Shape

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.whole, dtype).reshape(self.unfolded)[self.index].reshape(self.shape)


@dataclass(frozen=True)
class Windows:
    """The axes of positions are those that are longer in `whole` than in the `prompt`'s run."""

    prompt: Trace
    whole: Trace
    prompt_length: int
    length: int

    def between(self, start: int, stop: int) -> Trace:
        values = dict(self.whole.values)
        for key in values.keys() & self.prompt.values.keys():
            values[key] = self._cut(values[key], self.prompt.values[key], slice(start, stop))
        return replace(self.whole, values=values)

    def _cut(self, value: Value, short: Value, positions: slice) -> Value:
        grown = [
            axis
            for axis, (long, brief) in enumerate(zip(value.shape, short.shape))
            if long and long * self.prompt_length == brief * self.length
        ]
        if not grown or value.data is None:
            return value
        whole, axis = value.data, grown[0]
        others = value.shape[axis] // self.length  # the batch, if it shares the axis

        def window(positions: slice, positions_first: bool) -> _Window:
            # A second axis of positions is the keys', which include the earlier ones.
            index = [slice(positions.stop if a in grown else None) for a in range(len(value.shape))]
            shape = [len(range(size)[each]) for size, each in zip(value.shape, index)]
            shape[axis] = others * (positions.stop - positions.start)
            order = -1 if positions_first else 1
            index[axis : axis + 1] = [slice(None), positions][::order]
            unfolded = (
                *value.shape[:axis],
                *(others, self.length)[::order],
                *value.shape[axis + 1 :],
            )
            return _Window(whole, unfolded, tuple(index), tuple(shape))

        def misfit(positions_first: bool) -> float:
            start = window(slice(0, self.prompt_length), positions_first)
            return measure(np.asarray(start), np.asarray(short.data)).error

        cut = window(positions, others > 1 and misfit(True) < misfit(False))
        return replace(value, shape=cut.shape, data=cut)
