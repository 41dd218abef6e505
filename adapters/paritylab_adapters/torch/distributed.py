"""A model that spans processes: DDP, FSDP or tensor parallelism. Every rank records it at once."""

import json
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any
from unittest.mock import patch

import torch
import torch.distributed as dist
from torch.distributed.fsdp import FSDPModule, FullyShardedDataParallel
from torch.distributed.tensor import DTensor
from torch.distributed.tensor._utils import compute_local_shape_and_global_offset
from torch.nn.parallel import DistributedDataParallel

from paritylab.core.arrays import Array
from paritylab.graph import Op, Trace, fingerprint
from paritylab.sides.base import Feed, Profile
from paritylab.tape import Tape
from paritylab_adapters.torch.capture import TorchCapture
from paritylab_adapters.torch.reading import to_numpy
from paritylab_adapters.torch.side import TorchSide
from paritylab_adapters.torch.state import untouched
from paritylab_adapters.torch.tensors import TorchTensors

_WRAPPERS = (DistributedDataParallel, FullyShardedDataParallel)
_HIDDEN_NAMES = ("_fsdp_wrapped_module", "_checkpoint_wrapped_module")
_ENGINES = ("torch.distributed", "torch.nn.parallel")


def _whole(tensor: Any) -> Any:
    """Gathering is a collective, which every rank reaches at the same point of the model."""
    tensor = tensor.full_tensor() if isinstance(tensor, DTensor) else tensor
    tensor = tensor.wait() if type(tensor).__name__ == "AsyncCollectiveTensor" else tensor
    return tensor.detach().clone()  # FSDP frees the storage once the layer has run


def _own_part(tensor: Any) -> tuple[tuple[int, int, None], ...]:
    """The slice of a DTensor that this rank holds."""
    shape, offset = compute_local_shape_and_global_offset(
        tensor.shape, tensor.device_mesh, tensor.placements
    )
    return tuple((start, start + n, None) for start, n in zip(offset, shape))


class _Gathering(TorchTensors):
    def read(self, tensor: Any) -> Array:
        return super().read(_whole(tensor))


class _Capture(TorchCapture):
    """Leaves out the engine's own traffic, and sees each DTensor whole."""

    def learn(self, root: Any, function: Any) -> None:
        super().learn(root, function)
        for module in root.modules():
            named = self.names.pop(id(module), [])
            if not isinstance(module, _WRAPPERS) and named:
                self.names[id(module)] = [(_plain_name(path), source) for path, source in named]

    @contextmanager
    def running(self, root: Any, function: Any = None) -> Iterator[None]:
        with ExitStack() as stack:
            for name in ("from_local", "to_local", "redistribute", "full_tensor"):
                watched: Any = self._watching(name, getattr(DTensor, name))
                watched = staticmethod(watched) if name == "from_local" else watched
                stack.enter_context(patch.object(DTensor, name, watched))
            stack.enter_context(super().running(root, function))
            yield

    def _watching(self, name: str, convert: Callable[..., Any]) -> Callable[..., Any]:
        def watched(x: Any, *args: Any, **kwargs: Any) -> Any:
            if (
                not self.watching or not torch._C._len_torch_function_stack()
            ):  # not the model's call
                return convert(x, *args, **kwargs)
            with self.quiet():
                y = convert(x, *args, **kwargs)
                if not self.tape.key(x):
                    self.are_constant([y])
                    return y
                return self.tape.call(name, partial(_conversion, x, y), [x], y)

        return watched

    def ignores_caller(self) -> bool:
        return _is_engines(sys._getframe(2))


def _plain_name(path: str) -> str:
    return ".".join(part for part in path.split(".") if part not in _HIDDEN_NAMES)


def _conversion(x: Any, y: Any) -> Op:
    if isinstance(x, DTensor) and x.shape != y.shape:
        return Op("slice", {"index": _own_part(x)})
    placements = [p for t in (x, y) if isinstance(t, DTensor) for p in t.placements]
    is_summed = type(x) is not type(y) and any(p.is_partial() for p in placements)
    return Op("opaque", {"type": "gather"}) if is_summed or x.shape != y.shape else Op("identity")


def _is_engines(frame: FrameType | None) -> bool:
    """Whether the distributed engine, rather than a layer, is calling a torch function."""
    while frame and (module := frame.f_globals.get("__name__", "")).startswith("torch."):
        if module.startswith(_ENGINES) or module == "torch.nn.modules.module":
            return bool(module.startswith(_ENGINES))
        frame = frame.f_back
    return False


@dataclass
class DistributedSide(TorchSide):
    """`model` is without its DDP or FSDP wrapper, so that layers keep their usual names."""

    wrapper: Any = None
    capture = _Capture

    def __post_init__(self) -> None:
        self.tensors = _Gathering()

    def profile(self) -> Profile:
        # Isolation then runs the other side again, which needs no collectives.
        return replace(super().profile(), sees_every_op=False)

    def record(self, feed: Feed, folder: Path, *args: Any, **kwargs: Any) -> Trace:
        trace = super().record(feed, folder, *args, **kwargs)
        run = [uuid.uuid4().hex]
        dist.broadcast_object_list(run)
        place = {"rank": dist.get_rank(), "ranks": dist.get_world_size(), "run": run[0]}
        told = json.dumps(place | {"shards": self._shards()})
        return replace(trace, versions={**trace.versions, "distributed": told})

    def run(self, feed: Feed, tape: Tape) -> None:
        self._reshard()
        with untouched(self.wrapper or self.model):
            super().run(feed, tape)

    def run_unobserved(self, feed: Feed, tape: Tape) -> None:
        self._reshard()
        with untouched(self.wrapper or self.model, compiled=True):
            super().run_unobserved(feed, tape)

    def forward(self, feed: Feed, tape: Tape, observed: bool = True) -> Any:
        try:
            return super().forward(feed, tape, observed)
        finally:
            self._reshard()

    def _reshard(self) -> None:
        """FSDP keeps the outermost parameters gathered for a backward pass that will not come."""
        for module in self.model.modules():
            if isinstance(module, FSDPModule):
                module.reshard()

    def _shards(self) -> dict[str, Any]:
        return {
            _plain_name(name): [_own_part(p), fingerprint([to_numpy(_whole(p.to_local()))])]
            for name, p in self.model.named_parameters()
            if isinstance(p, DTensor)
        }


def spanning(side: TorchSide) -> TorchSide:
    """The side itself, unless its model spans processes."""
    model = side.model
    if isinstance(model, _WRAPPERS):
        return DistributedSide(model.module, side.function or model, wrapper=model)
    sharded = any(isinstance(p, DTensor) for p in model.parameters())
    wrapped = any(isinstance(module, (*_WRAPPERS, FSDPModule)) for module in model.modules())
    return DistributedSide(model, side.function) if sharded or wrapped else side
