"""Open an image of any depth, upright and with 8 bits a channel."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from paritylab.core.array_files import reading
from paritylab.core.arrays import Array
from paritylab.core.errors import ParityError

if TYPE_CHECKING:
    from PIL.Image import Image as Picture


def open_image(path: Path, mode: str = "RGB") -> "Picture":
    from PIL import Image, ImageOps

    # Pillow hands EPS files to Ghostscript, which is an interpreter.
    formats = (set(Image.registered_extensions().values()) & set(Image.OPEN)) - {"EPS"}
    with (
        reading(path, "an image", Image.DecompressionBombError, SyntaxError),
        Image.open(path, formats=sorted(formats)) as opened,
    ):
        image = ImageOps.exif_transpose(opened)
        if not image.mode.startswith(("I", "F")):  # converting would clip such pixels
            return image.convert("RGBA").convert(mode)
        pixels = np.asarray(image)
    return Image.fromarray(_in_8_bits(pixels, image.mode, path)).convert(mode)


def _in_8_bits(pixels: Array, mode: str, path: Path) -> Array:
    """A type of 32 bits says nothing of which value is white, so the first usual one is taken."""
    if not np.isfinite(pixels).all():
        raise ParityError(f"{path} has pixels that are NaN or infinite. Give an .npy file.")
    if mode.startswith("I;16"):
        return (pixels >> 8).astype(np.uint8)
    black, peak = min(float(pixels.min()), 0), float(pixels.max())
    white = next((usual for usual in (1, 255, 65535) if peak <= usual and not black), peak)
    return np.asarray(np.rint((pixels - np.float64(black)) * 255 / (white - black or 1)), np.uint8)
