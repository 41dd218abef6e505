"""The raw operations of Keras's torch backend, as the torch adapter records them."""

from typing import Any

from paritylab_adapters.keras.operations import with_tensors
from paritylab_adapters.torch.capture import TorchCapture


class TorchBackendCapture(TorchCapture):
    def is_constant(self, thing: Any) -> bool:
        """Keras makes many tensors where no hook looks, such as masks and converted numbers."""
        return not self.tape.key(thing)

    def running(self, root: Any = None, function: Any = None) -> Any:
        """Only functions: the layers are Keras's to report."""
        return self.functions()

    def run(self, func: Any, name: str, args: Any, kwargs: Any) -> Any:
        return super().run(func, name, *with_tensors(self, (args, kwargs)))
