"""What torch's functions are called, and how those that hide several steps are taken apart."""

import inspect
import types
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

_ALIASES = {
    "truediv": "div",
    "rtruediv": "rdiv",
    "multiply": "mul",
    "divide": "div",
    "subtract": "sub",
}
_AUGMENTED = ("__iadd__", "__isub__", "__imul__", "__itruediv__", "__idiv__", "__ipow__")


@cache
def name_of(function: Any) -> str:
    name = getattr(function, "__name__", "function")
    if name == "__get__":
        name = function.__self__.__name__
    if name in _AUGMENTED:
        name = name[3:]
    name = name.strip("_").partition(".")[0]
    return _ALIASES.get(name, name)


@cache
def writes_first(function: Any) -> bool:
    name = getattr(function, "__name__", "")
    return name in (*_AUGMENTED, "__setitem__") or (name.endswith("_") and not name.endswith("__"))


def plain_path(path: str) -> str:
    """A module's path without the step that compiling adds."""
    return ".".join(part for part in path.split(".") if part != "_orig_mod")


@cache
def _parameters(function: Any) -> tuple[str, ...]:
    """The names of a function's positional parameters, as far as torch tells them."""
    if inspect.isfunction(function):
        return function.__code__.co_varnames[: function.__code__.co_argcount]
    operator = (
        function if hasattr(function, "op") else getattr(torch.ops.aten, name_of(function), None)
    )
    schema = getattr(getattr(operator, "default", function), "_schema", None)
    return tuple(each.name for each in schema.arguments if not each.kwarg_only) if schema else ()


def by_name(function: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
    """The arguments as keywords, if their names are known."""
    names = _parameters(function)
    return ((), dict(zip(names, args)) | kwargs) if len(args) <= len(names) else (args, kwargs)


@cache
def opened(function: Any) -> Callable[..., Any]:
    """A copy of a Python function of torch's that runs its body, so that its steps are seen."""
    scope = {**function.__globals__, "has_torch_function": lambda _: False}
    return types.FunctionType(function.__code__, scope, function.__name__, function.__defaults__)


def layer_by_layer(
    func: Any,
    x: Any,
    state: Any,
    params: Any,
    has_bias: bool,
    layers: int,
    dropout: float,
    train: bool,
    both_ways: bool,
    batch_first: bool,
) -> tuple[Any, ...]:
    """Run a stacked RNN as single layers, which is how other frameworks write it."""
    count, width, finals = len(params) // layers, 1 + both_ways, []
    for layer in range(layers):
        if layer and train and dropout:
            x = torch.nn.functional.dropout(x, dropout)
        rows = slice(layer * width, (layer + 1) * width)
        start = state[rows] if isinstance(state, torch.Tensor) else [each[rows] for each in state]
        own = params[layer * count : (layer + 1) * count]
        x, *final = func(x, start, own, has_bias, 1, 0.0, train, both_ways, batch_first)
        finals.append(final)
    return x, *(torch.cat(parts) for parts in zip(*finals))
