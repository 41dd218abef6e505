"""Tell whether a model's own code compiles any of it, which recording has to switch off."""

import inspect
import sys
from collections.abc import Callable, Container, Iterable
from types import CodeType
from typing import Any

from paritylab.registry import referenced

_MOST = 20_000  # functions, classes and modules
_NOT_THE_MODELS = ("numpy", "paritylab")


def uses_compiler(
    roots: Iterable[Any], is_compiled: Callable[[Any], bool], name: str, framework: Container[str]
) -> bool:
    """Whether these functions and modules, or the code that they refer to, are or call `name`.

    The `framework`'s own packages compile many small functions, which do not count.
    """
    pending, seen = list(roots), set[int]()
    for thing in pending:
        if id(thing) in seen or inspect.ismodule(thing):
            continue
        seen.add(id(thing))
        if is_compiled(thing) or len(seen) > _MOST:  # in doubt, the compiled run is checked
            return True
        if inspect.isclass(thing):
            own = (cls for cls in thing.__mro__ if not _is_of(cls, framework))
            pending += [member for cls in own for member in vars(cls).values() if callable(member)]
        elif inspect.isfunction(thing):
            own_code = not _is_of(thing, framework) and not hasattr(thing, "__wrapped__")
            if own_code and _mentions(thing.__code__, name):
                return True
            inner = referenced(thing).values() if own_code else [inspect.unwrap(thing)]
            pending += filter(callable, inner)
        elif callable(thing):
            pending += [type(thing), *filter(callable, referenced(thing).values())]
    return False


def _is_of(thing: Any, framework: Container[str]) -> bool:
    package = str(thing.__module__).partition(".")[0]
    return package in framework or package in sys.stdlib_module_names or package in _NOT_THE_MODELS


def _mentions(code: CodeType, name: str) -> bool:
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return name in code.co_names or any(_mentions(each, name) for each in inner)
