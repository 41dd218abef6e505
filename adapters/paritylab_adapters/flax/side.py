"""An NNX module, a linen module with its variables, or a JAX function, as a side."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import flax
import jax
from flax import errors, linen, nnx
from flax.traverse_util import flatten_dict

from paritylab.core.errors import ParityError
from paritylab.sides.base import Feed, InputSpec, Profile, Side
from paritylab.tape import Tape
from paritylab_adapters.compiling import uses_compiler
from paritylab_adapters.configs import ranges_of
from paritylab_adapters.eager.side import arguments, guess_input, profile_of
from paritylab_adapters.flax.capture import JaxCapture
from paritylab_adapters.flax.modules import nnx_modules, untouched, watching_linen, watching_nnx
from paritylab_adapters.flax.tensors import JaxTensors, to_jax

TENSORS = JaxTensors()
_FRAMEWORK = ("flax", "jax", "jaxlib")


@dataclass
class FlaxSide(Side):
    model: Any
    variables: Mapping[str, Any] | None = None  # a linen module's
    first_input: InputSpec | None = None
    tensors = TENSORS
    _options: dict[str, Any] | None = field(default=None, init=False, repr=False)

    def profile(self) -> Profile:
        roots = [self.model, *nnx_modules(self.model).values()]
        return replace(
            profile_of("flax", self._signed(), self.first_input or self._guess_input()),
            runs_optimised=uses_compiler(roots, _is_jitted, "jit", _FRAMEWORK),
            ranges=ranges_of(self.model),
        )

    def versions(self) -> dict[str, str]:
        return {**super().versions(), "flax": flax.__version__, "jax": jax.__version__}

    def run(self, feed: Feed, tape: Tape) -> None:
        with untouched(nnx_modules(self.model)):
            tape.outputs(self.forward(feed, tape))

    def run_unobserved(self, feed: Feed, tape: Tape) -> None:
        args, kwargs = arguments(self._signed(), feed, tape, to_jax)
        with untouched(nnx_modules(self.model)):
            tape.outputs(self.call(self._needed_options(args, kwargs), args, kwargs))

    def forward(self, feed: Feed, tape: Tape) -> Any:
        """Call the model on `feed` with `tape` watching."""
        args, kwargs = arguments(self._signed(), feed, tape, to_jax)
        options = self._needed_options(args, kwargs)
        with self.watched(tape):
            return self.call(options, args, kwargs)

    @contextmanager
    def watched(self, tape: Tape) -> Iterator[None]:
        capture = JaxCapture(tape)
        with (
            watching_linen(capture),
            watching_nnx(capture, nnx_modules(self.model)),
            capture.running(),
        ):
            yield

    def call(self, options: Mapping[str, Any], args: Any, kwargs: Any) -> Any:
        """The model's result. `options` are for a linen module's `apply`."""
        if self.variables is None:
            return self.model(*args, **kwargs)
        keywords = {**options, **kwargs}
        result = self.model.apply(self.variables, *args, **keywords)
        return result if keywords.get("mutable", False) is False else result[0]

    def _needed_options(self, args: Any, kwargs: Any) -> dict[str, Any]:
        """Only those that the module fails without, since it may act on being given them."""
        options: dict[str, Any] = {}
        while self.variables is not None and self._options is None:
            try:
                with jax.disable_jit():
                    self.call(options, args, kwargs)
                self._options = options
            except errors.FlaxError as error:
                needed = "rngs" if isinstance(error, errors.InvalidRngError) else "mutable"
                if needed not in options:
                    options[needed] = training_options()[needed]
                else:
                    break
            except Exception:  # the recorded run will fail likewise, and can say in which layer
                break
        return self._options or options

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


def training_options() -> dict[str, Any]:
    """What linen's `apply` needs to update statistics and to draw dropout masks."""
    return {"mutable": flax.core.DenyList("params"), "rngs": {"dropout": jax.random.key(0)}}


def _is_jitted(thing: Any) -> bool:
    """Much of JAX's own library is jitted too, and does not count."""
    lifted = isinstance(thing, type) and thing.__name__.startswith("Jit")  # by linen.jit
    if lifted or isinstance(thing, jax.stages.Compiled):
        return True
    jitted = not isinstance(thing, type) and callable(thing) and hasattr(type(thing), "lower")
    return jitted and str(thing.__module__).partition(".")[0] not in _FRAMEWORK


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
