"""What a side's function refers to: the Keras models that it calls, and code that is compiled."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import keras

from paritylab.core.reachable import reachable

PREDICTS = ("predict", "predict_on_batch")


def reached(function: Callable[..., Any]) -> list[tuple[str, Any]]:
    """The function and, by name, all that it leads to short of a layer's insides."""
    found = reachable(function, enters=lambda thing: not isinstance(thing, keras.Layer))
    return [("", function), *((each.name, each.thing) for each in found)]


def models_in(function: Callable[..., Any]) -> dict[str, Any]:
    """The outermost layers that the function refers to, by the names of their variables."""
    layers: dict[int, tuple[str, Any]] = {}
    for name, thing in reached(function):
        if isinstance(thing, keras.Layer):
            layers.setdefault(id(thing), (name or thing.name, thing))
    inner = {id(part) for _, x in layers.values() for part in x._flatten_layers(include_self=False)}
    return dict(named for key, named in layers.items() if key not in inner)


def is_compiled(thing: Any) -> bool:
    """Whether it is the result of `tf.function`, `jax.jit` or `torch.compile`."""
    if inspect.isfunction(thing):
        return hasattr(thing, "_torchdynamo_orig_callable")
    kind = type(thing).__module__.partition(".")[0], type(thing).__name__
    return kind in (("tensorflow", "Function"), ("jaxlib", "PjitFunction"))


def compiled_code(function: Callable[..., Any] | None, layers: Sequence[Any]) -> list[Any]:
    things = [thing for _, thing in reached(function)] if function else []
    things += [inspect.getattr_static(layer, "call") for layer in layers]
    return list(filter(is_compiled, things))


def calls_predict(function: Callable[..., Any]) -> bool:
    for _, thing in reached(function):
        names = getattr(getattr(thing, "__code__", None), "co_names", ()) if callable(thing) else ()
        if inspect.isroutine(thing) and {thing.__name__, *names} & set(PREDICTS):
            return True
    return False
