"""Hook a method wherever it is defined, which differs between Keras's backends and releases."""

from contextlib import AbstractContextManager

from paritylab_adapters.eager.patching import Hook, hooked_attribute


def hooked_method(cls: type, name: str, hook: Hook) -> AbstractContextManager[None]:
    return hooked_attribute(next(base for base in cls.__mro__ if name in vars(base)), name, hook)
