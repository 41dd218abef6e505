"""A Keras model or layer, or a function that calls some, as a side."""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import keras

from paritylab.core.arrays import Array, is_float, leaves, map_leaves
from paritylab.core.layouts import layout_name
from paritylab.registry import referenced
from paritylab.sides.base import Feed, InputSpec, Profile, Side
from paritylab.tape import Tape
from paritylab_adapters.keras.capture import Capture
from paritylab_adapters.keras.describe.recurrent import is_recurrent
from paritylab_adapters.keras.describe.spatial import channels_last
from paritylab_adapters.keras.tensors import KerasTensors
from paritylab_adapters.restoring import restoring

TENSORS = KerasTensors()


@dataclass
class KerasSide(Side):
    model: Any
    function: Callable[..., Any] | None = None  # called instead of the model, whose layers it uses
    first_input: InputSpec | None = None
    tensors = TENSORS

    def profile(self) -> Profile:
        parameters = inspect.signature(self.function or self.model.call).parameters.values()
        optional = (
            p.name for p in parameters if p.default is not p.empty and self._declared() is None
        )
        inputs = (self.first_input,) if self.first_input else self._inputs()
        return Profile("keras", inputs, optional=tuple(optional))

    def versions(self) -> dict[str, str]:
        return {**super().versions(), "keras": f"{keras.__version__} on {keras.backend.backend()}"}

    def run(self, feed: Feed, tape: Tape) -> None:
        with self.untouched(feed):
            tape.outputs(self.forward(feed, tape))

    def forward(self, feed: Feed, tape: Tape, **keywords: Any) -> Any:
        """Call the model on `feed` with `tape` watching."""
        args, kwargs = self._arguments(feed, tape.input)
        capture = Capture(self.model, tape)
        if not isinstance(self.model, keras.Model) and (
            len(self._layers()) == 1 or is_recurrent(self.model)
        ):
            capture.owners[0] = None  # a lone layer is its own first layer
        with capture.running():
            return (self.function or self.model)(*args, **kwargs, **keywords)

    @contextmanager
    def untouched(self, feed: Feed) -> Iterator[None]:
        """Build the model if it is not, and afterwards restore what a call may update."""
        if not all(layer.built for layer in self._layers()[:1]):
            args, kwargs = self._arguments(feed, lambda _, tensor: tensor)
            (self.function or self.model)(*args, **kwargs)
        # A layer that this call builds must keep its new weights.
        with restoring(vars(layer) for layer in self._layers() if layer.built) as held:
            state = self.model.non_trainable_variables if self._layers() else []
            state += [v for v in held if _is_tensorflow_state(v)]
            state += [
                v
                for layer in self._layers()
                for v in leaves(getattr(layer, "states", None)).values()
                if v is not None
            ]
            with _keeping(state):
                yield

    def _layers(self) -> list[Any]:
        return list(self.model._flatten_layers()) if self.model is not None else []

    def _declared(self) -> Any:
        """The inputs of a functional or built sequential model, in their structure."""
        functional = getattr(self.model, "_functional", None) or self.model
        return None if self.function else getattr(functional, "_inputs_struct", None)

    def _inputs(self) -> tuple[InputSpec, ...]:
        layers = self._layers()
        learned = (
            next((layer for layer in _in_order(self.model) if layer.weights), None)
            if layers
            else None
        )
        vocabulary = learned.input_dim if isinstance(learned, keras.layers.Embedding) else None
        windowed = next(
            (
                layer
                for layer in layers
                if hasattr(layer, "kernel_size") or hasattr(layer, "pool_size")
            ),
            None,
        )

        def spec(name: str, shape: Any, dtype: str) -> InputSpec:
            rank = len(shape) if shape else len(getattr(windowed, "strides", ())) + 2
            layout = layout_name(rank, channels_last(windowed)) if windowed or rank == 3 else None
            return InputSpec(name, shape and tuple(shape), dtype, layout, vocabulary)

        if (declared := self._declared()) is not None:
            named = isinstance(declared, dict)
            return tuple(
                spec(path if named else x.name, x.shape, x.dtype)
                for path, x in leaves(declared).items()
            )
        parameters = inspect.signature(self.function or self.model.call).parameters.values()
        names = [
            p.name for p in parameters if p.default is p.empty and p.kind == p.POSITIONAL_OR_KEYWORD
        ] or [""]
        built = getattr(self.model, "_build_shapes_dict", None) or {}
        shape = next(iter(built.values())) if len(built) == len(names) == 1 else None
        flat = isinstance(shape, tuple) and all(n is None or isinstance(n, int) for n in shape)
        first = spec(names[0], None, "int32" if vocabulary else "float32")
        if flat and shape:
            first = replace(
                spec(names[0], shape, first.dtype), shape=None, usual=tuple(n or 1 for n in shape)
            )
        return (first, *map(InputSpec, names[1:]))

    def _arguments(self, feed: Feed, declare: Callable[[str, Any], Any]) -> tuple[Any, Any]:
        declared, inputs = self._declared(), self._inputs()
        specs = {spec.name: spec for spec in inputs} | {
            str(i): spec for i, spec in enumerate(inputs)
        }

        def convert(name: str, array: Array) -> Any:
            spec = specs.get(name)
            floats = (
                getattr(self.model, "variable_dtype", "float32") if is_float(array.dtype) else None
            )
            dtype = spec.dtype if spec and declared is not None else floats
            tensor = keras.ops.convert_to_tensor(array.astype(dtype or array.dtype), dtype)
            return declare(spec.name if spec else name, tensor)

        fed = feed.map(convert)
        if declared is not None:
            given = (
                [fed.kwargs.get(spec.name) for spec in inputs]
                if fed.kwargs
                else list(leaves(fed.args).values())
            )
            if len(given) != len(inputs) or any(tensor is None for tensor in given):
                raise ValueError(
                    f"The model takes these inputs: {', '.join(spec.name for spec in inputs)}."
                )
            ordered = iter(given)
            return (map_leaves(lambda *_: next(ordered), declared),), {}
        if (
            len(inputs) > 1
            or len(fed.args) == 1
            or (fed.args and fed.kwargs)
            or inputs[0].name in fed.kwargs
        ):
            return fed.args, fed.kwargs
        return (dict(fed.kwargs) or list(fed.args),), {}


def _in_order(layer: Any) -> Iterator[Any]:
    children = [child for child in layer._layers if child is not layer]
    if not children or isinstance(layer, keras.layers.RNN):
        yield layer
    for child in children:
        yield from _in_order(child)


def wrap(model: Any) -> KerasSide:
    if isinstance(model, keras.Layer):
        return KerasSide(model)
    return KerasSide(
        next((m for m in referenced(model).values() if isinstance(m, keras.Layer)), None), model
    )


def _is_tensorflow_state(thing: Any) -> bool:
    """A `tf.Variable`, which Keras does not count among a model's own."""
    tf = sys.modules.get("tensorflow")  # another backend may not have it installed
    return tf is not None and isinstance(thing, tf.Variable) and not thing.trainable


@contextmanager
def _keeping(variables: list[Any]) -> Iterator[None]:
    # Only the torch backend and TensorFlow write a variable in place, so a copy is needed.
    saved = [keras.ops.convert_to_numpy(variable).copy() for variable in variables]
    try:
        yield
    finally:
        for variable, value in zip(variables, saved):
            if keras.ops.convert_to_numpy(variable).tobytes() != value.tobytes():
                variable.assign(value)
