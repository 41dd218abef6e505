"""In B's process: run a region alone, just as the written test will, to see that it can be."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import numpy as np

from paritylab.core.arrays import Array, is_float
from paritylab.isolate.links import Isolation
from paritylab.registry import adapter_of, adapters
from paritylab.replay.rerun import rerun
from paritylab.repro.regions import Region
from paritylab.repro.standalone import relative_error
from paritylab.sides.base import Feed, Side
from paritylab.sides.parts.repro import Spelling

Arguments = tuple[Any, dict[str, Any]]


@dataclass(frozen=True)
class Stored:
    """Stands for a tensor among a call's arguments. Its `repr` is how the test loads it."""

    name: str
    dtype: str

    def __repr__(self) -> str:
        return f"tensor(data[{self.name!r}], {self.dtype!r})"


@dataclass
class Trial:
    """All that the test needs to call a region."""

    region: Region
    where: tuple[Any, ...]  # the arguments of the adapter's `select`
    arguments: Arguments = ((), {})
    data: dict[str, Array] = field(default_factory=dict)
    pick: str = ""  # such as "[0]", to get the compared tensor from the call's result
    result: Array | None = None
    imports: tuple[str, ...] = ()
    helpers: tuple[str, ...] = ()  # the text of the adapter's functions
    attachments: Mapping[str, bytes] = field(default_factory=dict)  # by suffix

    def store(self, array: Array) -> Stored:
        name = f"input.{len(self.data)}"
        self.data[name] = savable(array)
        return Stored(name, array.dtype.name)


def savable(array: Array) -> Array:
    """A copy in C order, in a type that NumPy can load without ml_dtypes."""
    is_foreign = is_float(array.dtype) and not hasattr(np, array.dtype.name)
    return np.array(array, np.float32 if is_foreign else None, order="C")


def first_trial(
    side: Side,
    feed: Feed,
    isolation: Isolation,
    regions: Sequence[tuple[Region, float]],
    with_weights: bool,
) -> Trial | None:
    """For the first region that gives alone, within its rounding, what it gives in the model."""
    spelling, plan = spelling_of(side), isolation.plan
    if with_weights and not spelling.read_weights:
        return None  # the test would load the port without the weights that were copied
    trace = plan.theirs if plan.ours_is_a else plan.ours
    for region, rounding in regions:
        if region.starts and not spelling.span:
            continue
        # A region may need what a test cannot give it: a cache, a mask, its parent's context.
        with suppress(Exception):
            trial = Trial(region, (region.scope.partition("#")[0],))
            if region.starts and spelling.span:
                trial.where = spelling.span(side, feed, trace, region.starts, region.end)
            if _run(trial, side, feed, isolation, with_weights) <= rounding:
                return trial
    return None


def spelling_of(side: Side) -> Spelling:
    spelling: Spelling = adapters()[side.profile().framework].part("repro").SPELLING
    return spelling


def _run(trial: Trial, side: Side, feed: Feed, isolation: Isolation, with_weights: bool) -> float:
    """Fill the trial in, and give its error against the same region run within the model."""
    spelling = spelling_of(side)
    with spelling.untouched(side, feed):
        part = spelling.select(spelling.port_of(side), *trial.where)
    within = _observe(trial, side, feed, isolation, part)
    args, kwargs = _with_tensors(trial, spelling.tensor)
    with spelling.untouched(side, feed):
        result = part(*args, **kwargs)
    found = {pick: savable(spelling.array(x)) for pick, x in _picks(result) if hasattr(x, "shape")}
    errors = {pick: relative_error(array, within) for pick, array in found.items()}
    trial.pick = min(errors, key=errors.__getitem__)
    trial.result = found[trial.pick]
    if trial.region.starts and spelling.attachments:
        trial.attachments = spelling.attachments(side, trial.where, [*trial.data.values()])
    used: list[Callable[..., Any]] = [
        spelling.select,
        *spelling.helpers,
        spelling.tensor,
        spelling.array,
    ]
    if with_weights and spelling.read_weights:
        weights = spelling.read_weights(part).items()
        trial.data |= {f"weight.{name}": savable(weight) for name, weight in weights}
        used += spelling.write_weights * bool(weights)
    trial.imports, trial.helpers = spelling.imports, tuple(map(inspect.getsource, used))
    return errors[trial.pick]


def _observe(trial: Trial, side: Side, feed: Feed, isolation: Isolation, part: Any) -> Array:
    """Run the model to note the region's arguments, and give the region's result."""
    region, starts = trial.region, dict[str, Array]()
    substitute = None if isolation.plan.ours_is_a else isolation.substituting(region.inside)

    def visit(key: str, array: Array) -> Array | None:
        theirs = substitute(key, array) if substitute else None
        if key in region.starts:
            starts[key] = np.array(array if theirs is None else theirs)
        return theirs

    def store(thing: Any) -> Any:
        return trial.store(side.tensors.read(thing)) if side.tensors.holds(thing) else None

    wanted = int(region.scope.partition("#")[2] or 1)
    with _noting_call(part, wanted, lambda arguments: _literal(arguments, store)) as noted:
        within: Array = rerun(side, feed, visit, collect=[region.end])[region.end]
    if region.starts:
        trial.arguments = ([trial.store(starts[key]) for key in region.starts],), {}
    elif noted or not region.is_whole:
        (trial.arguments,) = noted
    else:
        fed = feed.map(lambda _, array: trial.store(array))
        trial.arguments = _literal(
            (fed.args, fed.kwargs), lambda x: x if isinstance(x, Stored) else None
        )
    return savable(within)


@contextmanager
def _noting_call(
    module: Any, wanted: int, note: Callable[[Arguments], Arguments]
) -> Iterator[list[Arguments]]:
    """Gives a list that will hold `note` of the arguments of the module's `wanted`th call."""
    noted: list[Arguments] = []
    if not adapter_of(module):  # a plain function, whose class cannot be patched
        yield noted
        return
    call, count = type(module).__call__, 0

    def counted(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        nonlocal count
        if self is module and (count := count + 1) == wanted:
            noted.append(note((args, kwargs)))
        return call(self, *args, **kwargs)

    with mock.patch.object(type(module), "__call__", counted):
        yield noted


def _literal(thing: Any, otherwise: Callable[[Any], Any]) -> Any:
    """As plain containers and constants, whose `repr` is Python."""
    if type(thing) in (bool, int, str) or (type(thing) is float and math.isfinite(thing)):
        return thing
    if type(thing) is dict:
        return {str(key): _literal(value, otherwise) for key, value in thing.items()}
    if isinstance(thing, tuple | list):
        items = [_literal(item, otherwise) for item in thing]
        return tuple(items) if isinstance(thing, tuple) else items
    return otherwise(thing)


def _with_tensors(trial: Trial, tensor: Callable[[Array, str], Any]) -> Any:
    def load(thing: Stored | None) -> Any:
        return thing and tensor(trial.data[thing.name].copy(), thing.dtype)

    return _literal(trial.arguments, load)


def _picks(result: Any, pick: str = "") -> Iterator[tuple[str, Any]]:
    """Each leaf of a result, with the indexing that reaches it."""
    if isinstance(result, Mapping | tuple | list):
        for key, item in result.items() if isinstance(result, Mapping) else enumerate(result):
            yield from _picks(item, f"{pick}[{key!r}]")
    elif hasattr(result, "__dataclass_fields__"):
        for name in result.__dataclass_fields__:
            yield from _picks(getattr(result, name), f"{pick}.{name}")
    else:
        yield pick, result
