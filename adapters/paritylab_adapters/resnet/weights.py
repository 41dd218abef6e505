"""Weights for the built-in ResNets: seeded, from a file, or from the hub."""

import itertools
import math
from pathlib import Path

import numpy as np

from paritylab.core.array_files import holds_arrays, read_arrays
from paritylab.core.arrays import Array
from paritylab.core.errors import ParityError, first_line, listing
from paritylab.core.files import readable
from paritylab.ops import evaluate
from paritylab.registry import adapters
from paritylab.sides.parts import parts
from paritylab_adapters.resnet.blueprint import KEYS, Blueprint, Layer, describe, trace_through


def seeded_weights(blueprint: Blueprint, seed: int) -> dict[str, Array]:
    """Weights that behave like trained ones, so that faults show as they would in real use.

    Filters vary in size, and each BatchNorm's statistics are those of a small seeded batch, which
    puts its variances between about 0.01 and 1 and keeps activations near 1 at any depth.
    """
    rng = np.random.default_rng([seed, 1])
    weights: dict[str, Array] = {}
    layers = blueprint.layers()
    ends_branch = {
        a.name for a, b in itertools.pairwise(layers) if b.name.endswith((".add", "downsample.0"))
    }

    def spread(low: float, high: float, *shape: int) -> Array:
        values = rng.random(shape, np.float32)
        values *= high - low
        values += low
        return values

    def apply(layer: Layer, inputs: list[Array]) -> Array:
        x, made = inputs[0], {}
        if layer.op.kind in ("conv", "dense"):
            count, *rest = layer.op.weights["weight"].shape
            made["weight"] = spread(-1, 1, count, *rest)
            made["weight"] *= spread(0.4, 1.6, count, *[1] * len(rest)) / math.sqrt(math.prod(rest))
        if layer.op.kind == "norm":
            variance = x.var((0, 2, 3))
            damped = layer.name in ends_branch and "downsample" not in layer.name
            made["weight"] = spread(0.5, 1.2, x.shape[1]) * np.float32(0.3 if damped else 1)
            made["mean"], made["var"] = x.mean((0, 2, 3)), (3 * variance + variance.mean()) / 4
        if "bias" in layer.op.weights:
            made["bias"] = spread(-0.2, 0.15, len(made["weight"]))
        weights.update({f"{layer.name}.{KEYS[role]}": array for role, array in made.items()})
        return evaluate(layer.op.with_weights(**made), inputs, np.float32)[0]

    trace_through(blueprint.parts, rng.standard_normal((1, 3, 128, 128), np.float32), apply)
    return weights


def load_weights(source: str, model: str, classes: int | None) -> dict[str, Array]:
    """`source` is a file, `imagenet` or `hf:ID`. The keys must be exactly torchvision's."""
    name = f"hf:timm/{model}.tv_in1k" if source == "imagenet" else source
    path = (
        download(name[3:], "model.safetensors") if name.startswith("hf:") else readable(Path(name))
    )
    if holds_arrays(path):
        found = read_arrays(path)
    else:
        adapters()["torch"].check_installed()
        found = parts(adapters()["torch"])["checkpoints"].read_checkpoint(path)
    found = {
        key.removeprefix("module.").removeprefix("_orig_mod."): array
        for key, array in found.items()
        if not key.endswith("num_batches_tracked")
    }
    if classes is None:
        classes = len(found.get("fc.weight", ()))
    elif classes == 0:
        found = {key: array for key, array in found.items() if not key.startswith("fc.")}
    wanted = {key: weight.shape for key, weight in describe(model, classes).weights().items()}
    problems = {
        "Missing": [key for key in wanted if key not in found],
        "Extra": [key for key in found if key not in wanted],
        "Misshapen": [
            f"{key} is {list(found[key].shape)}, not {list(shape)}"
            for key, shape in wanted.items()
            if key in found and found[key].shape != shape
        ],
    }
    if lines := [f"{title}: {listing(keys)}." for title, keys in problems.items() if keys]:
        raise ParityError(
            "\n".join(
                [f"{source} does not hold {model}'s weights under torchvision's names.", *lines]
            )
        )
    return {key: array.astype(np.float32, copy=False) for key, array in found.items()}


def download(repository: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repository, file))
    except Exception as error:  # the client raises its HTTP library's errors as well as its own
        reason = first_line(error)
        raise ParityError(
            f"Cannot download {file} of hf:{repository}: {reason}\nCheck the name and the network, or give a file."
        ) from None
