"""Find the line of the user's code that made or called a layer."""

import inspect
import linecache
import os
import re
import sys
import sysconfig
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache, wraps
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple


class Source(NamedTuple):
    file: str
    line: int


_ENGINE = str(Path(__file__).parents[1])
INSTALLED = frozenset({"site-packages", "dist-packages"})
# What models are written with. A line inside one of these says nothing about a model.
_FRAMEWORKS = frozenset(
    {"torch", "keras", "tf_keras", "tensorflow", "jax", "jaxlib", "flax", "optax", "mlx", "numpy"}
    | {"scipy", "onnx", "onnxruntime", "einops", "opt_einsum", "optree", "ml_dtypes", "absl"}
)
_ASSIGNMENT = r"""\s*self\.(?:(\w+)\s*=|register_buffer\(["'](\w+))"""
_CALLERS = 2
_built_at: dict[int, tuple[weakref.ref[Any], Source]] = {}


def is_own(file: str) -> bool:
    """Whether the file is paritylab's."""
    return file.startswith(_ENGINE + os.sep) or "paritylab_adapters" in Path(file).parts


def _is_framework(folder: Path) -> bool:
    """A folder of the user's may have a framework's name too."""
    if folder.name not in _FRAMEWORKS:
        return False
    imported = getattr(sys.modules.get(folder.name), "__file__", None)
    is_installed = folder.parent.name in INSTALLED or any(
        folder.parent.glob(f"{folder.name}-*.dist-info")
    )
    return is_installed or imported == str(folder / "__init__.py")


@cache
def is_model_code(file: str) -> bool:
    """The user's code, or an installed library of models: not a framework, Python or paritylab."""
    path = Path(file)
    is_python = file.startswith(sysconfig.get_path("stdlib")) and INSTALLED.isdisjoint(path.parts)
    if is_python or file.startswith("<") or is_own(file):
        return False
    return not any(map(_is_framework, (path, *path.parents)))


@cache
def is_users(file: str) -> bool:
    return INSTALLED.isdisjoint(Path(file).parts) and is_model_code(file)


def _outwards(frame: FrameType | None, wanted: Callable[[str], bool]) -> FrameType | None:
    """The first frame from this one on whose file is `wanted`, within the side that is running."""
    while frame and not wanted(frame.f_code.co_filename):
        frame = None if frame.f_globals.get("__package__") == "paritylab.sides" else frame.f_back
    return frame


def _line_of(frame: FrameType | None) -> Source | None:
    return Source(frame.f_code.co_filename, frame.f_lineno) if frame else None


def calling_line() -> Source | None:
    """The innermost line of the user's model that is running now."""
    return _line_of(_outwards(sys._getframe(1), is_users))


def running_lines() -> tuple[Source | None, Source | None, tuple[Source, ...]]:
    """`calling_line`, the innermost line of model code, and the lines that called that directly."""
    innermost = frame = _outwards(sys._getframe(1), is_model_code)
    lines: dict[Source, None] = {}  # a comprehension has a frame of its own on the same line
    while frame and len(lines) <= _CALLERS and is_model_code(frame.f_code.co_filename):
        lines[Source(frame.f_code.co_filename, frame.f_lineno)] = None
        frame = frame.f_back
    return _line_of(_outwards(innermost, is_users)), _line_of(innermost), tuple(lines)[1:]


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
    assigned = _assignments(owners_class).get(attribute) if attribute else None
    if assigned and is_users(assigned.file):
        watched = defining_line(layer)
        return watched if watched and watched.file == assigned.file else assigned
    reference, source = _built_at.get(id(layer), (lambda: None, None))
    return source if reference() is layer else None


def assigning_line(owner: object, attribute: str) -> Source | None:
    """Where the model code of the owner's class sets an attribute or registers a buffer."""
    found = (_assignments(cls).get(attribute) for cls in type(owner).__mro__)
    return next(filter(None, found), None)


@lru_cache(maxsize=4096)
def _assignments(cls: Any) -> dict[str, Source]:
    code = getattr(inspect.unwrap(cls.__init__), "__code__", None)
    if code is None or not is_model_code(code.co_filename):
        return {}
    found = {}
    for line in sorted({line for *_, line in code.co_lines() if line}, reverse=True):
        if match := re.match(_ASSIGNMENT, linecache.getline(code.co_filename, line)):
            found[match[1] or match[2]] = Source(code.co_filename, line)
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
