"""How a written test gets the port, by the way that B was given."""

import inspect
import os
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from paritylab.core.sources import is_users
from paritylab.registry import adapters
from paritylab.repro import standalone
from paritylab.repro.trial import spelling_of
from paritylab.sides.base import Setup, Side
from paritylab.sides.hosts import Host
from paritylab.sides.specs import BuiltIn, Code, Live, Placed, Saved, Spec


@dataclass(frozen=True)
class Loader:
    """The text of the fixture `port`, and what that needs."""

    imports: tuple[str, ...] = ()
    body: tuple[str, ...] = ()  # none if the user has to write the fixture
    helpers: tuple[str, ...] = ()


def loader_for(host: Host, folder: Path) -> Loader:
    loader = _loader(host, folder)
    before = host.submit(_before_loading).result() if loader.body else ()
    return replace(loader, body=(*before, *loader.body))


def _loader(host: Host, folder: Path) -> Loader:
    spec: Spec | None = host.spec.inner if isinstance(host.spec, Placed) else host.spec
    if isinstance(spec, Live):
        spec = _named_in_a_module(spec.model)
    if isinstance(spec, Code):
        return _from_code(spec, folder)
    if isinstance(spec, Saved):
        return host.submit(_saved, spec.label, _from_here(Path(spec.label), folder)).result()
    if isinstance(spec, BuiltIn):
        setup = spec.setup
        weights = setup.weights
        if weights and Path(weights).exists():
            weights = str(Path(weights).resolve())
        given = spec.label, setup.model, weights, setup.classes, setup.seed
        return Loader(
            ("from paritylab.repro.loading import built_in",),
            (
                f"inject = {list(setup.injections)!r}",
                f"yield from built_in({repr(given)[1:-1]}, inject)",
            ),
        )
    return Loader()


def built_in(
    framework: str, model: str, weights: str | None, classes: int | None, seed: int, inject: Any
) -> Any:
    """Yields a built-in model, for the tests that are written of one."""
    setup = Setup(model, weights, classes, seed, tuple(inject))
    spec = BuiltIn(framework, adapters()[framework], model, setup)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        spec.prepare(Path(folder))
        side = spec.load(Path(folder))
        yield spelling_of(side).port_of(side)


def _before_loading(side: Side) -> tuple[str, ...]:
    return spelling_of(side).before_loading


def _saved(side: Side, label: str, file: str) -> Loader:
    if not (loading := spelling_of(side).loading):
        return Loader()
    *imports, model = loading(side, label, file)
    return Loader(tuple(imports), (f"return {model}",))


def _from_code(spec: Code, folder: Path) -> Loader:
    first, *rest = spec.name.split(".")
    attributes = "".join(f".{name}" for name in rest)
    if spec.module.endswith(".py"):
        file = _from_here(Path(spec.module), folder)
        module, home = f"runpy.run_path(str({file}))[{first!r}]", f"({file}).parent"
    else:
        module = f"vars(importlib.import_module({spec.module!r}))[{first!r}]"
        home = _from_here(Path.cwd(), folder)
    return Loader(
        (f"import {'runpy' if spec.module.endswith('.py') else 'importlib'}", "import inspect"),
        (f"monkeypatch.syspath_prepend({home})", f"return built({module}{attributes})"),
        (inspect.getsource(standalone.built),),
    )


def _named_in_a_module(model: Any) -> Code | None:
    """A live model can be had again if one of the user's modules holds it. A script cannot say."""
    for name, module in list(sys.modules.items()):
        variables = getattr(module, "__dict__", {})
        file = variables.get("__file__")
        if name != "__main__" and isinstance(file, str) and is_users(file):
            for variable in (key for key, value in variables.items() if value is model):
                return Code("", name if variables.get("__package__") else file, variable)
    return None


def _from_here(path: Path, folder: Path) -> str:
    """Relative to the test, so that the two can be moved together."""
    return f"HERE / {Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()!r}"
