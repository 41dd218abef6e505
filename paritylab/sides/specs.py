"""How to load each kind of side."""

from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from paritylab.core.errors import ParityError
from paritylab.registry import Adapter, adapter_for, model_family
from paritylab.sides.base import Setup, Side
from paritylab.sides.code import load_object
from paritylab.sides.parts import parts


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
        model = self.model[0] if isinstance(self.model, tuple) and self.model else self.model
        return getattr(model, "__name__", type(model).__name__)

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
                parts(self.adapter)["startup"].import_sparingly()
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

    @property
    def is_published(self) -> bool:
        return self.label.partition(":")[0] in self.adapter.prefixes

    def load(self, folder: Path) -> Side:
        side: Side = parts(self.adapter)["loading"].load(self.label, self.setup)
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
