"""How many layers a long run has compared. It may run in a worker, so the count goes by a file."""

import time
from pathlib import Path

_NAME = "progress"
_SECONDS = 0.25  # between two writes
_last_write = 0.0


def note_progress(folder: Path, done: int, total: int) -> None:
    """`folder` is the run's temporary one."""
    global _last_write
    if (now := time.monotonic()) - _last_write > _SECONDS:
        _last_write = now
        (folder / _NAME).write_text(f"layer {done} of {max(done, total)}")


def read_progress(folder: Path) -> str:
    path = folder / _NAME
    return path.read_text() if path.exists() else ""


def clear_progress(folder: Path) -> None:
    (folder / _NAME).write_text("")
