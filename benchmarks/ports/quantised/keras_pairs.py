"""A Keras model against itself after `quantize`."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from benchmarks.ports.quantised.pair import Arguments, Pair


def _network(activation: str = "relu") -> Any:
    import keras
    from keras import layers

    keras.utils.set_random_seed(0)
    stack = [
        keras.Input((6,), dtype="int32"),
        layers.Embedding(40, 32, name="embed"),
        layers.Dense(64, "gelu", bias_initializer="random_normal", name="fc1"),
        layers.EinsumDense("abc,cd->abd", (6, 48), name="mix"),
        layers.Activation(activation, name="act"),
        layers.Dense(8, name="head"),
    ]
    return keras.Sequential(stack)


def _truncate(layer: Any, kernel: np.ndarray) -> None:
    layer._kernel.assign((kernel * np.array(layer.kernel_scale)).astype(np.int8))


_BUGS: dict[str, tuple[Callable[[Any, np.ndarray], Any], str]] = {
    "truncation": (_truncate, "quantisation"),
    "scales-reversed": (
        lambda layer, _: layer.kernel_scale.assign(np.array(layer.kernel_scale)[::-1]),
        "quantisation",
    ),
    "bias": (lambda layer, _: layer.bias.assign(np.zeros(layer.bias.shape)), "bias"),
}


def _build(mode: str, bug: str = "", activation: str = "relu") -> Arguments:
    reference, port = _network(), _network(activation)
    port.quantize(mode)
    if bug:
        _BUGS[bug][0](port.get_layer("fc1"), np.array(reference.get_layer("fc1").kernel))
    ids = np.random.default_rng(0).integers(0, 40, (3, 6), np.int32)
    return {"a": reference, "b": port, "inputs": ids}


def _pairs() -> Iterator[Pair]:
    for mode in ("int8", "int4"):
        yield Pair(f"keras/{mode}", partial(_build, mode))
        build = partial(_build, mode, activation="elu")
        yield Pair(f"keras/{mode}/activation", build, ("act",), ("activation",))
    for bug, (_, cause) in _BUGS.items():
        yield Pair(f"keras/int8/{bug}@fc1", partial(_build, "int8", bug), ("fc1",), (cause,))


PAIRS = list(_pairs())
