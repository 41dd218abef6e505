"""Mistakes in how an image is resized."""

import itertools
from collections.abc import Iterator

from paritylab.graph import Op
from paritylab.judge.case import Case, Guess

_GRIDS = {"half_pixel": "half-pixel centres", "corners": "aligned corners", "origin": "no offset"}
_METHOD = {"antialias": False, "cubic": -0.75, "scale": None}


def _method(op: Op) -> tuple[str, str]:
    settings = {**_METHOD, **op.settings}
    kernel = settings["kernel"]
    parts = [f"cubic (a={settings['cubic']})" if kernel == "cubic" else kernel]
    parts += [
        _GRIDS[settings["grid"]],
        *["antialiased"] * (settings["antialias"] and kernel != "nearest"),
    ]
    if any(factor % 1 for factor in settings["scale"] or ()):
        parts.append("placed by its scale factor")
    text = f"{', '.join(parts)}, to {'x'.join(map(str, settings['size']))}"
    return text, f"resizes with {text}"


def resize(case: Case) -> Iterator[Guess]:
    for call in case.calls("resize"):
        last = bool(call.op.settings.get("channels_last"))
        if theirs := case.counterpart(call):
            op = theirs.with_settings(channels_last=last)
            yield from case.vary("resize", call, op, _method, visible=True)
        if not case.must_guess(call):
            continue
        base = call.op
        if case.ours.shape != case.theirs.shape and case.ours.ndim == case.theirs.ndim:
            size = case.theirs.shape[1:-1] if last else case.theirs.shape[2:]
            base = base.with_settings(size=size, scale=None)
        kernels = [("nearest", -0.75), ("linear", -0.75), ("cubic", -0.75), ("cubic", -0.5)]
        kernels.sort(key=lambda each: each[0] != base.settings["kernel"])
        scales = [None, base.settings["scale"]] if base.settings.get("scale") else [None]
        options = (
            base.with_settings(kernel=kernel, cubic=cubic, grid=grid, antialias=soft, scale=scale)
            for (kernel, cubic), soft, grid, scale in itertools.product(
                kernels, (False, True), _GRIDS, scales
            )
        )
        for op in {_method(op): op for op in options}.values():
            yield from case.vary("resize", call, op, _method)
