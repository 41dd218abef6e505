"""A torch module, or a function that calls some, as a side."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch

from paritylab.core.arrays import Array, Tensor
from paritylab.core.errors import ParityError, first_line
from paritylab.core.layouts import layout_name
from paritylab.registry import referenced
from paritylab.sides.base import Feed, InputSpec, Profile, Side
from paritylab.tape import Tape, unmarked
from paritylab_adapters.configs import ranges_of
from paritylab_adapters.eager.side import arguments, profile_of
from paritylab_adapters.torch.capture import TorchCapture
from paritylab_adapters.torch.compiled import miscompiled_part, runs_optimised
from paritylab_adapters.torch.reading import to_torch
from paritylab_adapters.torch.state import is_at_rest, untouched
from paritylab_adapters.torch.tensors import TorchTensors

TENSORS = TorchTensors()
_WORTH_LENDING = 1 << 14  # elements


@dataclass
class TorchSide(Side):
    model: Any
    function: Callable[..., Any] | None = None  # called instead of the model, whose layers it uses
    first_input: InputSpec | None = None
    capture = TorchCapture

    def __post_init__(self) -> None:
        self.tensors: TorchTensors = TorchTensors()

    def profile(self) -> Profile:
        profile = profile_of("torch", self.signed, self.first_input or _guess_input(self.model))
        device = next((str(t.device) for t in self.model.parameters()), "cpu")
        return replace(
            profile,
            device=device,
            ranges=ranges_of(self.model),
            runs_optimised=runs_optimised(self.model, self.function),
        )

    def refer_to(self, weight: Array) -> Tensor | None:
        is_lent = self.lends_weights and weight.size >= _WORTH_LENDING
        return weight if is_lent and is_at_rest(weight.ctypes.data) else None

    def move_to(self, device: str) -> None:
        try:
            self.model.to(device)
        except (RuntimeError, AssertionError) as error:
            reason = first_line(error)
            raise ParityError(f"Cannot use --device {device}: {reason}. Choose another.") from None

    def versions(self) -> dict[str, str]:
        return {**super().versions(), "torch": str(torch.__version__)}

    def run(self, feed: Feed, tape: Tape) -> None:
        with self._inference():
            declare_outputs(tape, self.forward(feed, tape))

    def run_unobserved(self, feed: Feed, tape: Tape) -> None:
        with self._inference(compiled=True):
            declare_outputs(tape, self.forward(feed, tape, observed=False))

    def miscompiled_part(self, feed: Feed, differs: Callable[[Array, Array], bool]) -> str | None:
        def run() -> None:
            self.forward(feed, Tape(self.tensors, lambda *_: None), observed=False)

        return miscompiled_part(self.model, self.function, run, self._inference, differs)

    @contextmanager
    def _inference(self, compiled: bool = False) -> Iterator[None]:
        with untouched(self.model, compiled), torch.inference_mode(False), torch.no_grad():
            yield

    def forward(self, feed: Feed, tape: Tape, observed: bool = True) -> Any:
        """Call the model on `feed`, with `tape` watching if it is `observed`."""
        like = next((t for t in self.model.parameters() if t.is_floating_point()), None)

        def to_tensor(array: Array) -> Any:
            tensor = to_torch(array.copy())
            if like is None:
                return tensor
            return tensor.to(like.device, like.dtype if tensor.is_floating_point() else None)

        args, kwargs = arguments(self.signed, feed, tape, to_tensor)
        call = self.function or self.model
        if not observed:
            with unmarked():
                return call(*args, **kwargs)
        capture = self.capture(tape)
        with capture.running(self.model, self.function):
            result = call(*args, **kwargs)
            with capture.quiet():
                return capture.recognised(result)

    @property
    def signed(self) -> Any:
        """The function whose parameters name the inputs."""
        return self.function or getattr(self.model, "_orig_mod", self.model).forward


def declare_outputs(tape: Tape, result: Any) -> None:
    """A transformers model returns its main result first, and ports often leave out the rest."""
    tape.outputs(result, optional=list(result)[1:] if hasattr(result, "to_tuple") else [])


def _guess_input(model: Any) -> InputSpec:
    """From the first layer with weights, and the size that timm or transformers record."""
    first = next(
        (m for m in model.modules() if next(m.parameters(recurse=False), None) is not None), None
    )
    usual = getattr(model, "pretrained_cfg", {}).get("input_size")
    usual = (1, *usual) if usual else None
    if isinstance(first, torch.nn.Embedding):
        return InputSpec(dtype="int64", vocabulary=first.num_embeddings)
    if isinstance(first, torch.nn.RNNBase):
        return InputSpec(layout="NWC" if first.batch_first else "WNC")
    if isinstance(first, torch.nn.Linear):
        return InputSpec(usual=usual)
    conv = next((m for m in model.modules() if isinstance(m, torch.nn.modules.conv._ConvNd)), None)
    if conv is None:
        return InputSpec(usual=usual)
    rank = len(conv.kernel_size) + 2
    shape = (None, conv.in_channels, *[None] * (rank - 2))
    return InputSpec(shape=shape, layout=layout_name(rank, channels_last=False), usual=usual)


def wrap(model: Any) -> TorchSide:
    side = _plain(model)
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        return side
    from paritylab_adapters.torch.distributed import spanning  # which builds on this module

    return spanning(side)


def _plain(model: Any) -> TorchSide:
    if isinstance(model, torch.nn.Module):
        return TorchSide(model)
    found = {name: m for name, m in referenced(model).items() if isinstance(m, torch.nn.Module)}
    if "self" in found or len(found) == 1:
        return TorchSide(found.get("self") or next(iter(found.values())), model)
    holder = torch.nn.Module()
    holder._modules.update(found)
    return TorchSide(holder, model)
