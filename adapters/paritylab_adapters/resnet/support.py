"""What an adapter with one plain layer for each kind of op can build."""

from paritylab.core.errors import ParityError
from paritylab.graph import Op
from paritylab_adapters.resnet.blueprint import Blueprint, describe

_FREE = {
    "dilation",
    "eps",
    "momentum",
    "pad_mode",
    "pad_value",
    "padding",
    "same",
    "shape",
    "stride",
    "window",
}


def refuse_other_mistakes(blueprint: Blueprint, framework: str, pad_modes: tuple[str, ...]) -> None:
    """Windows, eps, momentum, weights and wiring may differ from the real model's; nothing else may."""

    def fixed(op: Op) -> tuple[str, dict[str, object]]:
        free = _FREE - {"dilation"} if op.kind == "pool" else _FREE
        return op.kind, {name: value for name, value in op.settings.items() if name not in free}

    usual = [fixed(layer.op) for layer in describe(blueprint.model).layers()]
    for layer in blueprint.layers():
        mode = layer.op.settings.get("pad_mode", "constant")
        if fixed(layer.op) not in usual or mode not in ("constant", *pad_modes):
            raise ParityError(
                f"The {framework} ResNet cannot be built with that fault in '{layer.name}'. "
                "Use --b numpy, which takes every --inject."
            )


def pads_itself(op: Op) -> bool:
    """Whether a framework's own convolution or max-pool pads as this op does."""
    return op.settings.get("pad_mode", "constant") == "constant" and op.settings.get(
        "pad_value"
    ) in ((None, 0.0) if op.kind == "conv" else (None,))
