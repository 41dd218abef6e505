"""The SIDE strings that need no framework: traces, dumps and `exec:COMMAND`."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from paritylab.core.errors import ParityError
from paritylab.core.files import readable
from paritylab.registry import model_family
from paritylab.sides.base import Setup, Side
from paritylab.sides.specs import Spec
from paritylab.traces.program import ProgramSide
from paritylab.traces.reader import read_trace
from paritylab.traces.side import RecordedSide

_SUFFIXES = (".safetensors", ".npz")


@dataclass(frozen=True)
class Recorded(Spec):
    label: str
    needs_worker = False

    def load(self, folder: Path) -> Side:
        return RecordedSide(*read_trace(Path(self.label), folder))


@dataclass(frozen=True)
class Program(Spec):
    label: str
    command: tuple[str, ...]
    setup: Setup
    needs_worker = False

    def prepare(self, folder: Path) -> None:
        if self.setup.model:
            model_family(self.setup.model).prepare(self.setup, folder)

    def load(self, folder: Path) -> Side:
        return ProgramSide(self.command, self.setup)


def parse_recorded(text: str, setup: Setup) -> Spec | None:
    """None if the text names another kind of side."""
    if text.startswith("exec:"):
        return Program(text, _words(text.removeprefix("exec:")), setup)
    path = Path(text)
    if os.path.isdir(text):  # noqa: PTH112 (unlike Path's, it takes any text)
        return Recorded(text)
    if path.suffix.lower() in _SUFFIXES:
        readable(path)
        return Recorded(text)
    if path.suffix.lower() == ".npy":
        raise ParityError(f"{text} is one array, not a dump. Give the folder of .npy files.")
    return None


def _words(command: str) -> tuple[str, ...]:
    try:
        words = shlex.split(command.replace("\\", "\\\\") if os.name == "nt" else command)
    except ValueError as error:
        raise ParityError(f"Cannot split 'exec:{command}' into words: {error}.") from None
    if not words:
        raise ParityError("'exec:' needs a command, such as \"exec:cargo run --release\".")
    return tuple(words)
