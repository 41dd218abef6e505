"""What a Flax side and an MLX side have in common."""

import copy
import inspect
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from paritylab.arrays import Array, Shape, map_leaves
from paritylab.layouts import layout_name
from paritylab.sides.base import Feed, InputSpec, Profile
from paritylab.tape import Tape


def profile_of(framework: str, function: Callable[..., Any], first: InputSpec) -> Profile:
    parameters = _parameters(function)
    required = [p.name for p in parameters if p.default is p.empty] or [""]
    specs = (replace(first, name=required[0]), *map(InputSpec, required[1:]))
    optional = tuple(p.name for p in parameters if p.default is not p.empty)
    return Profile(framework, specs, sees_every_op=True, optional=optional)


def guess_input(tables: Iterable[Shape], kernels: Iterable[Shape]) -> InputSpec:
    """From the shapes of a model's embedding tables and convolution kernels."""
    if kernel := next(iter(kernels), None):
        return InputSpec(layout=layout_name(len(kernel), channels_last=True))
    if sizes := [table[0] for table in tables]:
        return InputSpec(dtype="int32", vocabulary=max(sizes))
    return InputSpec()


def arguments(
    function: Callable[..., Any], feed: Feed, tape: Tape, to_tensor: Callable[[Array], Any]
) -> tuple[Any, Any]:
    """The feed as the function's arguments, declared to the tape."""
    names = [parameter.name for parameter in _parameters(function)]
    by_position = {str(index): name for index, name in enumerate(names)}
    fed = feed.map(lambda at, array: tape.input(by_position.get(at, at), to_tensor(array)))
    # A cache that is passed in grows with every run.
    args, kwargs = map_leaves(
        lambda _, leaf: leaf if tape.tensors.holds(leaf) else copy.deepcopy(leaf),
        (fed.args, fed.kwargs),
    )
    takes_a_dict = not args and len(names) == 1 and names[0] not in kwargs
    return ((kwargs,), {}) if takes_a_dict else (args, kwargs)


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    found = inspect.signature(function).parameters.values()
    return [p for p in found if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
