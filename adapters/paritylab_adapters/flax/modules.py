"""Tell a capture about the linen and NNX modules that run, and keep their state as it was."""

from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from flax import linen, nnx

from paritylab.core.sources import Source, calling_line
from paritylab_adapters.eager.capture import Capture
from paritylab_adapters.eager.modules import modules_of, watching_modules
from paritylab_adapters.eager.patching import hooked_attribute, hooked_body
from paritylab_adapters.flax.describe import pool
from paritylab_adapters.flax.layers import LINEN_LAYERS, NNX_LAYERS
from paritylab_adapters.restoring import restoring


@contextmanager
def watching_linen(capture: Capture) -> Iterator[None]:
    made_at: dict[int, tuple[Any, Source | None]] = {}  # holding the module keeps its id its own
    describers = {cls.__call__: describer for cls, describer in LINEN_LAYERS.items()}

    def made(initialise: Any, module: Any) -> None:
        made_at.setdefault(id(module), (module, calling_line()))
        initialise(module)

    def intercept(method: Any, args: Any, kwargs: Any, context: Any) -> Any:
        module = context.module
        if context.method_name == "setup" or module.scope is None or not capture.watching:
            return method(*args, **kwargs)
        path = ".".join(module.path)
        if context.method_name == "__call__" and (found := describers.get(type(module).__call__)):
            method = partial(capture.layer, partial(found, module), method)
            path = path or type(module).__name__.lower()
        source = made_at.get(id(module), (None, None))[1]
        run = partial(method, *args, **kwargs)
        return capture.module(path, type(module).__name__, source, (args, kwargs), run)

    with (
        hooked_attribute(linen.Module, "__post_init__", made),
        hooked_body(linen.avg_pool, partial(capture.step, "avg_pool", pool("mean"))),
        hooked_body(linen.max_pool, partial(capture.step, "max_pool", pool("max"))),
        linen.intercept_methods(intercept),
    ):
        yield


def nnx_modules(model: Any) -> dict[str, Any]:
    def walk(root: Any) -> dict[str, Any]:
        return {".".join(map(str, path)): module for path, module in nnx.iter_modules(root)}

    return modules_of(model, nnx.Module, walk)


def _variables(module: Any) -> list[Any]:
    return [node for _, node in nnx.iter_graph(module) if isinstance(node, nnx.Variable)]


def _likeness(module: Any) -> Hashable:
    """`nnx.jit` and `nnx.remat` run a copy of a module, which holds the very same arrays."""
    weights = (v.get_raw_value() for v in _variables(module) if isinstance(v, nnx.Param))
    arrays = tuple(map(id, weights))
    return (id(type(module)), arrays) if arrays else id(module)


def watching_nnx(capture: Capture, modules: Mapping[str, Any]) -> Any:
    return watching_modules(capture, modules, NNX_LAYERS, _likeness)


@contextmanager
def untouched(modules: Mapping[str, Any]) -> Iterator[None]:
    """Undo what a call does to NNX modules: statistics, random streams, caches, sown values."""
    roots = [modules[""]] if "" in modules else modules.values()
    saved = [(v, v.get_raw_value()) for root in roots for v in _variables(root)]
    try:
        with restoring([vars(module) for module in modules.values()]):
            yield
    finally:
        for variable, value in saved:
            if variable.get_raw_value() is not value:
                variable.set_raw_value(value)
