"""Parse a SIDE string into a spec. Parsing is quick and checks what it can; loading is slow."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from paritylab.errors import ParityError, suggest
from paritylab.files import existing, readable
from paritylab.registry import Adapter, adapter_for, model_family, require, runnable
from paritylab.sides.base import Side
from paritylab.sides.code import load_object


@dataclass(frozen=True)
class Setup:
    """What a side may need besides its SIDE string."""

    model: str | None = None  # the built-in model's name
    weights: str | None = None
    classes: int | None = None  # 0 leaves out the final layer
    seed: int = 0
    injections: tuple[str, ...] = ()
    device: str | None = None
    timeout: float | None = None
    bare: bool = False  # a built-in model's worker will load none of the user's code


class Spec(ABC):
    """How to load a side. Unless it holds a live object, it can be sent to a worker."""

    label: str
    needs_worker = True  # on the command line; a spec that imports no framework needs none

    @abstractmethod
    def load(self, folder: Path) -> Side:
        """`folder` is temporary, and both sides share it."""

    def prepare(self, folder: Path) -> None:  # noqa: B027
        """Work for the main process, which `load` may wait for."""

    def preload(self) -> None:  # noqa: B027
        """Imports that a worker can make while the main process prepares."""


@dataclass(frozen=True)
class Live(Spec):
    model: Any
    needs_worker = False

    @property
    def label(self) -> str:  # type: ignore[override]
        return getattr(self.model, "__name__", type(self.model).__name__)

    def load(self, folder: Path) -> Side:
        return wrap(self.model)


@dataclass(frozen=True)
class BuiltIn(Spec):
    label: str
    adapter: Adapter
    model: str
    setup: Setup

    def prepare(self, folder: Path) -> None:
        model_family(self.model).prepare(self.setup, folder)

    def preload(self) -> None:
        with suppress(ImportError, ParityError):  # loading will report it
            if self.adapter.has("startup") and self.setup.bare:
                self.adapter.part("startup").import_sparingly()
            self.adapter.part(model_family(self.model).PART)

    def load(self, folder: Path) -> Side:
        family = model_family(self.model)
        side: Side = self.adapter.part(family.PART).build(family.blueprint(self.setup, folder))
        return side


@dataclass(frozen=True)
class Saved(Spec):
    """A model file, or a published model such as `timm:NAME`."""

    label: str
    adapter: Adapter
    setup: Setup

    def load(self, folder: Path) -> Side:
        side: Side = self.adapter.part("loading").load(self.label, self.setup)
        return side


@dataclass(frozen=True)
class Code(Spec):
    label: str
    module: str  # a file's path, or a dotted name
    name: str

    def load(self, folder: Path) -> Side:
        return wrap(load_object(self.module, self.name))


@dataclass(frozen=True)
class Placed(Spec):
    """Another spec's model, moved to a device."""

    label: str
    inner: Spec
    device: str

    def prepare(self, folder: Path) -> None:
        self.inner.prepare(folder)

    def load(self, folder: Path) -> Side:
        side = self.inner.load(folder)
        side.move_to(self.device)
        return side


def wrap(model: Any) -> Side:
    side: Side = model if isinstance(model, Side) else adapter_for(model).part("side").wrap(model)
    return side


def parse_side(side: Any, setup: Setup) -> Spec:
    if isinstance(side, Spec):
        return side
    if not isinstance(side, str | os.PathLike):
        return Live(side)
    text = os.fspath(side)
    spec = _parse_text(text, setup)
    if setup.injections and not isinstance(spec, BuiltIn):
        raise ParityError(f"--inject needs a built-in model as B, but B is '{text}'.")
    return Placed(text, spec, setup.device) if setup.device and spec.needs_worker else spec


def _parse_text(text: str, setup: Setup) -> Spec:
    known = runnable()
    if text in known:
        if setup.model is None:
            raise ParityError(f"The side '{text}' needs a built-in MODEL, such as resnet18.")
        model_family(setup.model).check(setup)
        known[text].check_installed()
        return BuiltIn(text, known[text], setup.model, setup)
    from paritylab.traces.specs import parse_recorded  # which builds on this module

    if recorded := parse_recorded(text, setup):
        return recorded
    prefix, colon, _ = text.partition(":")
    path = Path(text)
    for adapter in known.values():
        published = bool(colon) and prefix in adapter.prefixes
        if published or path.suffix.lower() in adapter.suffixes:
            if published:
                require(adapter.prefixes[prefix], extra="hub")
            else:
                readable(path)
            adapter.check_installed()
            return Saved(text, adapter, setup)
    return _parse_code(text, known)


def _parse_code(text: str, known: Mapping[str, Adapter]) -> Spec:
    module, _, name = text.rpartition(":")
    if module.endswith(".py"):
        existing(Path(module))
    elif text.endswith(".py"):
        raise ParityError(f"'{text}' does not name a model. Write it as {text}:NAME.")
    elif not all(part.isidentifier() for part in module.split(".")):
        raise ParityError(
            f"Unknown side '{text}'. {suggest(text, known)} "
            "A side can also be FILE.py:NAME, MODULE:NAME, a model file, a trace or exec:COMMAND."
        )
    return Code(text, module, name)
