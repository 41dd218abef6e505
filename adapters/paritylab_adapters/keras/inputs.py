"""What inputs a Keras model takes, and a feed as its arguments."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import keras

from paritylab.core.arrays import is_float, leaves, map_leaves
from paritylab.core.layouts import layout_name
from paritylab.sides.base import Feed, InputSpec
from paritylab_adapters.keras.describe.spatial import channels_last


def declared_inputs(model: Any) -> Any:
    """The inputs of a functional or built sequential model, in their structure. Otherwise None."""
    return getattr(getattr(model, "_functional", None) or model, "_inputs_struct", None)


def input_specs(
    function: Callable[..., Any], declared: Any, models: Sequence[Any]
) -> tuple[InputSpec, ...]:
    ordered = [layer for model in models for layer in _in_order(model)]
    learned = next((layer for layer in ordered if layer.weights), None)
    vocabulary = learned.input_dim if isinstance(learned, keras.layers.Embedding) else None
    layers = (layer for model in models for layer in model._flatten_layers())
    windowed = next(
        (x for x in layers if hasattr(x, "kernel_size") or hasattr(x, "pool_size")), None
    )

    def spec(name: str, shape: Any, dtype: str) -> InputSpec:
        rank = len(shape) if shape else len(getattr(windowed, "strides", ())) + 2
        layout = layout_name(rank, channels_last(windowed)) if windowed or rank == 3 else None
        return InputSpec(name, shape and tuple(shape), dtype, layout, vocabulary)

    if declared is not None:
        named = isinstance(declared, dict)
        return tuple(
            spec(path if named else x.name, x.shape, x.dtype)
            for path, x in leaves(declared).items()
        )
    parameters = inspect.signature(function).parameters.values()
    names = [
        p.name for p in parameters if p.default is p.empty and p.kind == p.POSITIONAL_OR_KEYWORD
    ] or [""]
    built = getattr(models[0], "_build_shapes_dict", None) or {} if len(models) == 1 else {}
    shape = next(iter(built.values())) if len(built) == len(names) == 1 else None
    flat = isinstance(shape, tuple) and all(n is None or isinstance(n, int) for n in shape)
    first = spec(names[0], None, "int32" if vocabulary else "float32")
    if flat and shape:
        usual = tuple(n or 1 for n in shape)
        first = replace(spec(names[0], shape, first.dtype), shape=None, usual=usual)
    return (first, *map(InputSpec, names[1:]))


def _in_order(layer: Any) -> Iterator[Any]:
    children = [child for child in layer._layers if child is not layer]
    if not children or isinstance(layer, keras.layers.RNN):
        yield layer
    for child in children:
        yield from _in_order(child)


def arguments(
    feed: Feed,
    inputs: Sequence[InputSpec],
    declared: Any,
    floats: str,
    declare: Callable[[str, Any], Any],
) -> tuple[Any, Any]:
    """`floats` is the type for floating-point inputs that declare none. `declare` sees each input."""
    specs = {spec.name: spec for spec in inputs} | {str(i): spec for i, spec in enumerate(inputs)}

    def convert(name: str, array: Any) -> Any:
        spec, dtype = specs.get(name), floats if is_float(array.dtype) else None
        dtype = spec.dtype if spec and declared is not None else dtype
        tensor = keras.ops.convert_to_tensor(array.astype(dtype or array.dtype), dtype)
        return declare(spec.name if spec else name, tensor)

    fed = feed.map(convert)
    if declared is not None:
        by_name = [fed.kwargs.get(spec.name) for spec in inputs]
        given = by_name if fed.kwargs else list(leaves(fed.args).values())
        if len(given) != len(inputs) or any(tensor is None for tensor in given):
            names = ", ".join(spec.name for spec in inputs)
            raise ValueError(f"The model takes these inputs: {names}.")
        ordered = iter(given)
        return (map_leaves(lambda *_: next(ordered), declared),), {}
    as_given = len(inputs) > 1 or len(fed.args) == 1 or inputs[0].name in fed.kwargs
    if as_given or (fed.args and fed.kwargs):
        return fed.args, fed.kwargs
    return (dict(fed.kwargs) or list(fed.args),), {}
