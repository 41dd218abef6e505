"""Read arrays and images from files. None of these formats can run code."""

import os
from pathlib import Path

import numpy as np

from paritylab.core.array_files import (
    IMAGENET_DEVIATION,
    IMAGENET_MEAN,
)
from paritylab.core.arrays import Array
from paritylab.core.errors import ParityError, suggest
from paritylab.core.files import readable
from paritylab.core.images import open_image

PREPARATIONS = {
    "imagenet": "scaled to 0-1 and normalised with ImageNet's mean and deviation",
    "unit": "scaled to 0-1",
    "raw": "left as 0-255",
}
_PICKLES = (".pt", ".pth", ".pkl", ".pickle", ".ckpt")


def check_input(given: object) -> None:
    if not isinstance(given, str | os.PathLike):
        return
    readable(path := Path(given))
    if path.suffix.lower() in _PICKLES:
        raise ParityError(
            f"{path} is a pickle, which could run code and is never loaded. An input is an .npy, "
            ".npz or .safetensors file, an image, or a .wav or .flac file. "
            'Save a tensor with numpy.save("x.npy", x.numpy()).'
        )


def read_image(path: Path, size: tuple[int, int], channels: int, preprocess: str) -> Array:
    """[1, channels, height, width], scaled to cover `size` and cropped at the centre."""
    from PIL import Image, ImageOps

    if preprocess not in PREPARATIONS:
        raise ParityError(
            f"Unknown --preprocess '{preprocess}'. {suggest(preprocess, PREPARATIONS)}"
        )
    image = open_image(path, "L" if channels == 1 else "RGB")
    fitted = ImageOps.fit(image, size[::-1], Image.Resampling.BILINEAR)
    pixels: Array = np.asarray(fitted, np.float32).reshape(*size, -1)
    if preprocess != "raw":
        pixels = pixels / 255
    if preprocess == "imagenet":
        pixels = (pixels - IMAGENET_MEAN[:channels]) / IMAGENET_DEVIATION[:channels]
    return np.asarray(pixels.transpose(2, 0, 1)[None], order="C")
