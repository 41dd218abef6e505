"""Read a model's signature, and turn a feed into its arguments."""

import copy
import inspect
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from paritylab.core.arrays import Array, Shape, map_leaves
from paritylab.core.layouts import layout_name
from paritylab.core.reachable import reachable
from paritylab.registry import adapter_of
from paritylab.sides.base import Feed, InputSpec, Profile
from paritylab.tape import Tape


class Parameters(NamedTuple):
    required: list[str]
    names: list[str]
    takes_any: bool  # it has *args or **kwargs


def parameters_of(function: Callable[..., Any]) -> Parameters:
    try:
        found = list(inspect.signature(function).parameters.values())
    except ValueError:  # compiled code, such as TorchScript
        return Parameters([], [], True)
    named = [p for p in found if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    required = [p.name for p in named if p.default is p.empty]
    return Parameters(required, [p.name for p in named], len(named) < len(found))


def profile_of(framework: str, function: Callable[..., Any], first: InputSpec) -> Profile:
    required, names, _ = parameters_of(function)
    specs = (replace(first, name=required[0] if required else ""), *map(InputSpec, required[1:]))
    optional = tuple(name for name in names if name not in required)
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
    if tape.prepared and adapter_of(getattr(function, "__self__", function)) is None:
        # a module names its own tensors
        for reference in reachable(function, lambda thing: adapter_of(thing) is None):
            tape.prepared.name(reference.thing, reference.name)
    _, names, takes_any = parameters_of(function)
    by_position = {str(index): name for index, name in enumerate(names)}
    fed = feed.map(lambda at, array: tape.input(by_position.get(at, at), to_tensor(array)))
    # A cache that is passed in grows with every run.
    args, kwargs = map_leaves(
        lambda _, leaf: leaf if tape.tensors.holds(leaf) else copy.deepcopy(leaf),
        (fed.args, fed.kwargs),
    )
    takes_a_dict = kwargs and not (args or takes_any) and len(names) == 1 and names[0] not in kwargs
    return ((kwargs,), {}) if takes_a_dict else (args, kwargs)
