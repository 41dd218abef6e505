"""A host that runs its side in a worker process, and reports the worker's end by the side's name."""

import pickle
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from operator import methodcaller
from pathlib import Path
from typing import Any

from paritylab.core.errors import ParityError, RunError
from paritylab.core.sources import is_users
from paritylab.sides.hosts import Host, T
from paritylab.sides.loaded import LoadedSide
from paritylab.sides.processes import end_group
from paritylab.sides.specs import Spec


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
        if self.alive:
            end_group(self._process)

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

    def start(self, task: Callable[[LoadedSide], T], asker: Host | None = None) -> Future[T]:
        """A failure is reported under the name of the `asker`, if that is another host."""
        return self._thread.submit(self._ask, task, asker or self)

    def _send(self, message: object) -> None:
        assert self._process.stdin
        self._process.stdin.write(pickle.dumps(message))
        self._process.stdin.flush()

    def _expire(self) -> None:
        self._timed_out = True
        self.kill()

    def _ask(self, request: object, asker: Host) -> Any:
        assert self._process.stdout
        longest = threading.TIMEOUT_MAX
        timer = threading.Timer(min(self._timeout or longest, longest), self._expire)
        timer.start()
        try:
            self._send(request)
            answer, error = pickle.load(self._process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            raise asker._named(RunError(self._last_words())) from None
        finally:
            timer.cancel()
        if error:
            raise asker._named(error) if isinstance(error, ParityError) else error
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


class GuestHost(Host):
    """Runs its side in another host's worker, so that their framework is imported once."""

    def __init__(self, role: str, spec: Spec, worker: WorkerHost) -> None:
        super().__init__(role, spec, worker.folder)
        self._worker = worker

    def start(self, task: Callable[[LoadedSide], T]) -> Future[T]:
        return self._worker.start(methodcaller("for_guest", self.spec, task), self)

    def close(self) -> None:
        self._worker.kill()


def _concerns_user(line: str) -> bool:
    """Of a crash's stack, only the user's own frames."""
    frame = re.match(r'\s+File "(.*)", line', line)
    return is_users(frame[1]) if frame else bool(line) and not line.startswith("Extension modules")
