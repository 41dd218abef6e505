"""The pairs of one seed, and the truth about them. Nothing here uses paritylab."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import tensorflow as tf
import torch

from benchmarks.accuracy import generate
from benchmarks.accuracy.description import INPUT, Array, Inexpressible, Layer, Model, pick
from benchmarks.accuracy.faults import PLANTERS, Mistake
from benchmarks.accuracy.keras_port import KerasPort
from benchmarks.accuracy.port import Port
from benchmarks.accuracy.torch_port import TorchPort
from benchmarks.accuracy.variations import flattened_channels_last, vary

FAMILIES = {
    "convolutional": generate.convolutional,
    "resnet": generate.residual,
    "recurrent": generate.recurrent,
    "mixed": generate.plain,
    "transformer": generate.transformer,
    "training": generate.trained,
}
ROTATION = (*FAMILIES, "convolutional", "convolutional")
_TRAINING_ONLY = ("bn-momentum", "gradient", "loss", "optimizer")
_BLIND = ("norm", "softmax", "attention", "mean", "global_pool")
_FAULTY_PAIRS = 2
_ROUNDOFF = {"float32": 2.0**-24, "float16": 2.0**-11, "bfloat16": 2.0**-8}
# What a framework raises for a model whose shapes no longer fit together.
_MISFITS = (Inexpressible, RuntimeError, ValueError, tf.errors.InvalidArgumentError)
Values = Mapping[int, Array]


@dataclass(frozen=True)
class Side:
    port: Port
    model: Model
    values: Values  # from running on its own


@dataclass(frozen=True)
class Fault:
    cause: str
    form: str
    key: int
    roles: tuple[str, ...]
    size: float  # in multiples of the correct pair's own error at that layer


@dataclass(frozen=True)
class Pair:
    label: str
    family: str
    a: Side
    b: Side
    reshaped: Mapping[int, str]  # layers that one side writes in another shape
    faults: tuple[Fault, ...] = ()
    at_fault: str = ""


def family_of(seed: int) -> str:
    return ROTATION[seed % len(ROTATION)]


def distance(x: Array, reference: Array) -> float:
    if x.shape != reference.shape or not np.isfinite(x).all():
        return math.inf
    reference = reference.astype(float)
    return float(np.linalg.norm(x - reference) / (np.linalg.norm(reference) or 1))


def pairs(seed: int) -> Iterator[Pair]:
    """A correct pair, and then faulty versions of it."""
    torch.manual_seed(seed)
    rng, family = np.random.default_rng(seed), family_of(seed)
    model = FAMILIES[family](rng)
    precisions = ["float32", "float32"]
    if family == "mixed":
        precisions[rng.integers(2)] = pick(rng, "", "mixed_") + pick(rng, "float16", "bfloat16")
    ports = [TorchPort(seed, precisions[0]), KerasPort(seed, precisions[1], family == "training")]
    models, reshaped = [model, model], {}
    if family != "training":
        models[rng.integers(2)], reshaped = vary(model, rng)
    if rng.random() < 0.7:
        flat = (layer for layer in models[1].layers.values() if layer["order"])
        models[1] = models[1].changed(*map(flattened_channels_last, flat))
    sides = [Side(port, each, port.run(each)) for port, each in zip(ports, models)]
    a, b = pick(rng, sides, sides[::-1])
    correct = Pair(f"{seed}.0", family, a, b, reshaped)
    if family == "mixed":  # rounding can grow without limit, so the check is made in float32
        exact = zip((TorchPort(seed), KerasPort(seed)), models)
        sides = [Side(port, each, port.run(each)) for port, each in exact]
    last = list(model.layers)[-1]
    if distance(sides[1].values[last], sides[0].values[last]) > 1e-3:
        raise AssertionError(f"Seed {seed} builds two models that are not the same.")
    yield correct
    for index in range(1, _FAULTY_PAIRS + 1):
        yield replace(
            _spoiled(correct, np.random.default_rng([seed, index])), label=f"{seed}.{index}"
        )


def _roundoff(pair: Pair) -> float:
    return max(_ROUNDOFF[side.port.precision.removeprefix("mixed_")] for side in (pair.a, pair.b))


def _spoiled(pair: Pair, rng: np.random.Generator) -> Pair:
    at_fault, count = pick(rng, "a", "b", "b"), pick(rng, 1, 2, 3)
    side = correct = getattr(pair, at_fault)
    planted: list[tuple[str, Mistake, Layer]] = []
    for cause, mistake in _mistakes(pair, correct.model, rng):
        keys = {layer.key for _, _, layer in planted}
        crowded = len(keys) + len(mistake.layers) > max(count, 2 * (not keys))
        # Nothing can be measured after an overflow, so it is planted alone.
        if crowded or (keys and cause == "overflow") or keys & {x.key for x in mistake.layers}:
            continue
        model = side.model.changed(*mistake.layers)
        try:
            values = side.port.run(model)
        except _MISFITS:
            continue
        finite = all(value.size and np.isfinite(value).all() for value in values.values())
        if finite == (cause == "overflow") or not _joins_fit(model, values):
            continue
        side = Side(side.port, model, values)
        planted += [(cause, mistake, layer) for layer in mistake.layers]
        if len(planted) >= count or cause == "overflow":
            break
    faults = (
        Fault(
            cause, mistake.form, layer.key, mistake.roles, _size(pair, correct, side, layer, cause)
        )
        for cause, mistake, layer in planted
    )
    return replace(pair, faults=tuple(faults), at_fault=at_fault, **{at_fault: side})


def _joins_fit(model: Model, values: Values) -> bool:
    """Whether every sum has terms of one shape, so that none runs only by broadcasting."""
    sums = (layer for layer in model.layers.values() if layer.kind == "add")
    return all(len({values[key].shape for key in layer.inputs}) == 1 for layer in sums)


def _mistakes(pair: Pair, model: Model, rng: np.random.Generator) -> Iterator[tuple[str, Mistake]]:
    """One mistake for each cause that applies. Causes that fit few models tend to come first."""
    training = pair.family == "training"
    found = {}
    for cause, planter in PLANTERS.items():
        if training != (cause in _TRAINING_ONLY):
            continue
        options = [
            mistake
            for layer in model.layers.values()
            for mistake in planter(model, layer, rng)
            if all(_is_free(pair, each.key, cause) for each in mistake.layers)
        ]
        if options:
            form = pick(rng, *sorted({mistake.form for mistake in options}))
            found[cause] = pick(rng, *(mistake for mistake in options if mistake.form == form))
    order = sorted(found, key=lambda cause: rng.exponential(1 if cause in _COMMON else 0.25))
    return ((cause, found[cause]) for cause in order)


_COMMON = {
    *("activation", "bias", "dilation", "missing-layer", "norm-eps", "pad-value", "preprocessing"),
    *("scale", "stride", "train-mode", "weight-layout", "weight-order", "weights-differ"),
    *("padding", "unknown"),
}


def _is_free(pair: Pair, key: int, cause: str) -> bool:
    """A rewritten layer has no one-to-one partner, so most mistakes in it have no single name."""
    window = cause in ("padding", "pad-value", "dilation")
    return key not in pair.reshaped or (window and pair.reshaped[key] == "folded_batch_norm")


def _size(pair: Pair, correct: Side, faulty: Side, layer: Layer, cause: str) -> float:
    """How far the fault moves its layer's output, over how far the two correct layers are apart."""
    if cause in _TRAINING_ONLY:
        return math.inf  # at least 0.1% by construction, against rounding of about 1e-6
    port, right = correct.port, correct.model.layers[layer.key]
    other = pair.a if correct is pair.b else pair.b
    twin = right if layer.key in pair.reshaped else other.model.layers[layer.key]
    noise = distance(other.port.alone(twin, correct.values), correct.values[layer.key])
    noise = max(noise, _roundoff(pair))
    # An earlier fault can take away what this one needs in order to show, so both inputs count.
    return min(
        _moved(port, correct.model, right, layer, s.values, noise) for s in (correct, faulty)
    )


