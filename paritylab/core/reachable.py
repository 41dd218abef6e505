"""Find what a function or an object refers to: its models, its weights and its frameworks."""

import inspect
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from types import CodeType, ModuleType
from typing import Any, NamedTuple

from paritylab.core.sources import is_users

_MOST = 50_000  # references, since a function may refer to a whole data set
_LONGEST = 5_000  # entries of one container


class Reference(NamedTuple):
    name: str  # such as "weights.wte"
    thing: Any
    holder: Any  # a dict, a list, a tuple or a closure's cell; None if there is no such thing
    key: Any


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def variables(function: Any) -> Iterator[Reference]:
    """The globals, defaults and enclosing variables that a plain function reads."""
    code, scope = function.__code__, function.__globals__
    for name in dict.fromkeys(_names_in(code)):
        if name in scope:
            yield Reference(name, scope[name], scope, name)
    for name, cell in zip(code.co_freevars, function.__closure__ or ()):
        with suppress(ValueError):  # it has no value yet
            yield Reference(name, cell.cell_contents, cell, None)
    defaults = zip(code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1])
    for name, default in (*defaults, *(function.__kwdefaults__ or {}).items()):
        yield Reference(name, default, None, None)


def _is_models(file: str) -> bool:
    """Code typed at a prompt, or made by `exec`, has no file."""
    return file in ("<stdin>", "<string>") or (bool(file) and is_users(file))


def _is_models_class(cls: type) -> bool:
    module = sys.modules.get(cls.__module__)
    return (
        module is None
        or cls.__module__ == "__main__"
        or _is_models(vars(module).get("__file__") or "")
    )


def _entries(name: str, holder: Any) -> Iterator[Reference]:
    items = dict.items(holder) if isinstance(holder, dict) else enumerate(holder)
    for key, thing in list(islice(items, _LONGEST)):
        yield Reference(f"{name}.{key}" if name else str(key), thing, holder, key)


def _inside(name: str, thing: Any) -> Iterator[Reference]:
    """A library's own functions and objects are followed only to what they wrap."""
    if isinstance(thing, dict | list | tuple):
        yield from _entries(name, thing)
    elif inspect.ismethod(thing):
        yield from (Reference("", part, None, None) for part in (thing.__self__, thing.__func__))
    elif isinstance(thing, partial):
        yield Reference("", thing.func, None, None)
        yield from (*_entries("", thing.args), *_entries("", thing.keywords))
    elif inspect.isfunction(thing) and _is_models(thing.__code__.co_filename):
        yield from variables(thing)
    elif isinstance(thing, ModuleType):
        if _is_models(vars(thing).get("__file__") or ""):
            yield from _entries(name, vars(thing))
    elif isinstance(thing, type):
        for base in filter(_is_models_class, thing.__mro__):
            members = (getattr(each, "__func__", each) for each in vars(base).values())
            yield from (Reference("", m, None, None) for m in members if inspect.isfunction(m))
    elif _is_models_class(type(thing)) or type(thing).__name__ == "SimpleNamespace":
        yield from _entries(name, getattr(thing, "__dict__", {}))
        yield Reference("", type(thing), None, None)
    elif callable(thing) and (wrapped := inspect.getattr_static(thing, "__wrapped__", None)):
        yield Reference("", wrapped, None, None)


def reachable(root: Any, enters: Callable[[Any], bool] = lambda _: True) -> Iterator[Reference]:
    """All that the model's own code and containers lead to from `root`, the nearest first."""
    seen, pending, count = {id(root): root}, deque([("", root)]), 0
    while pending and count < _MOST:
        for reference in _inside(*pending.popleft()):
            count += 1
            yield reference
            if id(reference.thing) not in seen and enters(reference.thing):
                seen[id(reference.thing)] = reference.thing
                pending.append((reference.name, reference.thing))
