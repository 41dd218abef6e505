"""An MLX module, or a function that calls some, as a side."""

from dataclasses import dataclass
from typing import Any

import mlx.core as mx
from mlx import nn

from paritylab.core.errors import ParityError
from paritylab.registry import referenced
from paritylab.sides.base import Feed, InputSpec, Profile, Side
from paritylab.tape import Tape
from paritylab_adapters.eager.modules import modules_of, watching_modules
from paritylab_adapters.eager.side import arguments, guess_input, profile_of
from paritylab_adapters.mlx.capture import MlxCapture
from paritylab_adapters.mlx.layers import LAYERS
from paritylab_adapters.mlx.tensors import MlxTensors, to_mlx
from paritylab_adapters.restoring import restoring

TENSORS = MlxTensors()


@dataclass
class MlxSide(Side):
    model: Any
    first_input: InputSpec | None = None
    tensors = TENSORS

    def modules(self) -> dict[str, Any]:
        return modules_of(self.model, nn.Module, lambda root: dict(root.named_modules()))

    def profile(self) -> Profile:
        modules = self.modules().values()
        tables = (m.weight.shape for m in modules if isinstance(m, nn.Embedding))
        kernels = (
            m.weight.shape for m in modules if isinstance(m, nn.Conv1d | nn.Conv2d | nn.Conv3d)
        )
        return profile_of("mlx", self.model, self.first_input or guess_input(tables, kernels))

    def versions(self) -> dict[str, str]:
        return {**super().versions(), "mlx": mx.__version__}

    def run(self, feed: Feed, tape: Tape) -> None:
        modules, capture = self.modules(), MlxCapture(tape)
        args, kwargs = arguments(self.model, feed, tape, to_mlx)
        states = [state for module in modules.values() for state in (module, vars(module))]
        capture.are_constant(capture.tensors_in([states, referenced(self.model)]))
        capture.are_values((args, kwargs))
        with restoring(states), watching_modules(capture, modules, LAYERS), capture.running():
            result = self.model(*args, **kwargs)
            with capture.quiet():
                tape.outputs(capture.recognised(result))


def wrap(model: Any) -> MlxSide:
    if not callable(model):
        raise ParityError(f"This {type(model).__name__} cannot be called. Give it a __call__.")
    return MlxSide(model)
