"""The raw operations of Keras's torch backend, as the torch adapter records them."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch

from paritylab_adapters.keras.operations import with_tensors
from paritylab_adapters.torch.capture import TorchCapture


class TorchBackendCapture(TorchCapture):
    def is_constant(self, thing: Any) -> bool:
        """Keras makes many tensors where no hook looks, such as masks and converted numbers."""
        return not self.tape.key(thing)

    @contextmanager
    def running(self, root: Any = None, function: Any = None) -> Iterator[None]:
        """Only functions: the layers are Keras's to report."""
        may_compile = "torch._dynamo" in sys.modules  # which takes seconds to import
        eagerly = torch.compiler.set_stance("force_eager") if may_compile else nullcontext()
        with eagerly, self.functions():
            yield

    def run(self, func: Any, name: str, args: Any, kwargs: Any) -> Any:
        return super().run(func, name, *with_tensors(self, (args, kwargs)))
