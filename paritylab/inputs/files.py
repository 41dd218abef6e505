"""Read arrays and images from files. None of these formats can run code."""

import zipfile
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from paritylab.arrays import Array
from paritylab.errors import ParityError, suggest
from paritylab.sides.specs import existing

ARRAY_SUFFIXES = (".npy", ".npz", ".safetensors")
PREPARATIONS = {
    "imagenet": "scaled to 0-1 and normalised with ImageNet's mean and deviation",
    "unit": "scaled to 0-1",
    "raw": "left as 0-255",
}
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def read_arrays(path: Path) -> dict[str, Array]:
    try:
        if existing(path).suffix.lower() == ".safetensors":
            return load_file(path)
        loaded = np.load(path, allow_pickle=False)
        return {"input": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except ParityError:
        raise
    except (OSError, ValueError, EOFError, SafetensorError, zipfile.BadZipFile) as error:
        raise ParityError(f"Cannot read {path}: {error}. Save the arrays again.") from None


def read_image(path: Path, size: tuple[int, int], channels: int, preprocess: str) -> Array:
    """[1, channels, height, width], scaled to cover `size` and cropped at the centre."""
    from PIL import Image, ImageOps

    if preprocess not in PREPARATIONS:
        raise ParityError(
            f"Unknown --preprocess '{preprocess}'. {suggest(preprocess, PREPARATIONS)}"
        )
    try:
        with Image.open(existing(path)) as opened:
            image = ImageOps.exif_transpose(opened).convert("L" if channels == 1 else "RGB")
    except OSError as error:
        raise ParityError(f"Cannot read {path} as an image: {error}.") from None
    fitted = ImageOps.fit(image, size[::-1], Image.Resampling.BILINEAR)
    pixels = np.asarray(fitted, np.float32).reshape(*size, -1)
    if preprocess != "raw":
        pixels = pixels / 255
    if preprocess == "imagenet":
        pixels = (pixels - np.float32(_MEAN[:channels])) / np.float32(_DEVIATION[:channels])
    return np.asarray(pixels.transpose(2, 0, 1)[None], order="C")
