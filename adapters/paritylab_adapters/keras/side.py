"""A Keras model or layer, or a function that calls some, as a side."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import keras

from paritylab.sides.base import Feed, InputSpec, Profile, Side
from paritylab.tape import Tape
from paritylab_adapters.configs import ranges_in
from paritylab_adapters.keras import functions, state
from paritylab_adapters.keras.backends import TENSORS as TENSORS
from paritylab_adapters.keras.capture import Capture
from paritylab_adapters.keras.describe.recurrent import is_recurrent
from paritylab_adapters.keras.inputs import arguments, declared_inputs, input_specs
from paritylab_adapters.keras.tensors import read


@dataclass
class KerasSide(Side):
    model: Any  # None for a function that calls no model, or several
    function: Callable[..., Any] | None = None  # called instead of the model, whose layers it uses
    first_input: InputSpec | None = None
    several: Mapping[str, Any] = field(default_factory=dict)  # such a function's models, by name
    tensors = TENSORS

    @property
    def models(self) -> Mapping[str, Any]:
        """By the name that their layers' names begin with."""
        return self.several if self.model is None else {"": self.model}

    def layers(self) -> list[Any]:
        found = (layer for model in self.models.values() for layer in model._flatten_layers())
        return list({id(layer): layer for layer in found}.values())

    def profile(self) -> Profile:
        parameters = inspect.signature(self.function or self.model.call).parameters.values()
        optional = tuple(p.name for p in parameters if p.default is not p.empty)
        compiled = self._is_compiled() or functions.compiled_code(self.function, self.layers())
        predicts = self.function and functions.calls_predict(self.function)
        return Profile(
            "keras",
            (self.first_input,) if self.first_input else self._inputs(),
            sees_every_op=True,
            ranges=ranges_in(getattr(getattr(self.model, "backbone", self.model), "__dict__", {})),
            optional=optional if self._declared() is None else (),
            runs_optimised=bool(compiled or predicts),
        )

    def versions(self) -> dict[str, str]:
        return {**super().versions(), "keras": f"{keras.__version__} on {keras.backend.backend()}"}

    def prepare(self, text: Sequence[str], file: Path | None) -> Feed | None:
        """The tokens that a keras-hub model's own preprocessor makes."""
        preprocessor = getattr(self.model, "preprocessor", None)
        if not text or preprocessor is None or getattr(preprocessor, "tokenizer", None) is None:
            return None
        made = getattr(preprocessor, "generate_preprocess", preprocessor)(list(text))
        arrays = {name: read(tensor) for name, tensor in made.items()}
        if "padding_mask" not in arrays:
            return None
        used = arrays["padding_mask"].any(0)  # it pads to the longest text that the model takes
        return Feed(kwargs={name: array[:, used] for name, array in arrays.items()})

    def run(self, feed: Feed, tape: Tape) -> None:
        with self.untouched(feed):
            tape.outputs(self.forward(feed, tape))

    def run_unobserved(self, feed: Feed, tape: Tape) -> None:
        args, kwargs = self._arguments(feed)
        if self._is_compiled() and len(args) == 1 and not kwargs:
            # Keras compiles by default on JAX, also a model that cannot be traced and so is called.
            with suppress(Exception), self.untouched(feed):
                return tape.outputs(self.model.predict_on_batch(*args))
        with self.untouched(feed):
            return tape.outputs((self.function or self.model)(*args, **kwargs))

    def forward(self, feed: Feed, tape: Tape, **keywords: Any) -> Any:
        """Call the model on `feed` with `tape` watching."""
        args, kwargs = self._arguments(feed, tape.input)
        # A lone layer is its own first layer.
        is_layer = self.model is not None and not isinstance(self.model, keras.Model)
        is_lone = is_layer and (len(self.layers()) == 1 or is_recurrent(self.model))
        capture = Capture(None if is_lone else self.model, self.several, tape)
        with capture.running():
            return capture.as_tensors((self.function or self.model)(*args, **kwargs, **keywords))

    @contextmanager
    def untouched(self, feed: Feed) -> Iterator[None]:
        """Build the model if it is not, and afterwards restore what a call may update."""
        if not all(model.built for model in self.models.values()):
            args, kwargs = self._arguments(feed)
            (self.function or self.model)(*args, **kwargs)
        with state.untouched(self.layers()):
            yield

    def _is_compiled(self) -> bool:
        """Whether `predict`, which is how a compiled model is used, would run through XLA."""
        compiled = not self.function and getattr(self.model, "compiled", False)
        return bool(compiled and self.model.jit_compile)

    def _declared(self) -> Any:
        return None if self.function else declared_inputs(self.model)

    def _inputs(self) -> tuple[InputSpec, ...]:
        function = self.function or self.model.call
        return input_specs(function, self._declared(), list(self.models.values()))

    def _arguments(
        self, feed: Feed, declare: Callable[[str, Any], Any] = lambda _, tensor: tensor
    ) -> tuple[Any, Any]:
        floats = next((model.variable_dtype for model in self.models.values()), "float32")
        return arguments(feed, self._inputs(), self._declared(), floats, declare)


def wrap(model: Any) -> KerasSide:
    if isinstance(model, keras.Layer):
        return KerasSide(model)
    found = functions.models_in(model)
    if len(found) == 1:
        return KerasSide(next(iter(found.values())), model)
    return KerasSide(None, model, several=found)
