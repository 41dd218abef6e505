"""`exec:COMMAND`: a program in any language that writes a trace or a dump."""

import os
import subprocess
import tempfile
from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from paritylab.core.arrays import Tensor
from paritylab.core.containers import Typed, read_safetensors, write_safetensors
from paritylab.core.errors import ParityError
from paritylab.core.files import replacing
from paritylab.graph import Trace
from paritylab.registry import model_family
from paritylab.sides.base import Feed, Profile, Setup
from paritylab.sides.processes import end_group
from paritylab.traces.dumps import dump_trace
from paritylab.traces.reader import read_trace
from paritylab.traces.side import Replayed

_SHOWN_LINES = 30


@dataclass
class ProgramSide(Replayed):
    command: tuple[str, ...]
    setup: Setup
    trace: Trace = field(init=False)

    def profile(self) -> Profile:
        model = self.setup.model
        return Profile("", (model_family(model).INPUT,) if model else (), live=False)

    def record(self, feed: Feed, folder: Path, whole: bool | Container[str] = True) -> Trace:
        work = Path(tempfile.mkdtemp(dir=folder))
        given, written = work / "input.safetensors", work / "trace.safetensors"
        names = ["input", *(f"input#{n}" for n in range(2, len(feed.arrays) + 1))]
        _save(given, dict(zip(names, feed.arrays.values())))
        variables = {"PARITYLAB_INPUT": str(given), "PARITYLAB_TRACE": str(written)}
        errors = self._execute(variables | self._model_variables(folder, work), work / "stderr")
        if not written.exists():
            raise ParityError(
                "The program ended without writing a trace. It must write one to the path in the "
                f"environment variable PARITYLAB_TRACE.{errors}"
            )
        trace = read_trace(written, work)[0]
        if not trace.of_kind("input") and not trace.wired:
            inputs = dump_trace(read_safetensors(given)[0], "", {}, {})
            calls, values = (*inputs.calls, *trace.calls), {**inputs.values, **trace.values}
            trace = replace(trace, calls=calls, values=values)
        self.trace = trace
        return trace

    def _model_variables(self, folder: Path, work: Path) -> dict[str, str]:
        setup = self.setup
        if not setup.model:
            return {"PARITYLAB_WEIGHTS": setup.weights} if setup.weights else {}
        weights = work / "weights.safetensors"
        _save(weights, model_family(setup.model).blueprint(setup, folder).weights())
        return {"PARITYLAB_MODEL": setup.model, "PARITYLAB_WEIGHTS": str(weights)}

    def _execute(self, variables: Mapping[str, str], log: Path) -> str:
        """Run the program to its end, and give the end of its stderr, ready for a message."""
        with log.open("wb") as stderr:
            try:
                process = subprocess.Popen(
                    self.command,
                    env={**os.environ, **variables},
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=stderr,
                    start_new_session=True,  # so that its children can be ended with it
                )
            except OSError as error:
                raise ParityError(
                    f"Cannot start '{self.command[0]}': {error.strerror}. The command runs without "
                    "a shell, so its first word must be a program."
                ) from None
        try:
            status = process.wait(self.setup.timeout)
        except subprocess.TimeoutExpired:
            status = None
        finally:
            end_group(process)
            process.wait()
        lines = log.read_text(errors="replace").splitlines()[-_SHOWN_LINES:]
        errors = "\n".join(["\nIts stderr ends:", *lines]) if lines else ""
        if status is None:
            raise ParityError(
                f"The program did not finish within {self.setup.timeout:g} s. "
                f"Raise --timeout if it needs longer.{errors}"
            )
        if status:
            how = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
            raise ParityError(f"The program {how}.{errors}")
        return errors


def _save(path: Path, tensors: Mapping[str, Tensor]) -> None:
    typed = {name: Typed(each, np.asarray(each).dtype.name) for name, each in tensors.items()}
    with replacing(path) as scratch:
        write_safetensors(scratch, typed)
