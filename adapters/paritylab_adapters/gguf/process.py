"""Talk to the worker that holds llama.cpp, and report its failures with llama.cpp's own words."""

import os
import pickle
import re
import subprocess
import sys
import tempfile
import weakref
from contextlib import suppress
from typing import IO, Any

from paritylab.core.errors import ParityError

_COMPLAINT = re.compile(r"error|fail|assert|invalid|exceed|terminate|what\(\)", re.IGNORECASE)


class Worker:
    def __init__(self) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  (closed with the process)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "paritylab_adapters.gguf.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**os.environ, "GGML_NO_BACKTRACE": "1"},  # or an abort starts a debugger
        )
        self.close = weakref.finalize(self, _end, self._process, self._log)

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, method: str, *arguments: Any) -> Any:
        """Call a method of `worker.Model`."""
        assert self._process.stdin and self._process.stdout
        self._log.seek(0)
        self._log.truncate()
        try:
            pickle.dump((method, arguments), self._process.stdin, pickle.HIGHEST_PROTOCOL)
            self._process.stdin.flush()
            answer, error = pickle.load(self._process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            answer, error = None, ParityError(f"llama.cpp crashed (status {self._process.wait()}).")
        except BaseException:  # an interruption leaves an answer unread
            self.close()
            raise
        if isinstance(error, ParityError):
            self._log.seek(0)
            lines = self._log.read().decode(errors="replace").splitlines()
            raise ParityError("\n".join([str(error), *[*filter(_COMPLAINT.search, lines)][:3]]))
        if error:
            raise error
        return answer


def _end(process: subprocess.Popen[bytes], log: IO[bytes]) -> None:
    process.kill()
    with suppress(BrokenPipeError), log, process:  # closes its pipes, and waits
        pass
