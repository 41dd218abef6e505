"""Inside a worker: note each file of the user's that a side reads, and forget their modules."""

import gc
import importlib
import json
import linecache
import os
import sys
from collections.abc import Iterator
from functools import cache
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType
from typing import Any

from paritylab.core.errors import ParityError
from paritylab.core.sources import is_users
from paritylab.registry import adapters
from paritylab.sides.loaded import LoadedSide
from paritylab.sides.parts import parts

Stamp = list[int] | None
_SYSTEM = ("/dev/", "/proc/", "/sys/")
_FRAMEWORKS = {name for adapter in adapters().values() for name in adapter.modules}


def stamp(path: Path) -> Stamp:
    """What changes whenever the file does, even if it is replaced by one of the same age."""
    try:
        status = path.stat()
    except OSError:
        return None
    return [status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino]


def read_journal(journal: Path) -> dict[Path, Stamp]:
    lines = journal.read_text().split("\n")[:-1] if journal.exists() else []
    return {Path(name): found for name, found in map(json.loads, lines)}


class _Tracker:
    """Stamps a file before it is read, in a journal that survives the worker's crash."""

    def __init__(self) -> None:
        self.journal: Path | None = None
        self.seen: set[Path] = set()
        self.environment: dict[str, str] | None = None  # as the last load left it
        self._compiled = SourceFileLoader.get_code
        # Cached bytecode misses an edit that keeps a file's size within one second.
        SourceFileLoader.get_code = lambda loader, fullname: self._code(loader, fullname)  # type: ignore[method-assign,assignment]
        sys.addaudithook(self._audit)

    @property
    def environment_changed(self) -> bool:
        return self.environment not in (None, dict(os.environ))

    def _code(self, loader: Any, name: str) -> Any:
        if not _is_reloadable(loader.name, loader.path):
            return self._compiled(loader, name)
        return loader.source_to_code(loader.get_data(loader.path), loader.path)

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(args[0], str | os.PathLike):
            if not args[2] & (os.O_WRONLY | os.O_RDWR) and not os.path.isdir(args[0]):  # noqa: PTH112
                self.note(Path(args[0]))
        elif event == "exec" and is_users(file := getattr(args[0], "co_filename", "<")):
            # Libraries such as safetensors and HDF5 open files where Python does not see it.
            for text in _file_names(args[0]):
                for path in (Path(text), Path(file).parent / text):
                    if os.path.isfile(path):  # noqa: PTH113 (unlike Path's, it takes any text)
                        self.note(path)

    def note(self, path: Path) -> None:
        path = path.absolute()
        if not self.journal or path in self.seen or path.suffix == ".pyc":
            return
        self.seen.add(path)
        store = self.journal.parent.parent
        if is_users(str(path)) and not (str(path).startswith(_SYSTEM) or store in path.parents):
            with self.journal.open("a") as journal:
                journal.write(json.dumps([str(path), stamp(path)]) + "\n")


def _file_names(code: CodeType) -> Iterator[str]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _file_names(constant)
        elif isinstance(constant, str) and "." in constant and "\n" not in constant:
            yield constant


def _is_reloadable(name: str, file: object) -> bool:
    is_source = isinstance(file, str) and file.endswith(".py") and is_users(file)
    return is_source and name.partition(".")[0] not in _FRAMEWORKS


_tracker = cache(_Tracker)


def start_afresh(journal: Path, loaded: LoadedSide) -> None:
    """Drop the user's modules and what they did to their framework, and keep a new journal."""
    tracker = _tracker()
    tracker.environment = dict(os.environ) if tracker.journal else None
    tracker.journal, tracker.seen = journal, set()
    for name, module in list(sys.modules.items()):
        if _is_reloadable(name, getattr(module, "__dict__", {}).get("__file__")):
            del sys.modules[name]
    for adapter in adapters().values():
        if not sys.modules.keys().isdisjoint(adapter.modules) and adapter.has("reloading"):
            parts(adapter)["reloading"].reset()
    importlib.invalidate_caches()
    linecache.clearcache()
    if gc.isenabled():
        gc.collect()


def load(loaded: LoadedSide) -> bool:
    """Whether it takes a new process: the side set anew what an import reads, such as a backend."""
    tracker = _tracker()
    try:
        _ = loaded.side
    except ParityError as error:
        if isinstance(missing := error.__cause__, ModuleNotFoundError) and missing.name:
            for folder in filter(is_users, sys.path):  # the cure may be a file yet to be written
                tracker.note(Path(folder, *missing.name.split(".")).with_suffix(".py"))
        if not tracker.environment_changed:
            raise
    return tracker.environment_changed
