"""Find the installed adapters and built-in models, without importing any framework.

An adapter is a package named by a `paritylab.adapters` entry point. Its `__init__` defines
`ADAPTER`, and its other modules load only when they are needed.
"""

import inspect
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from importlib import import_module
from importlib.metadata import entry_points
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from paritylab.core.errors import ParityError, first_line, suggest
from paritylab.core.reachable import variables
from paritylab.core.sources import is_users
from paritylab.tape import mark


@dataclass(frozen=True)
class Adapter:
    name: str
    package: str
    modules: tuple[str, ...]  # top-level modules that define this framework's model classes
    requires: tuple[str, ...]  # top-level modules that must be installed
    suffixes: tuple[str, ...] = ()  # of the model files that its `side.load` opens
    prefixes: Mapping[str, str] = field(default_factory=dict)  # "timm:NAME", and what it needs
    layer_class: str = ""  # "module:Class", watched to learn the line that made each layer
    runs_functions: bool = False  # it takes any function that no other adapter claims

    def has(self, part: str) -> bool:
        return find_spec(f"{self.package}.{part}") is not None

    def part(self, part: str) -> ModuleType:
        """One of the adapter's modules. `sides.parts.parts` gives the same with its type."""
        if not self.has(part):
            raise ParityError(f"The {self.name} adapter has no support for '{part}'.")
        try:
            return import_module(f"{self.package}.{part}")
        except ImportError as error:
            raise ParityError(
                f"Cannot import {self.name}: {first_line(error)}. {_install(self.name)}"
            ) from None

    @property
    def installed(self) -> bool:
        return all(map(find_spec, self.requires))

    def check_installed(self) -> None:
        require(*self.requires, extra=self.name)


def require(*modules: str, extra: str) -> None:
    for module in modules:
        if find_spec(module) is None:
            raise ParityError(f"{module} is not installed. {_install(extra)}")


def _install(extra: str) -> str:
    return f"In paritylab's folder, run: pip install '.[{extra}]'"


@cache
def _plugins(group: str) -> tuple[ModuleType, ...]:
    return tuple(entry.load() for entry in entry_points(group=group))


def adapters() -> dict[str, Adapter]:
    return {plugin.ADAPTER.name: plugin.ADAPTER for plugin in _plugins("paritylab.adapters")}


def runnable() -> dict[str, Adapter]:
    """The adapters that run models. Others only word the fixes for a framework's traces."""
    return {name: adapter for name, adapter in adapters().items() if adapter.has("side")}


def model_family(model: str) -> Any:
    """The package that builds this built-in model."""
    families = {name: plugin for plugin in _plugins("paritylab.models") for name in plugin.MODELS}
    if model not in families:
        raise ParityError(f"Unknown model '{model}'. {suggest(model, families)}")
    return families[model]


def adapter_of(thing: object) -> Adapter | None:
    """The adapter for a model or a tensor: the one whose classes it inherits from first."""
    owners = {module: adapter for adapter in adapters().values() for module in adapter.modules}
    roots = (cls.__module__.partition(".")[0] for cls in type(thing).__mro__)
    return next((owners[root] for root in roots if root in owners), None)


def referenced(function: Any, depth: int = 4) -> dict[str, Any]:
    """What a function, a method or a partial refers to, which reveals its framework.

    A decorator is seen through, and so are the user's functions that it calls.
    """
    if inspect.ismethod(function):
        return {"self": function.__self__, **getattr(function.__self__, "__dict__", {})}
    wrapped = getattr(function, "__dict__", {}).get("__wrapped__")
    if isinstance(function, partial):
        bound = {str(index): thing for index, thing in enumerate(function.args)}
        found = {"func": function.func, **bound, **function.keywords}
        return {**referenced(function.func, depth), **found}
    if not inspect.isfunction(function):
        found = dict(getattr(function, "__dict__", {}))
    elif wrapped is None or is_users(function.__code__.co_filename):
        found = {each.name: each.thing for each in variables(function)}
    else:  # a library's decorator, such as jax.vmap, tells only whose it is
        root = function.__globals__.get("__name__", "").partition(".")[0]
        found = {root: sys.modules.get(root), "wrapped": wrapped}
    called = [each for each in found.values() if _is_users_function(each)]
    for inner in called if depth else ():
        found = {**referenced(inner, depth - 1), **found}
    return found if wrapped is None else {**referenced(inspect.unwrap(function), depth), **found}


def _is_users_function(thing: Any) -> bool:
    plain = inspect.unwrap(thing) if inspect.isfunction(thing) else thing
    return inspect.isfunction(plain) and is_users(plain.__code__.co_filename)


def adapter_for(model: object) -> Adapter:
    """The adapter that runs a model, a (model, parameters) pair or a function."""
    if adapter := adapter_of(model[0] if isinstance(model, tuple) and model else model):
        return adapter
    if not callable(model):
        raise ParityError(
            f"An object of type {type(model).__name__} is not a model. Pass a function, or a model "
            f"of one of these frameworks: {', '.join(runnable())}."
        )
    plain = next(each for each in adapters().values() if each.runs_functions)
    # What it refers to itself decides, before what the functions that it calls do.
    direct = _adapter_used(referenced(model, depth=0), plain)
    return direct or _adapter_used(referenced(model), plain) or plain


def _adapter_used(references: Mapping[str, Any], plain: Adapter) -> Adapter | None:
    used = sorted(references.values(), key=lambda thing: hasattr(thing, "shape"))
    imported = {m.__name__.partition(".")[0] for m in used if isinstance(m, ModuleType)}
    by_import = (each for each in adapters().values() if imported & set(each.modules))
    if "numpy" in imported and ("paritylab" in imported or any(each is mark for each in used)):
        return plain  # it only takes its weights from a framework's model
    framework = next(filter(None, [*map(adapter_of, used), *by_import]), None)
    return framework or (plain if "numpy" in imported else None)
