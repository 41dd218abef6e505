"""A finding's maps as HTML: A, B, their difference, and the error by channel."""

import base64
import io
from collections.abc import Iterator

import numpy as np

from paritylab.core.arrays import Array, finite_peak, shrunk
from paritylab.report.findings import Picture
from paritylab.report.wording import number

_BLUE, _WHITE, _RED = (33, 102, 172), (247, 247, 247), (178, 24, 43)
_NOT_FINITE = (0, 0, 0)
_MOST_BARS = 128
_IMAGE_AXES = "By height and width: the mean over channels, and the difference's root mean square."


def pictures(picture: Picture) -> Iterator[str]:
    both, most = finite_peak(picture.a, picture.b), finite_peak(picture.error)
    yield '<div class="pictures"><div class="maps">'
    yield _figure("A", picture.a, both) + _figure("B", picture.b, both)
    yield _colour_bar((_BLUE, _WHITE, _RED), (-both, 0, both))
    yield '</div><div class="maps single">'
    yield _figure("Difference", picture.error, most) + _colour_bar((_WHITE, _RED), (0, most))
    yield f"</div>{_channel_chart(picture.by_channel)}</div>"
    axes = _IMAGE_AXES if picture.spatial else "Channels run from left to right."
    black = " Black is NaN or infinite." * (not np.isfinite(picture.error).all())
    yield f'<p class="hint">Both sides had the same input. {axes}{black}</p>'


def _figure(name: str, values: Array, limit: float) -> str:
    finite = np.isfinite(values)
    caption = f"peak {number(finite_peak(values))}{', with NaN or infinity' * (not finite.all())}"
    return (
        f"<figure><figcaption>{name}, {caption if finite.any() else 'not finite'}"
        f'</figcaption><img alt="{name}" src="{_heat_map(values, limit)}"></figure>'
    )


def _colour_bar(colours: tuple[tuple[int, int, int], ...], ticks: tuple[float, ...]) -> str:
    if not any(ticks):
        return ""
    stops = ",".join(f"rgb{colour}" for colour in colours)
    labels = "".join(f"<span>{number(tick)}</span>" for tick in ticks)
    return (
        f'<div class="bar" style="background-image:linear-gradient(90deg,{stops})">{labels}</div>'
    )


def _heat_map(values: Array, limit: float) -> str:
    """A PNG as a data URL: blue at -limit, white at 0, red at limit, black where not finite."""
    from PIL import Image

    share = np.nan_to_num(values.astype(np.float64) / (limit or 1))
    colours = [np.interp(share, (-1, 0, 1), stops) for stops in zip(_BLUE, _WHITE, _RED)]
    pixels = np.stack(colours, -1).astype(np.uint8)
    pixels[~np.isfinite(values)] = _NOT_FINITE
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "PNG")
    return f"data:image/png;base64,{base64.b64encode(stream.getvalue()).decode()}"


def _channel_chart(by_channel: Array) -> str:
    if not by_channel.size:
        return ""
    errors = np.abs(np.ravel(by_channel))
    top, bars = finite_peak(errors), shrunk(errors, _MOST_BARS)
    heights = np.clip(np.nan_to_num(bars / (top or 1), nan=1), 0, 1) * 100
    path = "".join(f"M{at} 100h.85v-{height:.1f}h-.85z" for at, height in enumerate(heights))
    broken = np.count_nonzero(~np.isfinite(errors))
    worst = f"{broken} not finite" if broken else f"peak {number(top)} in {errors.argmax()}"
    return (
        f'<figure class="channels"><figcaption>By channel, {worst}</figcaption>'
        f'<svg role="img" aria-label="Error by channel" viewBox="0 0 {len(bars)} 100" '
        f'preserveAspectRatio="none"><path d="{path}"/></svg>'
        f'<div class="bar"><span>0</span><span>{errors.size - 1}</span></div></figure>'
    )
