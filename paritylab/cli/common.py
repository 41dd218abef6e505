"""The options that several commands share."""

import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from paritylab.core.errors import ParityError

SIDES = (
    "torch, keras, numpy, flax, onnx or mlx with a built-in MODEL; FILE.py:NAME or MODULE:NAME; "
    "a model file (.keras, .h5, .onnx, .tflite, .gguf); timm:NAME, hf:ID or mlx-lm:ID; "
    "a trace or a dump; exec:COMMAND."
)

Model = Annotated[str | None, Argument(help="A built-in model: resnet18, 34, 50, 101 or 152.")]
From = Annotated[str, Option("--from", metavar="SIDE", help=SIDES)]
Input = Annotated[
    Path | None, Option(help="An image, a sound, .npy, .npz or .safetensors. Default: seeded.")
]
ShapeText = Annotated[str | None, Option(metavar="1,3,224,224", help="The shape of the input.")]
Preprocess = Annotated[str, Option(metavar="imagenet|unit|raw", help="How an image is scaled.")]
Batch = Annotated[int | None, Option(min=1, help="The batch size of a seeded input or an image.")]
Seed = Annotated[int, Option(min=0, help="Seeds the input and the built-in weights.")]
Weights = Annotated[
    str | None,
    Option(metavar="FILE|imagenet|hf:ID", help="For the built-in model. Default: seeded."),
]
Classes = Annotated[
    int | None, Option(min=0, help="For the built-in model; 0 drops its last layer.")
]
Text = Annotated[
    list[str] | None, Option(help="Input for a side with a tokenizer. Repeat it for a batch.")
]
Device = Annotated[str | None, Option(help="Where to run the model, such as cuda.")]
Timeout = Annotated[float | None, Option(min=0, help="Seconds that one run of a side may take.")]
Verbose = Annotated[bool, Option("--verbose", help="Show what the frameworks and models print.")]


def parse_shape(text: str | None) -> tuple[int, ...] | None:
    if text is None:
        return None
    sizes = re.split(r"[\s,x]+", text.strip("()[], "))
    if not all(size.isdecimal() and int(size) for size in sizes):
        raise ParityError(f"--shape {text}: give positive sizes, such as --shape 1,3,224,224.")
    return tuple(map(int, sizes))
