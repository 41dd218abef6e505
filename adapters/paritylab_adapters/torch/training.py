"""A torch model in training mode."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import checkpoint

from paritylab.core.arrays import Array
from paritylab.sides.base import Feed
from paritylab.sides.parts.randomness import FixedRandomness
from paritylab.sides.parts.training import TrainingSide, Weight
from paritylab.sides.parts.update_rules import Rule
from paritylab.tape import Tape
from paritylab_adapters.eager.patching import hooked_body
from paritylab_adapters.torch import optimizers
from paritylab_adapters.torch.reading import to_torch
from paritylab_adapters.torch.side import declare_outputs
from paritylab_adapters.torch.state import untouched
from paritylab_adapters.torch.training_graph import TorchGraph, differentiate

_CHECKPOINT_OPTIONS = {
    *inspect.getfullargspec(inspect.unwrap(checkpoint)).kwonlyargs,
    "preserve_rng_state",
}
_SELU = 1.7580993408473766  # what alpha dropout puts in place of a dropped value, negated


def _without_checkpoint(_: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Checkpointing changes no value, and would run its block again where no hook sees it."""
    return function(*args, **{k: x for k, x in kwargs.items() if k not in _CHECKPOINT_OPTIONS})


class Trainer(TrainingSide):
    @contextmanager
    def training(self, feed: Feed) -> Iterator[None]:
        model = self.side.model
        with untouched(model), torch.inference_mode(False), torch.no_grad():
            # A model that is training already keeps the parts that its owner put in eval mode.
            for part in [model] if type(model) is not torch.nn.Module else model.children():
                if not part.training:
                    part.train()
            yield

    def forward(self, feed: Feed, tape: Tape) -> None:
        with _Loaded(self.randomness), hooked_body(inspect.unwrap(checkpoint), _without_checkpoint):
            result = self.side.forward(feed, tape)
        declare_outputs(tape, result)

    def graph(self) -> TorchGraph:
        return TorchGraph(dict(self.side.model.named_parameters()))

    def weights(self) -> dict[str, Weight]:
        held = dict(self.side.model.named_parameters()) | dict(self.side.model.named_buffers())
        return {name: Weight(self.tensors.read(w), w.requires_grad) for name, w in held.items()}

    def statistics(self) -> dict[str, Array]:
        with torch._C.DisableTorchFunction():
            return {
                name: self.tensors.read(buffer).copy()
                for name, buffer in self.side.model.named_buffers()
                if buffer.ndim == 1 and buffer.is_floating_point()
            }

    def differentiate(self, loss: Callable[[Any, Any], Any], x: Array, targets: Array) -> Any:
        device = next((weight.device for weight in self.side.model.parameters()), None)
        outputs, labels = (to_torch(array.copy()).to(device) for array in (x, targets))
        return differentiate(lambda given: loss(given, labels), outputs)

    def groups(self, optimizer: Any) -> Mapping[str, Any]:
        return optimizers.groups(optimizer, self.side.model)

    def optimize(self, optimizer: Any, weight: str, start: Array, gradients: Array) -> Array:
        return optimizers.optimize(optimizer, self.groups(optimizer)[weight], start, gradients)

    def rule(self, optimizer: Any, weight: str) -> Rule | None:
        return optimizers.rule(optimizer, self.groups(optimizer)[weight])


def _two(args: Any, kwargs: Any, first: str, second: str) -> list[Any]:
    """The two parameters of a distribution, which are 0 and 1 unless they are given."""
    usual = [kwargs.get(first, 0.0), kwargs.get(second, 1.0)]
    return [*args[:2], *usual[len(args) :]]


class _Loaded(TorchFunctionMode):
    """Answers torch's random functions from the randomness."""

    def __init__(self, randomness: FixedRandomness) -> None:
        super().__init__()
        self.randomness = randomness

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if "dropout" in name:
            return self._dropout(name, *args, **kwargs)
        if name == "scaled_dot_product_attention":
            rate = args[4] if len(args) > 4 else kwargs.get("dropout_p", 0.0)
            args = (*args[:4], 0.0, *args[5:]) if len(args) > 4 else args
            result = func(*args, **{k: v for k, v in kwargs.items() if k != "dropout_p"})
            size = math.prod(result.shape[:-1]) * args[1].shape[-2] if args[1:] else 0
            return result * self.randomness.mask(rate, size) if rate else result
        if name in ("bernoulli", "bernoulli_"):
            chance = args[1] if len(args) > 1 else kwargs.get("p", 0.5 if "_" in name else args[0])
            self.randomness.mask(
                1 - float(torch.as_tensor(chance).detach().double().mean()), args[0].numel()
            )
            return func(*args, **kwargs).fill_(1)
        result = func(*args, **kwargs)
        if name in ("rand", "rand_like", "uniform_"):
            low, high = _two(args[1:] if name == "uniform_" else (), kwargs, "from", "to")
            return result.copy_(
                low + (high - low) * to_torch(self.randomness.uniform(tuple(result.shape)))
            )
        if name in ("randn", "randn_like"):
            return result.fill_(1)
        if name in ("normal", "normal_"):
            mean, std = _two(args[name == "normal_" :], kwargs, "mean", "std")
            return result.copy_(torch.as_tensor(mean + std))
        return result

    def _dropout(
        self,
        name: str,
        input: Any,
        p: float = 0.5,
        training: bool = True,
        inplace: bool = False,
        train: bool = True,
    ) -> Any:
        if not (training and train and p):
            return input
        by_channel = name.startswith("feature") or name.endswith("d")
        scale = self.randomness.mask(p, math.prod(input.shape[:2] if by_channel else input.shape))
        if "alpha" in name:
            return (input + _SELU * p) * math.sqrt(scale / (1 + p * _SELU**2))
        return input.mul_(scale) if inplace or name.endswith("_") else input * scale
