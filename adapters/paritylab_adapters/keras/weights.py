"""List, set and save a Keras model's variables. `paritylab.transfer` describes the interface."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras
import numpy as np

from paritylab.core.arrays import Array, is_float
from paritylab.core.errors import ParityError
from paritylab_adapters.keras import functions, tensors
from paritylab_adapters.keras.side import KerasSide

SUFFIX = ".keras"


def _variables(side: KerasSide) -> Iterator[tuple[str, Any, Any]]:
    """Each variable once, with its name and its layer. Keras's own paths need not be unique."""
    seen: set[int] = set()
    counts: Counter[str] = Counter()
    for prefix, model in side.models.items():
        held = (
            (v, layer) for layer in model._flatten_layers() for v in tensors.own_variables(layer)
        )
        for variable, layer in held:
            if id(variable) not in seen and is_float(variable.dtype):
                seen.add(id(variable))
                path = variable.path.removeprefix(f"{model.name}/").replace("/", ".")
                name = f"{prefix}.{path}" if prefix else path
                counts[name] += 1
                yield name if counts[name] == 1 else f"{name}#{counts[name]}", variable, layer


def read(side: KerasSide) -> dict[str, Array]:
    return {name: tensors.read(variable) for name, variable, _ in _variables(side)}


def learned(side: KerasSide) -> set[str]:
    return {name for name, v, layer in _variables(side) if v.trainable or not layer.trainable}


def write(side: KerasSide, arrays: Mapping[str, Array]) -> None:
    for name, variable, layer in _variables(side):
        if name in arrays:
            variable.assign(np.array(arrays[name]))
            if isinstance(layer, keras.layers.Normalization):  # it computes from a cached copy
                layer.finalize_state()
    for compiled in functions.compiled_code(side.function, side.layers()):
        if hasattr(compiled, "clear_cache"):  # `jax.jit` holds the weights that it was traced with
            compiled.clear_cache()


def save(side: KerasSide, path: Path, momenta: Mapping[str, float]) -> None:
    if side.function or not isinstance(side.model, keras.Model):
        raise ParityError("only a keras.Model can be saved. Name the model itself with --to.")
    for name, _, layer in _variables(side):
        if name in momenta:
            layer.momentum = round(1 - momenta[name], 12)
        # An initializer written as a function has done its work, and would not load in safe mode.
        for key, held in list(vars(layer).items()):
            if key.endswith("_initializer") and not isinstance(held, keras.Initializer | None):
                setattr(layer, key, keras.initializers.Zeros())
    try:
        side.model.save(path)
    except (NotImplementedError, TypeError) as error:
        raise ParityError(f"Keras cannot save the model: {error}") from None


def load(side: KerasSide, path: Path) -> KerasSide:
    classes = {type(layer).__name__: type(layer) for layer in side.model._flatten_layers()}
    custom = {name: cls for name, cls in classes.items() if not cls.__module__.startswith("keras.")}
    try:
        model = keras.saving.load_model(path, custom, compile=False, safe_mode=True)
    except Exception:  # lambdas and some subclasses can only be rebuilt by their own code
        side.model.load_weights(path)
        return side
    return replace(side, model=model)
