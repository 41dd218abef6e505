"""`--inject CAUSE@LAYER[=VALUE]`: describe a ResNet with a real mistake in it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from paritylab.errors import ParityError, suggest
from paritylab.graph import Op
from paritylab_adapters.resnet.blueprint import Blueprint, Layer


def _number(value: str | None, usual: float) -> float:
    number = usual if value is None else float(value)
    if not math.isfinite(number):
        raise ValueError(value)
    return number


def _padding(op: Op, value: str | None) -> Op:
    if value in (None, "same"):
        # What "same" comes to on an input whose size the stride divides.
        window = op.settings.get("window") or op.weights["weight"].shape[2:]
        totals = (max(k - s, 0) for k, s in zip(window, op.settings["stride"]))
        return op.with_settings(padding=tuple((n // 2, n - n // 2) for n in totals), same=True)
    widths = [0] if value == "valid" else [int(part) for part in str(value).split(",")]
    return op.with_settings(padding=((widths[0], widths[-1]),) * 2)


def _pad_value(op: Op, value: str | None) -> Op:
    value = {"replicate": "edge", "zeros": "0"}.get(value or "", value)
    if value in ("reflect", "edge", "symmetric") or (value is None and op.kind == "conv"):
        return op.with_settings(pad_mode=value or "reflect")
    return op.with_settings(pad_value=_number(value, 0.0))


_MISTAKES: dict[str, tuple[tuple[str, ...], Callable[[Op, str | None], Op]]] = {
    "padding": (("conv", "pool"), _padding),
    "pad-value": (("conv", "pool"), _pad_value),
    "norm-eps": (("norm",), lambda op, value: op.with_settings(eps=_number(value, 1e-3))),
}


def inject(blueprint: Blueprint, injections: Sequence[str]) -> Blueprint:
    for injection in injections:
        blueprint = _inject_one(blueprint, injection)
    return blueprint


def _inject_one(blueprint: Blueprint, injection: str) -> Blueprint:
    cause, at, rest = injection.partition("@")
    pattern, equals, value = rest.partition("=")
    if not at:
        raise ParityError(f"--inject {injection}: write it as CAUSE@LAYER or CAUSE@LAYER=VALUE.")
    if cause not in _MISTAKES:
        raise ParityError(
            f"--inject {injection}: unknown cause '{cause}'. {suggest(cause, _MISTAKES)}"
        )
    kinds, mistake = _MISTAKES[cause]
    fitting = [layer.name for layer in blueprint.layers() if layer.op.kind in kinds]
    chosen = [name for name in fitting if fnmatchcase(name, pattern)]
    if not chosen:
        raise ParityError(
            f"--inject {injection}: {blueprint.model} has no {' or '.join(kinds)} layer '{pattern}'. "
            + suggest(pattern, fitting)
        )

    def change(layer: Layer) -> Layer:
        return (
            replace(layer, op=mistake(layer.op, value if equals else None))
            if layer.name in chosen
            else layer
        )

    try:
        return replace(blueprint.map(change), injected=(*blueprint.injected, *chosen))
    except ValueError:
        raise ParityError(f"--inject {injection}: '{value}' is not a value for {cause}.") from None
