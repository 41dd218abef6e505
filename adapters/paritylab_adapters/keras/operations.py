"""Record each function of `keras.ops` as one step, on any backend.

However a model reaches one, it ends in the function of that name in the backend's modules.
"""

import inspect
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import keras
from keras.src import backend

from paritylab.core.arrays import map_leaves
from paritylab_adapters.eager import describe
from paritylab_adapters.eager.capture import Capture
from paritylab_adapters.eager.patching import Hook, hooked_attribute
from paritylab_adapters.keras.describe.functions import FUNCTIONS, dense_einsum

_ROOT = getattr(backend, "ops", backend)  # Keras 3.16 moved the modules
_MODULES = [_ROOT, *(getattr(_ROOT, n) for n in ("core", "image", "linalg", "math", "nn", "numpy"))]


@contextmanager
def watching_operations(capture: Capture) -> Iterator[None]:
    hooks: dict[str, Hook] = {name: partial(_step, capture, name) for name in FUNCTIONS}
    hooks["dot_product_attention"] = partial(_attention, capture)
    hooks["remat"] = lambda _, function: function  # it changes no value, and would hide the layers
    with ExitStack() as stack:
        for module in _MODULES:
            for name in hooks.keys() & vars(module).keys():
                if inspect.isfunction(vars(module)[name]):
                    stack.enter_context(hooked_attribute(module, name, hooks[name]))
        yield


def with_tensors(capture: Capture, tree: Any) -> Any:
    """The tree with each variable's value in its place, under the variable's name."""

    def value(_: str, leaf: Any) -> Any:
        is_tensorflows = hasattr(leaf, "read_value")
        if not (is_tensorflows or isinstance(leaf, keras.Variable)):
            return leaf
        with capture.quiet():
            tensor = leaf.value if isinstance(leaf, keras.Variable) else leaf
            tensor = tensor if capture.tensors.holds(tensor) else tensor.read_value()
        if capture.tape.prepared:
            capture.tape.prepared.name(tensor, getattr(leaf, "path", leaf.name).replace("/", "."))
        capture.are_constant([tensor])
        return tensor

    return map_leaves(value, tree)


def _step(capture: Capture, name: str, run: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not capture.watching:
        return run(*args, **kwargs)
    args, kwargs = with_tensors(capture, (args, kwargs))
    is_dense = name == "einsum" and len(args) == 3 and capture.is_constant(args[2])
    return capture.step(name, dense_einsum if is_dense else FUNCTIONS[name], run, *args, **kwargs)


def _attention(capture: Capture, run: Any, /, *args: Any, **kwargs: Any) -> Any:
    """As one op with heads before positions, unless an option makes it something else."""
    given = inspect.signature(run).bind(*args, **kwargs).arguments
    inputs = [given.pop(name) for name in ("query", "key", "value")]
    extras = {name: x for name in ("bias", "mask") if (x := given.pop(name, None)) is not None}
    if not capture.watching or len(extras) > 1 or given.get("attn_logits_soft_cap"):
        return run(*args, **kwargs)

    def swapped(x: Any) -> Any:
        return keras.ops.transpose(x, (0, 2, 1, 3))

    def heads_first(*tensors: Any, **mask: Any) -> Any:
        return swapped(run(*map(swapped, tensors), **mask, **given))

    def describer(out: Any, *tensors: Any, **mask: Any) -> describe.Described:
        causal = bool(given.get("is_causal"))
        return describe.attention(
            tensors, next(iter(mask.values()), None), given.get("scale"), causal
        )

    moved, extras = with_tensors(capture, ([swapped(x) for x in inputs], extras))
    if "mask" in extras:
        extras["mask"] = keras.ops.cast(extras["mask"], "bool")
    return swapped(capture.step("attention", describer, heads_first, *moved, **extras))
