"""Turn a finding's maps into images."""

import base64
import io

import numpy as np

from paritylab.core.arrays import Array

_BLUE, _WHITE, _RED = (33, 102, 172), (247, 247, 247), (178, 24, 43)
_NOT_FINITE = (0, 0, 0)


def heat_map(values: Array, limit: float) -> str:
    """A PNG as a data URL: blue at -limit, white at 0, red at limit, black where not finite."""
    from PIL import Image

    share = np.nan_to_num(values.astype(np.float64) / (limit or 1))
    colours = [np.interp(share, (-1, 0, 1), stops) for stops in zip(_BLUE, _WHITE, _RED)]
    pixels = np.stack(colours, -1).astype(np.uint8)
    pixels[~np.isfinite(values)] = _NOT_FINITE
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "PNG")
    return f"data:image/png;base64,{base64.b64encode(stream.getvalue()).decode()}"
