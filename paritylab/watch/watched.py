"""A host that knows which files its side came from, and keeps its recordings until they change."""

import pickle
import shutil
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from functools import partial
from hashlib import sha256
from operator import methodcaller
from pathlib import Path
from typing import Any, TypeVar

from paritylab.graph import Trace
from paritylab.sides.base import Feed, Side
from paritylab.sides.hosts import Host
from paritylab.sides.loaded import LoadedSide
from paritylab.watch.tracking import Stamp, load, read_journal, stamp, start_afresh

T = TypeVar("T")


def restamped(known: Iterable[Path], *paths: object) -> dict[Path, Stamp]:
    """Those of `paths` that exist, with a folder's files, and the known ones, which may return."""
    found = [Path(p).absolute() for p in paths if isinstance(p, str | Path) and stamp(Path(p))]
    inside = (each for path in found for each in path.glob("*"))
    return {path: stamp(path) for path in (*known, *found, *inside)}


def changed(known: dict[Path, Stamp]) -> set[Path]:
    return {path for path, old in known.items() if stamp(path) != old}


class Watched(Host):
    def __init__(self, host: Host, weights: str | None) -> None:
        super().__init__(host.role, host.spec, host.folder)
        self._host, self._weights = host, weights
        self._home: Path | None = None  # holds what lasts as long as this version of the side
        self.named: dict[Path, Stamp] = {}  # by the command line
        self._loading: Future[bool] | None = None
        self._kept: dict[bytes, Future[Trace]] = {}
        self._altered = True  # it is not the side as loaded

    @property
    def files(self) -> dict[Path, Stamp]:
        return (read_journal(self._home / "journal") if self._home else {}) | self.named

    @property
    def failed_to_load(self) -> bool:
        return bool(self._loading and self._loading.done() and not _succeeded(self._loading))

    def changes(self) -> set[Path]:
        return changed(self.files)

    def begin_round(self, scratch: Path) -> None:
        """Start loading the side again if it must be. The round's own files go in `scratch`."""
        self.folder = scratch
        if self._altered or self.failed_to_load or self.changes() or not self._host.alive:
            self._load()
        self._kept = {key: kept for key, kept in self._kept.items() if _succeeded(kept)}

    def await_load(self) -> None:
        if self._loading and self._loading.result():
            self._host.close()
            self._load()

    def _load(self) -> None:
        vars(self).pop("profile", None)
        old, self._home = self._home, Path(tempfile.mkdtemp(dir=self._host.folder))
        if old:
            shutil.rmtree(old, ignore_errors=True)
        file = self.spec.label.rpartition(":")[0]
        words = [self.spec.label, file if file.endswith(".py") else None, self._weights]
        arguments = [word for word in getattr(self.spec, "command", ()) if not Path(word).is_dir()]
        self.named = restamped(self.named, *words, *arguments)
        self._kept, self._loading, self._altered = {}, None, True
        self.spec.prepare(self._home)
        self._host.reload(self._home)
        if self.spec.needs_worker:
            self.start(partial(start_afresh, self._home / "journal"))
            self._loading = self.start(load)
        self._altered = False

    def record(self, feed: Feed, whole: bool = True) -> Future[Trace]:
        key = sha256(pickle.dumps((feed, whole))).digest()
        if self._altered:
            return super().record(feed, whole)
        if key not in self._kept:
            self._kept[key] = self.submit(methodcaller("record", feed, self._home, whole))
        return self._kept[key]

    def forget(self) -> None:
        """Load the side again in the next round, whatever has changed."""
        self._altered = True

    def start(self, task: Callable[[LoadedSide], T]) -> Future[T]:
        return self._host.start(task)

    def swap(self, change: Callable[..., Side], /, *args: Any, **kwargs: Any) -> None:  # type: ignore[override]
        self.forget()
        super().swap(change, *args, **kwargs)

    def defer(self, job: Callable[..., object], /, *args: Any, **kwargs: Any) -> None:  # type: ignore[override]
        self.forget()
        super().defer(job, *args, **kwargs)

    def kill(self) -> None:
        self._host.kill()

    def close(self) -> None:
        self._host.close()


def _succeeded(future: Future[Any]) -> bool:
    return future.done() and not future.cancelled() and future.exception() is None
