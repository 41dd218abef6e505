"""Watch a tree of modules that are plain objects, by wrapping each class's `__call__`."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from paritylab.core.sources import Source, assigning_line, defining_line
from paritylab.registry import referenced
from paritylab.tape import Tape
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


def name_tensors(tape: Tape, path: str, module: Any, attributes: Mapping[str, Any]) -> None:
    """Tell the tape what a module calls its tensors, and where it makes them."""
    for name, tensor in attributes.items():
        if tape.prepared and tape.tensors.holds(tensor):
            tape.prepared.name(tensor, f"{path}.{name}".lstrip("."), assigning_line(module, name))


def _entries(module: Any) -> Mapping[str, Any]:
    """An MLX module is a dict of its arrays."""
    return dict(dict.items(module)) if isinstance(module, dict) else {}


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
        name_tensors(capture.tape, path, module, {**vars(module), **_entries(module)})
        places.setdefault(id(module), place)
        places.setdefault(likeness(module), place)

    def hook(call: Any, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        run, kind = partial(call, module), type(module).__name__
        if not capture.watching:
            return run(*args, **kwargs)
        path, source = places.get(id(module)) or places.get(likeness(module)) or ("", None)
        # A subclass's own `__call__` is the user's code, and reaches the layer's through `super`.
        if layer := next((c for c in type(module).__mro__ if calls.get(c) is call), None):
            run = partial(capture.layer, partial(layers[layer], module), run)
            path = path or f"{capture.tape.path}.{kind.lower()}".lstrip(".")
        return capture.module(path, kind, source, (args, kwargs), partial(run, *args, **kwargs))

    calls = {cls: cls.__call__ for cls in layers}
    classes = {*layers, *map(type, modules.values())}
    with ExitStack() as stack:
        for cls in {base for each in classes for base in each.__mro__ if "__call__" in vars(base)}:
            stack.enter_context(hooked_attribute(cls, "__call__", hook))
        yield
