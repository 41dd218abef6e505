"""Check the files that users name, and write files so that they are always whole."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from paritylab.core.errors import ParityError, suggest


def existing(path: Path) -> Path:
    if not path.exists():
        nearby = [entry.name for entry in path.parent.glob(f"*{path.suffix}")]
        hint = suggest(path.name, nearby) if nearby else "Check the path."
        raise ParityError(f"No such file: {path}. {hint}")
    return path


def readable(path: Path) -> Path:
    """Refuse what is plainly not the data file that its name promises."""
    try:
        with existing(path).open("rb") as file:
            start = file.read(24)
    except OSError as error:
        raise ParityError(f"Cannot read {path}: {error.strerror}. Give a readable file.") from None
    if not start:
        raise ParityError(f"{path} is empty. Save it again.")
    if start.startswith(b"version https://git-lfs"):
        raise ParityError(f"{path} is a Git LFS pointer, not the data. Run: git lfs pull")
    return path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a scratch path with the same suffix, which takes the place of `path` on success."""
    target = path.resolve()
    scratch = target.with_name(f".{uuid.uuid4().hex[:12]}.partial{target.suffix}")
    try:
        yield scratch
        with scratch.open("r+b") as written:
            os.fsync(written.fileno())
        scratch.replace(target)
    except OSError as error:
        raise ParityError(
            f"Cannot write {path}: {error.strerror or error}. "
            "Check the folder, its permissions and the free space."
        ) from None
    finally:
        if scratch.exists():
            scratch.unlink()


def write_text(path: Path, text: str) -> None:
    if path.exists() and not (path.is_file() or path.is_dir()):  # such as /dev/stdout
        try:
            path.write_text(text, encoding="utf-8")
        except OSError as error:
            raise ParityError(
                f"Cannot write {path}: {error.strerror}. Choose another path."
            ) from None
        return
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def check_output(path: Path, *inputs: object) -> None:
    """Refuse, before any work, an output that cannot be written or that is one of the inputs."""
    if path.is_dir() or not path.resolve().parent.is_dir():
        problem = "it is a folder" if path.is_dir() else f"there is no folder {path.parent}"
        raise ParityError(f"Cannot write {path}: {problem}. Choose another path.")
    names = [str(given) for given in inputs if given]
    for name in (*names, *(name.rpartition(":")[0] for name in names)):
        if os.path.exists(name) and path.exists() and path.samefile(name):  # noqa: PTH110
            raise ParityError(f"{path} is also an input, and would be lost. Choose another path.")
