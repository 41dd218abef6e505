"""The ResNet on the reference ops, in the input's precision: float32 or float64."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from paritylab.core.arrays import Array
from paritylab.ops import evaluate
from paritylab.sides.base import Feed, Profile, Side
from paritylab.tape import Tape
from paritylab_adapters.resnet.blueprint import Block, Blueprint, Layer, input_spec, trace_through


def forward(blueprint: Blueprint, image: Array) -> Array:
    return trace_through(blueprint.parts, image, _apply)


def _apply(layer: Layer, inputs: list[Array]) -> Array:
    return evaluate(layer.op, inputs, inputs[0].dtype)[0]


@dataclass
class ResNetSide(Side):
    blueprint: Blueprint

    def profile(self) -> Profile:
        return Profile("numpy", (input_spec("NCHW"),), sees_every_op=True)

    def run(self, feed: Feed, tape: Tape) -> None:
        def apply(layer: Layer, inputs: list[Array]) -> Array:
            tape.enter(layer.name, layer.op.kind, inputs)
            return tape.leave(tape.call("op", lambda: layer.op, inputs, _apply(layer, inputs)))

        def in_block(block: Block, x: Array, run: Any) -> Array:
            tape.enter(block.name, "block", x)
            result: Array = tape.leave(run(x))
            return result

        (image,) = feed.arrays.values()
        image = tape.input("image", image.astype(np.result_type(image, np.float32)))
        tape.outputs(trace_through(self.blueprint.parts, image, apply, in_block))


build = ResNetSide
