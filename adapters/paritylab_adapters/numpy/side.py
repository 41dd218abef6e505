"""A function on NumPy arrays. Its ops are recorded, and `paritylab.mark` names its activations."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from paritylab.core.arrays import Array, map_leaves
from paritylab.core.errors import ParityError, RunError
from paritylab.graph import Trace
from paritylab.sides.base import Feed, InputSpec, Profile, Side
from paritylab.tape import Tape, Tensors
from paritylab_adapters.numpy.arrays import WatchedTensors
from paritylab_adapters.numpy.capture import NumpyCapture, TooManyCalls
from paritylab_adapters.numpy.references import State, watched_references

TENSORS = Tensors()


@dataclass
class FunctionSide(Side):
    function: Callable[..., Any]
    watches: bool = True  # otherwise only its marks are recorded

    def __post_init__(self) -> None:
        self.tensors, self._state = WatchedTensors(), State()

    def profile(self) -> Profile:
        names = inspect.signature(self.function).parameters
        return Profile("numpy", tuple(InputSpec(name) for name in names))

    def record(self, feed: Feed, folder: Path, *args: Any, **kwargs: Any) -> Trace:
        """Compiled code may refuse a subclass of array, and a loop may be too long to follow."""
        try:
            return _named_by_marks(super().record(feed, folder, *args, **kwargs))
        except RunError:  # it fails unobserved too
            raise
        except (ParityError, TooManyCalls):
            self.watches = False
            return super().record(feed, folder, *args, **kwargs)

    def run(self, feed: Feed, tape: Tape) -> None:
        if not self.watches:
            self.run_unobserved(feed, tape)
            return
        capture = NumpyCapture(tape, self._state)
        fed = self._declared(feed, tape, capture.from_numpy)
        with self._state.kept():
            with watched_references(self.function, tape), capture.running():
                result = self.function(*fed.args, **fed.kwargs)
            _declare_outputs(tape, capture.recognised(result))

    def run_unobserved(self, feed: Feed, tape: Tape) -> None:
        fed = self._declared(feed, tape, np.array)
        with self._state.kept():
            _declare_outputs(tape, self.function(*fed.args, **fed.kwargs))

    def _declared(self, feed: Feed, tape: Tape, copy: Callable[[Array], Any]) -> Feed:
        names = {str(index): spec.name for index, spec in enumerate(self.profile().inputs)}
        return feed.map(lambda name, array: tape.input(names.get(name, name), copy(array)))


def _named_by_marks(trace: Trace) -> Trace:
    """The calls that lead to a mark, since the marks before it, make up the layer of that name."""
    layers: dict[str, str] = {}
    named = {key for call in trace.of_kind("input") for key in call.outputs}
    for mark in (call for call in trace.calls if call.is_mark):
        for call in trace.segment(mark.outputs[0], named):
            layers[call.name] = mark.layer
            named.update(call.outputs)
    calls = (replace(call, layer=layers.get(call.name, call.layer)) for call in trace.calls)
    return replace(trace, calls=tuple(calls))


def _declare_outputs(tape: Tape, result: Any) -> None:
    """A NumPy function gives a number where another framework's gives a tensor without axes."""
    tape.outputs(
        map_leaves(lambda _, x: np.array(x) if isinstance(x, np.number | float) else x, result)
    )


wrap = FunctionSide
