"""Leave a torch model, and torch's random state, exactly as they were."""

import secrets
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch


@contextmanager
def untouched(model: Any) -> Iterator[None]:
    """Undo what running does to buffers, attributes and hooks, and to `max_norm` embeddings."""
    # A lazy module takes its final form on its first call, and cannot go back.
    modules = [
        m for m in model.modules() if not isinstance(m, torch.nn.modules.lazy.LazyModuleMixin)
    ]
    attributes: list[Any] = [dict(vars(module)) for module in modules]
    tables = [
        (table, table.copy())
        for each in attributes
        for table in each.values()
        if type(table).__name__ in ("dict", "OrderedDict")
    ]
    tables += [(module.__dict__, saved) for module, saved in zip(modules, attributes)]
    written = [b for m in modules for b in m.buffers(recurse=False) if not b.is_inference()]
    written += [m.weight for m in modules if getattr(m, "max_norm", None) is not None]
    contents = [tensor.detach().clone() for tensor in written]
    devices = {t.device.index for t in model.parameters() if t.is_cuda}
    try:
        with ExitStack() as stack:
            stack.enter_context(torch.random.fork_rng(sorted(devices)))
            # Two sides must not draw the same numbers, or a random layer would seem repeatable.
            for generator in (
                torch.default_generator,
                *(torch.cuda.default_generators[i] for i in devices),
            ):
                generator.manual_seed(secrets.randbits(63))
            if "torch._dynamo" in sys.modules:  # a compiled model hides its modules
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            yield
    finally:
        for tensor, content in zip(written, contents):
            tensor.data.copy_(content)
        for table, content in tables:
            table.clear()
            table.update(content)
