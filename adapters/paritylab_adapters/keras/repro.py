"""How a test that `--repro` writes finds and calls a Keras layer, or a span of a model's graph."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from paritylab.core.arrays import Array
from paritylab.graph import Trace
from paritylab.sides.base import Feed
from paritylab.sides.parts.repro import Spelling
from paritylab_adapters.keras.side import KerasSide
from paritylab_adapters.keras.tensors import read


def select(port: Any, path: str, starts: Any = ()) -> Any:
    """The layer or, with `starts`, all from the outputs of those layers (or inputs) up to it."""
    if starts:
        inputs = [port.inputs[x] if isinstance(x, int) else select(port, x).output for x in starts]
        return keras.Model(inputs, select(port, path).output)
    if not path:
        return port
    attributes = {**vars(port), **vars(port).get("_modules", {})}
    held = {name.lstrip("_"): x for name, x in attributes.items() if isinstance(x, keras.Layer)}
    held |= {layer.name: layer for layer in port._flatten_layers(False, recursive=False)}
    name = max((name for name in held if f"{path}.".startswith(f"{name}.")), key=len)
    return select(held[name], path[len(name) + 1 :])


def tensor(values: Any, dtype: str) -> Any:
    return keras.ops.cast(values, dtype)


def array(result: Any) -> Any:
    return np.asarray(keras.ops.convert_to_numpy(result), np.float64)


def variables(part: Any) -> dict[str, Any]:
    """By the order of the layers that hold them, since automatic names can change."""
    held = (x._trainable_variables + x._non_trainable_variables for x in part._flatten_layers())
    return {f"{at}.{each.name}": each for at, own in enumerate(filter(None, held)) for each in own}


def write_weights(part: Any, weights: dict[str, Any]) -> None:
    for name, variable in variables(part).items():
        variable.assign(weights.get(name, variable))


def _read_weights(part: Any) -> dict[str, Array]:
    return {name: read(variable) for name, variable in variables(part).items()}


def _span(
    side: KerasSide, feed: Feed, trace: Trace, starts: Sequence[str], end: str
) -> tuple[Any, ...]:
    inputs = {call.outputs[0]: index for index, call in enumerate(trace.of_kind("input"))}
    # The innermost layer that gives each value comes first among the scopes.
    layers = {key: name for name, scope in [*trace.scopes.items()][::-1] for key in scope.outputs}
    return layers[end], [inputs[key] if key in inputs else layers[key] for key in starts]


def _loading(side: KerasSide, label: str, file: str) -> tuple[str, ...]:
    return (f"keras.saving.load_model({file}, compile=False, safe_mode=True)",)


SPELLING = Spelling(
    ("import keras",),
    select,
    tensor,
    array,
    port_of=lambda side: side.function or side.model,
    untouched=KerasSide.untouched,
    # Automatic names count up through a process, so each test starts them afresh.
    before_loading=("keras.utils.clear_session(free_memory=False)",),
    loading=_loading,
    read_weights=_read_weights,
    write_weights=(write_weights, variables),
    span=_span,
)
