"""Where a side runs, and the host that runs it in this process."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cached_property
from operator import methodcaller
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

from paritylab.core.errors import ParityError, RunError
from paritylab.graph import Trace
from paritylab.sides.base import Feed, Profile, Side
from paritylab.sides.loaded import LoadedSide
from paritylab.sides.specs import Spec

P = ParamSpec("P")
T = TypeVar("T")


class Host(ABC):
    def __init__(self, role: str, spec: Spec, folder: Path) -> None:
        self.role, self.spec, self.folder = role, spec, folder

    @abstractmethod
    def start(self, task: Callable[[LoadedSide], T]) -> Future[T]: ...

    @abstractmethod
    def close(self) -> None:
        """Stop at once, whatever is running."""

    @property
    def alive(self) -> bool:
        return True

    def kill(self) -> None:  # noqa: B027
        """From any thread: make the running job fail, if it can be stopped."""

    def reload(self, folder: Path) -> None:
        """Have the next job load the side afresh, with its temporary files in `folder`."""
        vars(self).pop("profile", None)
        self.start(methodcaller("reload", folder)).result()

    def submit(
        self, job: Callable[Concatenate[Side, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> Future[T]:
        """Start `job(side, ...)`. For a worker, the job and its arguments must pickle."""
        return self.start(methodcaller("run", job, *args, **kwargs))

    def swap(
        self, change: Callable[Concatenate[Side, P], Side], *args: P.args, **kwargs: P.kwargs
    ) -> None:
        """Give later jobs `change(side, ...)`, such as a wrapper, in place of the side."""
        vars(self).pop("profile", None)
        self.start(methodcaller("swap", change, *args, **kwargs)).result()

    def defer(
        self, job: Callable[Concatenate[Side, P], object], *args: P.args, **kwargs: P.kwargs
    ) -> None:
        """Have `job(side, ...)` undo a change to a model that outlives this host."""
        self.start(methodcaller("defer", job, *args, **kwargs)).result()

    @cached_property
    def profile(self) -> Profile:
        profile: Profile = self.submit(methodcaller("profile")).result()
        return profile

    def record(self, feed: Feed, whole: bool = True) -> Future[Trace]:
        return self.submit(methodcaller("record", feed, self.folder, whole))

    def _named(self, error: ParityError) -> ParityError:
        side = f"Side {self.role} ({self.spec.label})"
        named = type(error)(
            f"{side} {error}" if isinstance(error, RunError) else f"{side}: {error}"
        )
        named.__cause__ = error.__cause__
        return named


class LocalHost(Host):
    def __init__(self, role: str, spec: Spec, folder: Path) -> None:
        super().__init__(role, spec, folder)
        self._loaded = LoadedSide(spec, folder, is_local=True)

    @property
    def side(self) -> Side:
        return self._loaded.side

    def close(self) -> None:
        self._loaded.unload()

    def start(self, task: Callable[[LoadedSide], T]) -> Future[T]:
        future: Future[T] = Future()
        try:
            future.set_result(task(self._loaded))
        except ParityError as error:
            future.set_exception(self._named(error))
        return future


@dataclass(frozen=True)
class Run:
    host: Host
    feed: Feed
    trace: Trace
