"""Read arrays and images from files. None of these formats can run code."""

import os
from pathlib import Path

import numpy as np

from paritylab.core.array_files import (
    IMAGENET_DEVIATION,
    IMAGENET_MEAN,
    reading,
)
from paritylab.core.arrays import Array
from paritylab.core.errors import ParityError, suggest
from paritylab.core.files import readable

PREPARATIONS = {
    "imagenet": "scaled to 0-1 and normalised with ImageNet's mean and deviation",
    "unit": "scaled to 0-1",
    "raw": "left as 0-255",
}


def check_input(given: object) -> None:
    if isinstance(given, str | os.PathLike):
        readable(Path(given))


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
        reading(path, "an image", Image.DecompressionBombError, SyntaxError),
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
