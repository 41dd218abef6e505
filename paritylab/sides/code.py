"""Load a model from the user's Python file or module."""

import builtins
import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from paritylab.core.errors import ParityError, suggest
from paritylab.core.sources import is_users, watching_construction
from paritylab.registry import adapter_of, adapters
from paritylab.sides.failures import users_traceback


def load_object(module_name: str, name: str) -> Any:
    """The model called `name`, or the one that a function of that name returns."""
    is_file = module_name.endswith(".py")
    folder = Path(module_name).resolve().parent if is_file else Path.cwd()
    try:
        with _importing_from(folder, is_file), _watching_layers() as watch:
            found: Any = (
                _execute(Path(module_name), watch) if is_file else import_module(module_name)
            )
            watch()
            for attribute in name.split("."):
                if not hasattr(found, attribute):
                    public = [each for each in dir(found) if not each.startswith("_")]
                    raise ParityError(
                        f"{module_name} has no '{name}'. {suggest(attribute, public)}"
                    )
                found = getattr(found, attribute)
            return found() if _is_factory(found) else found
    except ParityError:
        raise
    except (Exception, SystemExit) as error:
        raise ParityError(
            f"Loading {module_name}:{name} failed:\n{users_traceback(error)}"
        ) from error


def _is_factory(thing: Any) -> bool:
    if not callable(thing) or adapter_of(thing):
        return False
    try:
        inspect.signature(thing).bind()
    except TypeError:
        return inspect.isclass(thing)
    return True


def _execute(path: Path, after_import: Callable[[], None]) -> ModuleType:
    """Run the file's text, never cached bytecode, which can be stale after a quick edit."""

    def import_then_watch(*args: Any, **kwargs: Any) -> ModuleType:
        imported = builtins.__import__(*args, **kwargs)
        after_import()
        return imported

    path = path.resolve()
    module = ModuleType(path.stem if path.stem not in sys.modules else f"{path.stem}_")
    # The framework must be imported by the file itself, which may choose its backend first.
    hooked = {**vars(builtins), "__import__": import_then_watch}
    vars(module).update(__file__=str(path), __builtins__=hooked)
    sys.modules[module.__name__] = module
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module


@contextmanager
def _watching_layers() -> Iterator[Callable[[], None]]:
    """Gives a function that starts watching the layers of each framework imported so far."""
    waiting = {adapter.layer_class for adapter in adapters().values() if adapter.layer_class}
    with ExitStack() as stack:

        def watch() -> None:
            for name in [name for name in waiting if name.partition(":")[0] in sys.modules]:
                waiting.remove(name)
                stack.enter_context(watching_construction(pkgutil.resolve_name(name)))

        watch()
        try:
            yield watch
        finally:
            waiting.clear()


_loaded_beside: dict[str, Path] = {}


@contextmanager
def _importing_from(folder: Path, is_file: bool) -> Iterator[None]:
    # Two sides in one process may each have a sibling of the same name, such as layers.py.
    if is_file:
        for name in [name for name, home in _loaded_beside.items() if home != folder]:
            del _loaded_beside[name]
            sys.modules.pop(name, None)
    before = set(sys.modules)
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        if str(folder) not in sys.path:
            sys.path.append(str(folder))  # for imports that the model makes while it runs
        for name in set(sys.modules) - before if is_file else ():
            file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
            if file and is_users(file) and Path(file).is_relative_to(folder):
                _loaded_beside[name] = folder