def _moved(
    port: Port, model: Model, right: Layer, wrong: Layer, values: Values, noise: float
) -> float:
    """In multiples of the noise."""
    try:
        expected, actual = port.alone(right, values), port.alone(wrong, values)
    except _MISFITS:
        return math.inf
    moved = last = distance(actual, expected)
    # A norm, a softmax or a mean can undo a difference exactly, and then there is no fault. What
    # is left there is set against what the same layers make of mere noise.
    shaken = expected * (1 + noise * np.random.default_rng(0).normal(size=expected.shape))
    key, outputs = right.key, [actual, expected, shaken.astype(np.float32)]
    while math.isfinite(moved) and (reader := model.sole_reader(key)) and reader.kind != "rnn":
        try:
            outputs = [port.alone(reader, {**values, key: x}) for x in outputs]
        except _MISFITS:  # another fault changed the shape of what it is added to
            break
        left, blind = distance(*outputs[:2]), reader.kind in _BLIND and reader["form"] != "batch"
        if blind and left < last / 100:
            return left / max(noise, distance(outputs[2], outputs[1]))
        key, last = reader.key, left
    return moved / noise


def has_dead_layer(pair: Pair) -> bool:
    """Whether a layer of A is all zero, in the mode in which the pair is compared."""
    port, model, values = pair.a.port, pair.a.model, pair.a.values
    if pair.family == "training":
        norms = (layer for layer in model.layers.values() if layer["form"] == "batch")
        values = TorchPort(port.seed).run(model.changed(*(n.set(training=True) for n in norms)))
    return not all(value.any() for value in values.values())


def runnable(side: Side) -> tuple[Any, Array]:
    """The framework's model and its input. Preprocessing may be done to the input beforehand."""
    model, x = side.model, side.values[INPUT]
    if (first := next(iter(model.layers.values())))["outside"]:
        model, x = model.changed(first.becomes("identity")), side.values[first.key]
    return side.port.assemble(model), side.port.laid_out(x, model.takes_image)
