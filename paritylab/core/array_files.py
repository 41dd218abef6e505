"""Read arrays from files. None of these formats can run code."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from paritylab.core.arrays import Array, dtype_named
from paritylab.core.errors import ParityError
from paritylab.core.files import readable

_ARRAY_SUFFIXES = (".npy", ".npz", ".safetensors")


IMAGENET_MEAN, IMAGENET_DEVIATION = np.array(
    [[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32
)


def holds_arrays(path: Path) -> bool:
    return path.suffix.lower() in _ARRAY_SUFFIXES


@contextmanager
def reading(path: Path, what: str, *errors: type[Exception]) -> Iterator[None]:
    readable(path)
    expected: tuple[type[Exception], ...] = (OSError, ValueError, EOFError, *errors)
    try:
        yield
    except expected as error:
        reason = str(error).partition(". ")[0].rstrip(".")
        if "pickle" in reason:
            reason = "it holds pickled objects or is not NumPy's, and pickles are never loaded"
        raise ParityError(
            f"Cannot read {path} as {what}: {reason}. Check the file, or save it again."
        ) from None


def read_arrays(path: Path) -> dict[str, Array]:
    with reading(
        path, "arrays of numbers", SafetensorError, zipfile.BadZipFile, MemoryError, TypeError
    ):
        if path.suffix.lower() == ".safetensors":
            with safe_open(path, "numpy") as file:
                names = file.keys()
                if any(file.get_slice(name).get_dtype() == "BF16" for name in names):
                    dtype_named("bfloat16")  # which NumPy knows only once it is registered
                return {name: file.get_tensor(name) for name in names}
        loaded = np.load(path, allow_pickle=False)
        return {"input": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
