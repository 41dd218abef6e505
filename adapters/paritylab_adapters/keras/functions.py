"""What a side's function refers to: the Keras models that it calls, and code that is compiled."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import keras

from paritylab.core.sources import is_users
from paritylab.registry import referenced

PREDICTS = ("predict", "predict_on_batch")


def reached(function: Callable[..., Any]) -> list[tuple[str, Any]]:
    """By name, all that the function refers to, also in lists, dicts and the user's helpers."""
    found, seen = [("", function)], {id(function)}
    for name, thing in found:
        for inner, each in _inside(name, thing, is_side=thing is function).items():
            if id(each) not in seen:
                seen.add(id(each))
                found.append((inner, each))
    return found


def _inside(name: str, thing: Any, is_side: bool) -> dict[str, Any]:
    if isinstance(thing, keras.Layer):
        return {}
    if isinstance(thing, list | tuple | dict):
        items = thing.items() if isinstance(thing, dict) else enumerate(thing)
        return {f"{name}.{key}": each for key, each in items if callable(each)}
    if is_compiled(thing):
        return {name: thing.__wrapped__}
    if inspect.ismethod(thing) and isinstance(thing.__self__, keras.Layer):
        return {name: thing.__self__}
    is_helper = inspect.isfunction(thing) and is_users(thing.__code__.co_filename)
    return referenced(thing) if is_side or is_helper else {}


def models_in(function: Callable[..., Any]) -> dict[str, Any]:
    """The outermost layers that the function refers to, by the names of their variables."""
    layers = {id(x): (name, x) for name, x in reached(function) if isinstance(x, keras.Layer)}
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
