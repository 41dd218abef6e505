"""Put a hook in front of a function for the length of a run."""

import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

Hook = Callable[..., Any]
"""Gets the original function and then its arguments."""


@contextmanager
def hooked_attribute(owner: Any, name: str, hook: Hook) -> Iterator[None]:
    """For a module's function, or a class's method or property."""
    original = vars(owner)[name]
    function = original.fget if isinstance(original, property) else original

    def hooked(*args: Any, **kwargs: Any) -> Any:
        return hook(function, *args, **kwargs)

    hooked.__wrapped__ = function  # type: ignore[attr-defined]
    setattr(owner, name, property(hooked) if isinstance(original, property) else hooked)
    try:
        yield
    finally:
        setattr(owner, name, original)


def _detour(*args: Any, _hook: Hook, _original: Any, **kwargs: Any) -> Any:
    return _hook(_original, *args, **kwargs)


@contextmanager
def hooked_body(function: Any, hook: Hook) -> Iterator[None]:
    """For a plain function under all its names, such as an `act=nn.gelu` stored long before."""
    code, keywords = function.__code__, function.__kwdefaults__
    original = types.FunctionType(code, function.__globals__, None, function.__defaults__)
    original.__kwdefaults__ = keywords
    function.__kwdefaults__ = {"_hook": hook, "_original": original}
    function.__code__ = _detour.__code__
    try:
        yield
    finally:
        function.__code__, function.__kwdefaults__ = code, keywords


@contextmanager
def swapped(namespace: Any, name: str, replacement: Any) -> Iterator[None]:
    """Bypasses a layer's own `__setattr__`, which tracks what is assigned."""
    assign = type.__setattr__ if isinstance(namespace, type) else object.__setattr__
    original = vars(namespace)[name]
    assign(namespace, name, replacement)
    try:
        yield
    finally:
        assign(namespace, name, original)
