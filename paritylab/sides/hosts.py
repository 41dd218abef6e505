"""Where a side runs: in this process, or in a worker beside the other side's."""

import os
import pickle
import re
import signal
import subprocess
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from operator import methodcaller
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

from paritylab.errors import ParityError, RunError
from paritylab.graph import Trace
from paritylab.sides.base import Feed, Profile, Side
from paritylab.sides.specs import Spec
from paritylab.sides.tenant import Tenant
from paritylab.sources import is_users

P = ParamSpec("P")
T = TypeVar("T")


class Host(ABC):
    def __init__(self, role: str, spec: Spec, folder: Path) -> None:
        self.role, self.spec, self.folder = role, spec, folder

    @abstractmethod
    def start(self, task: Callable[[Tenant], T]) -> Future[T]: ...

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
        self._tenant = Tenant(spec, folder)

    @property
    def side(self) -> Side:
        return self._tenant.side

    def close(self) -> None:
        self._tenant.unload()

    def start(self, task: Callable[[Tenant], T]) -> Future[T]:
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
        self._verbose, self._timeout = verbose, timeout
        self._log = folder / f"{role}.log"
        self._spawn()

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def reload(self, folder: Path) -> None:
        if not self.alive:
            self.close()
            self._spawn()
        self._log.write_bytes(b"")
        super().reload(folder)

    def kill(self) -> None:
        if self.alive and sys.platform != "win32":  # with whatever the model has started
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()

    def close(self) -> None:
        self.kill()
        self._thread.shutdown(cancel_futures=True)
        with suppress(BrokenPipeError), self._process:  # closes its pipes
            self._process.wait()

    def _spawn(self) -> None:
        self._timed_out = False
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "paritylab.sides.worker", str(self.folder)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=None if self._verbose else log,
                start_new_session=True,
            )
        self._thread = ThreadPoolExecutor(1)
        self._thread.submit(self._send, self.spec)

    def start(self, task: Callable[[Tenant], T]) -> Future[T]:
        return self._thread.submit(self._ask, task)

    def _send(self, message: object) -> None:
        assert self._process.stdin
        self._process.stdin.write(pickle.dumps(message))
        self._process.stdin.flush()

    def _expire(self) -> None:
        self._timed_out = True
        self.kill()

    def _ask(self, request: object) -> Any:
        assert self._process.stdout
        longest = threading.TIMEOUT_MAX
        timer = threading.Timer(min(self._timeout or longest, longest), self._expire)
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
        if status == -9:
            return "was killed, most likely for running out of memory. Try a smaller input."
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        lines = self._log.read_text(errors="replace").splitlines()
        tail = "\n".join([line for line in lines if _concerns_user(line)][-20:])
        return f"crashed ({how}). " + (
            f"Its last output:\n{tail}" if tail else "Run the model on its own to see why."
        )


def _concerns_user(line: str) -> bool:
    """Of a crash's stack, only the user's own frames."""
    frame = re.match(r'\s+File "(.*)", line', line)
    return is_users(frame[1]) if frame else bool(line) and not line.startswith("Extension modules")
