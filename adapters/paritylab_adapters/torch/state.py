"""Leave a torch model, and torch's random state, exactly as they were."""

import secrets
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from paritylab_adapters.restoring import restoring

# The model's tensors by their storages, and each tensor to put back with its content.
_kept: ContextVar[tuple[dict[int, Any], list[tuple[Any, Any]]]] = ContextVar("kept")
# Weights that a run was seen to write. An unobserved run will write them too.
_ever_written = WeakIdKeyDictionary()


@contextmanager
def untouched(model: Any, compiled: bool = False) -> Iterator[None]:
    """Undo what running does to weights, buffers, attributes and hooks.

    Unless `compiled`, what `torch.compile` wraps runs step by step.
    """
    # A lazy module takes its final form on its first call, and cannot go back.
    modules = [
        m for m in model.modules() if not isinstance(m, torch.nn.modules.lazy.LazyModuleMixin)
    ]
    devices = {t.device.index for t in model.parameters() if t.is_cuda}
    with ExitStack() as stack:
        held = stack.enter_context(restoring(map(vars, modules)))
        tensors = [t for t in held if isinstance(t, torch.Tensor) and _is_writable(t)]
        stack.enter_context(_keeping(tensors, _likely_written(modules, tensors)))
        stack.enter_context(torch.random.fork_rng(sorted(devices)))
        # Two sides must not draw the same numbers, or a random layer would seem repeatable.
        for generator in (
            torch.default_generator,
            *(torch.cuda.default_generators[i] for i in devices),
        ):
            generator.manual_seed(secrets.randbits(63))
        if "torch._dynamo" in sys.modules and not compiled:
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield


def _likely_written(modules: Sequence[Any], tensors: Sequence[Any]) -> list[Any]:
    """`tensors` lacks the buffers of scripted modules, and those of a tensor subclass."""
    buffers = (b for m in modules for b in m.buffers(recurse=False) if not b.is_inference())
    found = [t for t in tensors if not isinstance(t, torch.nn.Parameter) or t in _ever_written]
    found += [b for b in buffers if type(b) is not torch.Tensor or _is_writable(b)]
    found += [m.weight for m in modules if getattr(m, "max_norm", None) is not None]
    return list({id(tensor): tensor for tensor in found}.values())


def _is_writable(tensor: Any) -> bool:
    """A subclass, such as a shard of a weight, manages its own memory."""
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    if not is_plain or tensor.is_nested or tensor.is_meta or tensor.is_inference():
        return False
    overlaps = any(size > 1 and not step for size, step in zip(tensor.shape, tensor.stride()))
    # FSDP keeps views of memory that it has freed, and to read one ends the process.
    return not overlaps and (tensor.untyped_storage().nbytes() > 0 or not tensor.numel())


def is_at_rest(address: int) -> bool:
    """Whether a parameter of the running model begins here, which no run was seen to write."""
    tensor = _kept.get(({}, []))[0].get(address)
    return isinstance(tensor, torch.nn.Parameter) and tensor not in _ever_written


def about_to_write(tensor: Any) -> Any:
    """A copy of a tensor. If it is part of a weight, that is put back after the run."""
    content = tensor.clone()
    storages, contents = _kept.get(({}, []))
    if _is_writable(tensor) and tensor.untyped_storage().data_ptr() in storages:
        contents.append((tensor.data, content.detach()))
        _ever_written[storages[tensor.untyped_storage().data_ptr()]] = True
    return content


@contextmanager
def _keeping(tensors: Sequence[Any], written: Sequence[Any]) -> Iterator[None]:
    """Each tensor keeps its memory. Only the `written` are copied at once: weights are large."""
    memory = [(tensor, tensor.data) for tensor in tensors]
    contents = [(tensor.data, tensor.detach().clone()) for tensor in written]
    outside_graph = [t for t in tensors if not (t.requires_grad or t._is_view())]
    token = _kept.set(({t.untyped_storage().data_ptr(): t for t in tensors}, contents))
    try:
        yield
    finally:
        _kept.reset(token)
        for data, content in reversed(contents):
            # An unchanged tensor is not written, since its memory may be read-only.
            is_subclass = type(data) is not torch.Tensor
            if is_subclass or (_is_writable(data) and not torch.equal(data, content)):
                data.copy_(content)
        for tensor, data in memory:
            if tensor.data_ptr() != data.data_ptr():
                tensor.data = data
        for tensor in outside_graph:  # a cache that training wrote to has joined its graph
            if tensor.grad_fn is not None:
                tensor.detach_()
