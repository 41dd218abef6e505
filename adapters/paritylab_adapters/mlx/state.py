"""Find the arrays that a model holds, and put them back as they were after a run."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import mlx.core as mx
from mlx import nn

from paritylab.core.sources import is_users
from paritylab_adapters.restoring import restoring


def tables_in(roots: Iterable[Any]) -> list[dict[Any, Any]]:
    """The entries and attributes of these objects, and of the objects within them."""
    tables: list[dict[Any, Any]] = [dict(enumerate(roots))]
    seen: set[int] = set()
    for table in tables:
        for thing in dict.values(table):
            if id(thing) in seen:
                continue
            seen.add(id(thing))
            if isinstance(thing, dict):
                tables.append(thing)
            elif isinstance(thing, list | tuple):
                tables.append(dict(enumerate(thing)))
            if hasattr(thing, "__dict__") and _may_hold_state(type(thing)):
                tables.append(vars(thing))
    return tables


def _may_hold_state(cls: type) -> bool:
    """A module or a cache may. Another library's object, such as a logger, leads everywhere."""
    if issubclass(cls, nn.Module) or cls.__module__.startswith("mlx"):
        return True
    if issubclass(cls, type) or cls.__module__.partition(".")[0] in sys.stdlib_module_names:
        return False
    return is_users(getattr(sys.modules.get(cls.__module__), "__file__", None) or "")


def arrays_in(tables: Iterable[dict[Any, Any]]) -> list[Any]:
    return [x for table in tables for x in dict.values(table) if isinstance(x, mx.array)]


@contextmanager
def keeping(tables: list[dict[Any, Any]]) -> Iterator[None]:
    """`x += y` and `x[i] = y` give an array new contents, but leave its copies with the old."""
    saved = [(array, mx.array(array)) for array in arrays_in(tables)]
    try:
        with restoring(tables):
            yield
    finally:
        for array, before in saved:
            array[...] = before
