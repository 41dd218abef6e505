"""Run a step backwards in MLX.

MLX differentiates functions, and keeps no derivatives of a run. So its operations are written down
as they run, and a step's are run again under `mx.vjp`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import mlx.core as mx
import numpy as np

from paritylab.core.arrays import Array, leaves, map_leaves
from paritylab.sides.parts.training import Gradients, Graph
from paritylab_adapters.mlx.capture import memory_of
from paritylab_adapters.mlx.tensors import MlxTensors, read, to_mlx

Origin = tuple[str | int, str]
"""("cut", key), ("weight", name), or an operation's number and the path of one of its results."""


def _floats(tree: Any) -> dict[str, Any]:
    arrays = {path: x for path, x in leaves(tree).items() if isinstance(x, mx.array)}
    return {path: x for path, x in arrays.items() if mx.issubdtype(x.dtype, mx.inexact)}


@dataclass(frozen=True)
class _Operation:
    function: Callable[..., Any]
    arguments: Any
    origins: Mapping[str, Origin]  # by their paths in `arguments`


class MlxGraph(Graph):
    def __init__(self, weights: Mapping[str, Any]) -> None:
        self.operations: list[_Operation] = []
        # Holding each array keeps its id its own.
        self.known: dict[int, tuple[Origin, Any]] = {
            id(weight): (("weight", name), weight) for name, weight in weights.items()
        }
        self.values = {origin: mx.array(weight) for origin, weight in self.known.values()}
        self.ends: dict[str, Origin | None] = {}
        self._inside = False

    def record(self, forward: Callable[[], None]) -> None:
        """The trainer's capture calls `note`."""
        forward()

    def note(self, function: Any, in_place: bool, /, *args: Any, **kwargs: Any) -> Any:
        """Run one of MLX's functions, which may write its result over its first argument."""
        if self._inside:
            return function(*args, **kwargs)
        self._inside = True
        try:
            given = _floats((args, kwargs))
            origins = {path: origin for path, x in given.items() if (origin := self._origin(x))}
            arguments = map_leaves(_copied, (args, kwargs))
            result = function(*args, **kwargs)
        finally:
            self._inside = False
        if origins:
            for path, made in _floats(args[0] if in_place else result).items():
                self.known.pop(id(made), None)  # so that the latest comes last
                self.known[id(made)] = (len(self.operations), path), made
            again = partial(_writing, function) if in_place else function
            self.operations.append(_Operation(again, arguments, origins))
        return result

    def _origin(self, x: Any) -> Origin | None:
        """`mx.compile` hands on an array as a new object, which its memory gives away."""
        if id(x) in self.known:
            return self.known[id(x)][0]
        known = reversed(self.known.values())
        alike = ((o, y) for o, y in known if (y.shape, y.dtype) == (x.shape, x.dtype))
        return next((origin for origin, y in alike if memory_of(y) == memory_of(x)), None)

    def cut(self, key: str, tensor: Any, value: Array) -> Any:
        self._inside = True
        self.ends[key], new = self._origin(tensor), MlxTensors().replace(tensor, value)
        self._inside = False
        self.known.pop(id(new), None)
        self.known[id(new)], self.values["cut", key] = (("cut", key), new), mx.array(new)
        return new

    def pullback(self, key: str, gradient: Array) -> Gradients:
        if (end := self.ends[key]) is None:
            return {}, {}
        needed = [end]
        for place, _ in needed:
            read_there = self.operations[place].origins.values() if isinstance(place, int) else ()
            needed += [each for each in dict.fromkeys(read_there) if each not in needed]
        sources = [origin for origin in needed if origin in self.values]

        def again(*given: Any) -> Any:
            found = dict(zip(sources, given))
            for place in sorted({place for place, _ in needed if isinstance(place, int)}):
                step = self.operations[place]
                held = {path: found[origin] for path, origin in step.origins.items()}
                args, kwargs = map_leaves(held.get, step.arguments)
                found |= {
                    (place, at): y for at, y in leaves(step.function(*args, **kwargs)).items()
                }
            return found[end]

        seed = to_mlx(np.asarray(gradient)).astype(self.values["cut", key].dtype)
        _, gradients = mx.vjp(again, [self.values[origin] for origin in sources], [seed])
        # MLX gives zeros where the other frameworks give no gradient.
        reached = [(origin, read(x)) for origin, x in zip(sources, gradients) if x.any()]
        inputs, weights = (
            {name: x for (kind, name), x in reached if kind == wanted}
            for wanted in ("cut", "weight")
        )
        return inputs, weights


def _copied(_: str, leaf: Any) -> Any:
    """A copy keeps an array's present contents, whatever is later written to it."""
    return mx.array(leaf) if isinstance(leaf, mx.array) else leaf


def _writing(function: Any, x: Any, *rest: Any) -> Any:
    function(x := mx.array(x), *rest)
    return x
