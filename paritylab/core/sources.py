"""Find the line of the user's code that made or called a layer."""

import inspect
import linecache
import re
import sys
import sysconfig
import weakref
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache, wraps
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple


class Source(NamedTuple):
    file: str
    line: int


_ENGINE = str(Path(__file__).parents[1])
_LIBRARIES = (_ENGINE, "<", sysconfig.get_path("stdlib"))
_built_at: dict[int, tuple[weakref.ref[Any], Source]] = {}


@cache
def is_users(file: str) -> bool:
    installed = {"site-packages", "dist-packages", "paritylab_adapters"} & set(Path(file).parts)
    return not installed and not file.startswith(_LIBRARIES)


def calling_line() -> Source | None:
    """The innermost line of the user's model that is running now."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals.get("__package__") != "paritylab.sides":
        if is_users(frame.f_code.co_filename):
            return Source(frame.f_code.co_filename, frame.f_lineno)
        frame = frame.f_back
    return None


@contextmanager
def watching_construction(base: Any) -> Iterator[None]:
    """Remember where each instance of `base` is made, since that is the line to fix."""
    original = base.__init__

    @wraps(original)
    def initialise(self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, *args, **kwargs)
        if source := calling_line():
            _built_at[id(self)] = (weakref.ref(self), source)

    vars(initialise)["__signature__"] = inspect.signature(original)  # some readers ignore `wraps`
    base.__init__ = initialise
    try:
        yield
    finally:
        base.__init__ = original


def defining_line(layer: object, owner: object = None, attribute: str = "") -> Source | None:
    """Where `layer` was made: as watched, or where its owner's class assigns the attribute."""
    owners_class: Any = type(owner)
    if attribute and (assigned := _assignments(owners_class).get(attribute)):
        watched = defining_line(layer)
        return watched if watched and watched.file == assigned.file else assigned
    reference, source = _built_at.get(id(layer), (lambda: None, None))
    return source if reference() is layer else None


@cache
def _assignments(cls: Any) -> dict[str, Source]:
    code = getattr(inspect.unwrap(cls.__init__), "__code__", None)
    if code is None or not is_users(code.co_filename):
        return {}
    found = {}
    for line in sorted({line for *_, line in code.co_lines() if line}, reverse=True):
        if match := re.match(r"\s*self\.(\w+)\s*=", linecache.getline(code.co_filename, line)):
            found[match[1]] = Source(code.co_filename, line)
    return found


def naming_lines() -> dict[str, Source]:
    """Where the user's loaded code says `name="..."`, for each name that it gives only once."""
    files = {
        getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())
    }
    found: dict[str, list[Source]] = defaultdict(list)
    for file in filter(is_users, (file for file in files if isinstance(file, str))):
        for name, line in _names_given("".join(linecache.getlines(file))):
            found[name].append(Source(file, line))
    return {name: places[0] for name, places in found.items() if len(places) == 1}


@lru_cache(maxsize=1024)
def _names_given(code: str) -> list[tuple[str, int]]:
    lines = enumerate(code.splitlines(), 1)
    return [(name, n) for n, line in lines for name in re.findall(r"\bname=[\"']([^\"']+)", line)]
