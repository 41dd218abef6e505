"""Read arrays and images from files. None of these formats can run code."""

import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from paritylab.arrays import Array, dtype_named
from paritylab.errors import ParityError, suggest
from paritylab.files import readable

_ARRAY_SUFFIXES = (".npy", ".npz", ".safetensors")
PREPARATIONS = {
    "imagenet": "scaled to 0-1 and normalised with ImageNet's mean and deviation",
    "unit": "scaled to 0-1",
    "raw": "left as 0-255",
}
IMAGENET_MEAN, IMAGENET_DEVIATION = np.array(
    [[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32
)


def holds_arrays(path: Path) -> bool:
    return path.suffix.lower() in _ARRAY_SUFFIXES


def check_input(given: object) -> None:
    if isinstance(given, str | os.PathLike):
        readable(Path(given))


@contextmanager
def _reading(path: Path, what: str, *errors: type[Exception]) -> Iterator[None]:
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
    with _reading(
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


def read_image(path: Path, size: tuple[int, int], channels: int, preprocess: str) -> Array:
    """[1, channels, height, width], scaled to cover `size` and cropped at the centre."""
    from PIL import Image, ImageOps

    if preprocess not in PREPARATIONS:
        raise ParityError(
            f"Unknown --preprocess '{preprocess}'. {suggest(preprocess, PREPARATIONS)}"
        )
    # Pillow hands EPS files to Ghostscript, which is an interpreter.
    formats = [
        name
        for name in set(Image.registered_extensions().values()) & set(Image.OPEN)
        if name != "EPS"
    ]
    with (
        _reading(path, "an image", Image.DecompressionBombError, SyntaxError),
        Image.open(path, formats=sorted(formats)) as opened,
    ):
        image = ImageOps.exif_transpose(opened)
        if image.mode.startswith("I"):  # 16 bits a pixel, which converting would clip
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        image = image.convert("RGBA").convert("L" if channels == 1 else "RGB")
    fitted = ImageOps.fit(image, size[::-1], Image.Resampling.BILINEAR)
    pixels: Array = np.asarray(fitted, np.float32).reshape(*size, -1)
    if preprocess != "raw":
        pixels = pixels / 255
    if preprocess == "imagenet":
        pixels = (pixels - IMAGENET_MEAN[:channels]) / IMAGENET_DEVIATION[:channels]
    return np.asarray(pixels.transpose(2, 0, 1)[None], order="C")
