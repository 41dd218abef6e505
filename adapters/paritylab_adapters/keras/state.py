"""Put back whatever a call changes in Keras layers."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import keras

from paritylab.core.arrays import Array, leaves
from paritylab_adapters.keras.hooks import hooked_method
from paritylab_adapters.keras.tensors import read
from paritylab_adapters.restoring import restoring


@contextmanager
def untouched(layers: Sequence[Any]) -> Iterator[None]:
    """Restores attributes, statistics, RNN states, seeds, and any weight that `call` assigns."""
    # A layer that this call builds must keep its new weights.
    with restoring(vars(layer) for layer in layers if layer.built) as held:
        weights = {id(v) for layer in layers for v in layer._trainable_variables}
        saved = {id(v): (v, read(v).copy()) for v in _state(layers, held)}

        def assign(original: Any, variable: Any, value: Any) -> Any:
            if id(variable) in weights and id(variable) not in saved and not _is_lent(variable):
                saved[id(variable)] = variable, read(variable).copy()
            return original(variable, value)

        try:
            with hooked_method(keras.Variable, "_direct_assign", assign):
                yield
        finally:
            for variable, value in saved.values():
                _restore(variable, value)


def _state(layers: Sequence[Any], held: Sequence[Any]) -> Iterator[Any]:
    """The variables that are meant to change, which the backend's own code may also write."""
    for layer in layers:
        yield from layer._non_trainable_variables
        yield from (generator.state for generator in layer._seed_generators)
        yield from (v for metric in layer._metrics for v in metric.variables)
        yield from (v for v in leaves(getattr(layer, "states", None)).values() if v is not None)
    if tf := sys.modules.get("tensorflow"):  # another backend may not have it installed
        yield from (thing for thing in held if isinstance(thing, tf.Variable))


def _is_lent(variable: Any) -> bool:
    """On JAX, `predict` gives the weights away to its compiled step, and then assigns them back."""
    value = variable._value
    return value is None or (hasattr(value, "is_deleted") and bool(value.is_deleted()))


def _restore(variable: Any, value: Array) -> None:
    if read(variable).tobytes() != value.tobytes():
        variable.assign(value)
