"""Where a side runs: in this process, or in a worker beside the other side's."""

import pickle
import subprocess
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from operator import methodcaller
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from paritylab.errors import ParityError, RunError
from paritylab.graph import Trace
from paritylab.sides.base import Feed, Profile, Side
from paritylab.sides.specs import Spec
from paritylab.sides.tenant import Tenant

P = ParamSpec("P")
T = TypeVar("T")


class Host(ABC):
    def __init__(self, role: str, spec: Spec, folder: Path) -> None:
        self.role, self.spec, self.folder = role, spec, folder

    @abstractmethod
    def _start(self, task: Callable[[Tenant], T]) -> Future[T]: ...

    @abstractmethod
    def close(self) -> None:
        """Stop at once, whatever is running."""

    def submit(
        self, job: Callable[Concatenate[Side, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> Future[T]:
        """Start `job(side, ...)`. For a worker, the job and its arguments must pickle."""
        return self._start(methodcaller("run", job, *args, **kwargs))

    def swap(
        self, change: Callable[Concatenate[Side, P], Side], *args: P.args, **kwargs: P.kwargs
    ) -> None:
        """Give later jobs `change(side, ...)`, such as a wrapper, in place of the side."""
        vars(self).pop("profile", None)
        self._start(methodcaller("swap", change, *args, **kwargs)).result()

    def defer(
        self, job: Callable[Concatenate[Side, P], object], *args: P.args, **kwargs: P.kwargs
    ) -> None:
        """Have `job(side, ...)` undo a change to a model that outlives this host."""
        self._start(methodcaller("defer", job, *args, **kwargs)).result()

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
        self._tenant = Tenant(spec, folder)

    @property
    def side(self) -> Side:
        return self._tenant.side

    def close(self) -> None:
        self._tenant.unload()

    def _start(self, task: Callable[[Tenant], T]) -> Future[T]:
        future: Future[T] = Future()
        try:
            future.set_result(task(self._tenant))
        except ParityError as error:
            future.set_exception(self._named(error))
        return future


class WorkerHost(Host):
    def __init__(
        self, role: str, spec: Spec, folder: Path, verbose: bool, timeout: float | None
    ) -> None:
        super().__init__(role, spec, folder)
        self._timeout, self._timed_out = timeout, False
        self._log = folder / f"{role}.log"
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "paritylab.sides.worker", str(folder)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=None if verbose else log,
            )
        self._thread = ThreadPoolExecutor(1)
        self._thread.submit(self._send, spec)

    def _start(self, task: Callable[[Tenant], T]) -> Future[T]:
        return self._thread.submit(self._ask, task)

    def close(self) -> None:
        self._process.kill()
        self._thread.shutdown(cancel_futures=True)
        self._process.communicate()

    def _send(self, message: object) -> None:
        assert self._process.stdin
        self._process.stdin.write(pickle.dumps(message))
        self._process.stdin.flush()

    def _expire(self) -> None:
        self._timed_out = True
        self._process.kill()

    def _ask(self, request: object) -> Any:
        assert self._process.stdout
        timer = threading.Timer(self._timeout or threading.TIMEOUT_MAX, self._expire)
        timer.start()
        try:
            self._send(request)
            answer, error = pickle.load(self._process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            raise self._named(RunError(self._last_words())) from None
        finally:
            timer.cancel()
        if error:
            raise self._named(error) if isinstance(error, ParityError) else error
        return answer

    def _last_words(self) -> str:
        status = self._process.wait()
        if self._timed_out:
            return f"did not finish within {self._timeout:g} s. Raise --timeout if it needs longer."
        tail = "\n".join(self._log.read_text(errors="replace").splitlines()[-20:])
        if status == -9:
            return (
                f"was killed, most likely for running out of memory. Try a smaller input.\n{tail}"
            )
        return f"crashed with exit status {status}. Its last output:\n{tail}"
