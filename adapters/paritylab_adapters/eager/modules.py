"""Watch a tree of modules that are plain objects, by wrapping each class's `__call__`."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from paritylab.graph import Source
from paritylab.registry import referenced
from paritylab.sources import defining_line
from paritylab_adapters.eager.capture import Capture
from paritylab_adapters.eager.describe import Describer
from paritylab_adapters.eager.patching import hooked_attribute


def modules_of(model: Any, base: type, walk: Callable[[Any], Mapping[str, Any]]) -> dict[str, Any]:
    """By path, the modules of a model, or of a function that refers to one or several."""
    if isinstance(model, base):
        return dict(walk(model))
    found = {name: m for name, m in referenced(model).items() if isinstance(m, base)}
    if "self" in found or len(found) == 1:
        return dict(walk(found.get("self", next(iter(found.values())))))
    return {
        f"{name}.{path}".rstrip("."): module
        for name, root in found.items()
        for path, module in walk(root).items()
    }


@contextmanager
def watching_modules(
    capture: Capture,
    modules: Mapping[str, Any],
    layers: Mapping[type, Describer],
    likeness: Callable[[Any], Hashable] = id,
) -> Iterator[None]:
    """`layers` describes library classes. `likeness` finds a module that a transform has copied."""
    places: dict[Hashable, tuple[str, Source | None]] = {}
    for path, module in modules.items():
        owner, _, attribute = path.rpartition(".")
        place = path, defining_line(module, modules.get(owner), attribute)
        places.setdefault(id(module), place)
        places.setdefault(likeness(module), place)

    def hook(cls: type, call: Any, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        run = partial(call, module)
        if not capture.watching:
            return run(*args, **kwargs)
        path, source = places.get(id(module)) or places.get(likeness(module)) or ("", None)
        if cls in layers:
            run = partial(capture.layer, partial(layers[cls], module), run)
            path = path or f"{capture.tape.path}.{cls.__name__.lower()}".lstrip(".")
        return capture.module(
            path, type(module).__name__, source, (args, kwargs), partial(run, *args, **kwargs)
        )

    classes = {cls for module in modules.values() for cls in type(module).__mro__}
    with ExitStack() as stack:
        for cls in classes | set(layers):
            if "__call__" in vars(cls):
                stack.enter_context(hooked_attribute(cls, "__call__", partial(hook, cls)))
        yield


@contextmanager
def restoring(containers: list[Any]) -> Iterator[None]:
    """Afterwards each of these dicts holds what it did before."""
    saved = [dict(container) for container in containers]
    try:
        yield
    finally:
        for container, before in zip(containers, saved):
            dict.clear(container)
            dict.update(container, before)
