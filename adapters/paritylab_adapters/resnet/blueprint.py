"""The ResNet family as framework-neutral layers, under torchvision's names."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from paritylab.core.arrays import Tensor
from paritylab.graph import Op
from paritylab.sides.base import InputSpec

T = TypeVar("T")
DEPTHS = {
    "resnet18": (2, 2, 2, 2),
    "resnet34": (3, 4, 6, 3),
    "resnet50": (3, 4, 6, 3),
    "resnet101": (3, 4, 23, 3),
    "resnet152": (3, 8, 36, 3),
}
KEYS = {"weight": "weight", "bias": "bias", "mean": "running_mean", "var": "running_var"}
"""A weight's role in an op, to the last part of its key in a checkpoint."""


@dataclass(frozen=True)
class Layer:
    name: str  # a block's ReLU is called several times under one name
    op: Op
    # It reads and then replaces these of its block's two tensors, which both start as the input.
    lanes: tuple[str, ...] = ("main",)


@dataclass(frozen=True)
class Block:
    name: str
    parts: tuple["Layer | Block", ...]
    lane: str = "main"


@dataclass(frozen=True)
class Blueprint:
    model: str
    classes: int  # 0 without the final layer
    parts: tuple[Layer | Block, ...]
    injected: tuple[str, ...] = ()  # the layers that differ from the real model's

    def layers(self) -> list[Layer]:
        return list(_layers(self.parts))

    def weights(self) -> dict[str, Tensor]:
        """By their keys in a torchvision checkpoint."""
        return {
            f"{layer.name}.{KEYS[role]}": weight
            for layer in self.layers()
            for role, weight in layer.op.weights.items()
        }

    def map(self, change: Callable[[Layer], Layer]) -> "Blueprint":
        def each(part: Layer | Block) -> Layer | Block:
            return (
                change(part)
                if isinstance(part, Layer)
                else replace(part, parts=tuple(map(each, part.parts)))
            )

        return replace(self, parts=tuple(map(each, self.parts)))


def _layers(parts: Sequence[Layer | Block]) -> Iterator[Layer]:
    for part in parts:
        yield from [part] if isinstance(part, Layer) else _layers(part.parts)


def trace_through(
    parts: Sequence[Layer | Block],
    x: T,
    apply: Callable[[Layer, list[T]], T],
    in_block: Callable[[Block, T, Callable[[T], T]], T] = lambda _, x, run: run(x),
) -> T:
    """Pass `x` through the layers. `apply` runs or builds one, and `in_block` wraps a block."""
    lanes = {"main": x, "skip": x}
    for part in parts:
        if isinstance(part, Layer):
            lanes[part.lanes[0]] = apply(part, [lanes[lane] for lane in part.lanes])
        else:
            run = partial(trace_through, part.parts, apply=apply, in_block=in_block)
            lanes[part.lane] = in_block(part, lanes[part.lane], run)
    return lanes["main"]


def input_spec(layout: str) -> InputSpec:
    shape = tuple(3 if axis == "C" else None for axis in layout)
    usual = tuple({"N": 1, "C": 3}.get(axis, 224) for axis in layout)
    return InputSpec("image", shape, layout=layout, usual=usual)


def _blank(*shape: int) -> Any:
    return np.broadcast_to(np.float32(0), shape)


def _window(size: int, stride: int) -> dict[str, Any]:
    return {"stride": (stride, stride), "dilation": (1, 1), "padding": ((size // 2,) * 2,) * 2}


def _conv_norm(
    conv: str, norm: str, inputs: int, outputs: int, size: int, stride: int
) -> list[Layer]:
    settings = {"form": "batch", "axes": (1,), "eps": 1e-5, "running": True, "momentum": 0.1}
    return [
        Layer(
            conv, Op("conv", _window(size, stride), {"weight": _blank(outputs, inputs, size, size)})
        ),
        Layer(norm, Op("norm", settings, dict.fromkeys(KEYS, _blank(outputs)))),
    ]


def _relu(name: str) -> Layer:
    return Layer(name, Op("activation", {"function": "relu"}))


def _block(name: str, inputs: int, width: int, stride: int, bottleneck: bool) -> Block:
    basic = [(inputs, width, 3, stride), (width, width, 3, 1)]
    narrowed = [(inputs, width, 1, 1), (width, width, 3, stride), (width, 4 * width, 1, 1)]
    convs = narrowed if bottleneck else basic
    outputs = convs[-1][1]
    parts: list[Layer | Block] = []
    for number, conv in enumerate(convs, 1):
        parts += [
            *_conv_norm(f"{name}.conv{number}", f"{name}.bn{number}", *conv),
            _relu(f"{name}.relu"),
        ]
    if stride != 1 or inputs != outputs:
        down = f"{name}.downsample"
        parts.insert(
            -1,
            Block(
                down,
                tuple(_conv_norm(f"{down}.0", f"{down}.1", inputs, outputs, 1, stride)),
                "skip",
            ),
        )
    parts.insert(-1, Layer(f"{name}.add", Op("arithmetic", {"function": "add"}), ("main", "skip")))
    return Block(name, tuple(parts))


def describe(
    model: str, classes: int | None = None, weights: Mapping[str, Tensor] | None = None
) -> Blueprint:
    """Without `weights`, the layers hold blanks of the right shapes."""
    classes = 1000 if classes is None else classes
    bottleneck, channels = model not in ("resnet18", "resnet34"), 64
    pool = Op("pool", {"function": "max", "window": (3, 3), **_window(3, 2)})
    parts: list[Layer | Block] = [
        *_conv_norm("conv1", "bn1", 3, 64, 7, 2),
        _relu("relu"),
        Layer("maxpool", pool),
    ]
    for stage, depth in enumerate(DEPTHS[model]):
        blocks, width = [], 64 << stage
        for index in range(depth):
            stride = 2 if stage and not index else 1
            blocks.append(_block(f"layer{stage + 1}.{index}", channels, width, stride, bottleneck))
            channels = width * 4 if bottleneck else width
        parts.append(Block(f"layer{stage + 1}", tuple(blocks)))
    parts.append(Layer("avgpool", Op("adaptive_pool", {"function": "mean", "size": (1, 1)})))
    parts.append(Layer("flatten", Op("reshape", {"shape": (-1, channels)})))
    if classes:
        parts.append(
            Layer(
                "fc",
                Op("dense", {}, {"weight": _blank(classes, channels), "bias": _blank(classes)}),
            )
        )

    def filled(layer: Layer) -> Layer:
        found = (
            {role: weights[f"{layer.name}.{KEYS[role]}"] for role in layer.op.weights}
            if weights
            else {}
        )
        return replace(layer, op=layer.op.with_weights(**found))

    return Blueprint(model, classes, tuple(parts)).map(filled)
