"""An NNX module, a linen module with its variables, or a JAX function, as a side."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import flax
import jax
from flax import linen, nnx
from flax.traverse_util import flatten_dict

from paritylab.core.errors import ParityError
from paritylab.sides.base import Feed, InputSpec, Profile, Side
from paritylab.tape import Tape
from paritylab_adapters.eager.side import arguments, guess_input, profile_of
from paritylab_adapters.flax.capture import JaxCapture
from paritylab_adapters.flax.modules import nnx_modules, untouched, watching_linen, watching_nnx
from paritylab_adapters.flax.tensors import JaxTensors, to_jax

TENSORS = JaxTensors()


@dataclass
class FlaxSide(Side):
    model: Any
    variables: Mapping[str, Any] | None = None  # a linen module's
    first_input: InputSpec | None = None
    tensors = TENSORS

    def profile(self) -> Profile:
        return profile_of("flax", self._signed(), self.first_input or self._guess_input())

    def versions(self) -> dict[str, str]:
        return {**super().versions(), "flax": flax.__version__, "jax": jax.__version__}

    def run(self, feed: Feed, tape: Tape) -> None:
        with untouched(nnx_modules(self.model)):
            tape.outputs(self.forward(feed, tape))

    def forward(self, feed: Feed, tape: Tape) -> Any:
        """Call the model on `feed` with `tape` watching."""
        args, kwargs = arguments(self._signed(), feed, tape, to_jax)
        with self.watched(tape):
            return self.call(*args, **kwargs)[0]

    @contextmanager
    def watched(self, tape: Tape) -> Iterator[None]:
        capture = JaxCapture(tape)
        with (
            watching_linen(capture),
            watching_nnx(capture, nnx_modules(self.model)),
            capture.running(),
        ):
            yield

    def call(self, *args: Any, **kwargs: Any) -> tuple[Any, Mapping[str, Any]]:
        """The result, and a linen module's other collections as the call left them."""
        if self.variables is None:
            return self.model(*args, **kwargs), {}
        options = {"mutable": flax.core.DenyList("params"), "rngs": {"dropout": jax.random.key(0)}}
        result, state = self.model.apply(self.variables, *args, **options | kwargs)
        return result, state

    def _signed(self) -> Any:
        return (
            self.model.__call__ if isinstance(self.model, linen.Module | nnx.Module) else self.model
        )

    def _guess_input(self) -> InputSpec:
        if self.variables is None:
            modules = nnx_modules(self.model).values()
            tables = [m.embedding.shape for m in modules if isinstance(m, nnx.Embed)]
            return guess_input(tables, (m.kernel.shape for m in modules if isinstance(m, nnx.Conv)))
        found = flatten_dict(linen.meta.unbox(self.variables.get("params", {}))).items()
        return guess_input(
            (weight.shape for path, weight in found if path[-1] == "embedding"),
            # A kernel with three axes may as well be a dense layer's, with an axis of heads.
            (weight.shape for path, weight in found if path[-1] == "kernel" and weight.ndim > 3),
        )


def wrap(model: Any) -> FlaxSide:
    if isinstance(model, linen.Module) and model.scope is not None:
        model = model.unbind()
    module, *rest = model if isinstance(model, tuple) else (model,)
    if not rest and callable(module) and not isinstance(module, linen.Module):
        return FlaxSide(module)
    if not (isinstance(module, linen.Module) and len(rest) == 1 and isinstance(rest[0], Mapping)):
        raise ParityError(
            f"This {type(module).__name__} cannot be run as it is. Give a linen module with its "
            "weights, as (module, variables) or module.bind(variables); or an NNX module that has "
            "a __call__; or a function."
        )
    whole = not rest[0] or "params" in rest[0] or "batch_stats" in rest[0]
    return FlaxSide(module, rest[0] if whole else {"params": rest[0]})
