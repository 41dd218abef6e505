"""The modules that an adapter may have, and what each must define.

They are found by name and imported only when needed, since most import a framework. To have mypy
check an adapter, list its modules in a `Parts` under `if TYPE_CHECKING:`.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypedDict, cast

from paritylab.core.arrays import Array
from paritylab.graph import Op
from paritylab.registry import Adapter
from paritylab.sides.base import Setup, Side
from paritylab.tape import Tensors

if TYPE_CHECKING:
    from paritylab.sides.parts.decoding import Convention
    from paritylab.sides.parts.repro import Spelling
    from paritylab.sides.parts.training import TrainingSide
    from paritylab.sides.parts.update_rules import Rule


class Running(Protocol):
    @property
    def TENSORS(self) -> Tensors: ...

    @property
    def wrap(self) -> Callable[[Any], Side]:
        """Makes a side of one of the framework's models, or of a function that calls some."""


class Loading(Protocol):
    def load(self, text: str, setup: Setup, /) -> Side:
        """The side for a file with one of the adapter's suffixes, or a name with a prefix."""


class Fixes(Protocol):
    def fix(self, cause: str, wanted: Op, found: Op, /) -> str | None:
        """A line of the framework's code that turns the `found` op into the `wanted` one."""


class Weights(Protocol):
    """Each takes the adapter's own kind of side. Arrays are in the framework's own layout."""

    @property
    def SUFFIX(self) -> str:
        """Of the file that `save` writes."""

    def read(self, side: Any, /) -> dict[str, Array]:
        """Every floating-point parameter and saved statistic, once."""

    def learned(self, side: Any, /) -> set[str]:
        """Those that training sets. The rest may stay as they are."""

    def write(self, side: Any, arrays: Mapping[str, Array], /) -> None:
        """Set these in place, from borrowed arrays of the same type."""

    def save(self, side: Any, path: Path, momenta: Mapping[str, float], /) -> None:
        """`momenta` has a norm's momentum under the name of its running mean."""

    def load(self, side: Any, path: Path, /) -> Side:
        """The model as that file gives it back."""


class BuiltIn(Protocol):
    def build(self, blueprint: Any, /) -> Side: ...


class Startup(Protocol):
    def import_sparingly(self) -> None:
        """Import only what a built-in model needs, in a worker that runs none of the user's code."""


class Reloading(Protocol):
    def reset(self) -> None:
        """Forget what the last model left in the framework, before `--watch` loads the next."""


class Checkpoints(Protocol):
    def read_checkpoint(self, path: Path, /) -> dict[str, Array]: ...


class Decoding(Protocol):
    def convention(self, side: Side, cached: bool, /) -> "Convention | None":
        """None for a model that follows the usual convention."""


class Training(Protocol):
    @property
    def Trainer(self) -> "Callable[[Any], TrainingSide]": ...


class OptimizerNames(Protocol):
    def spelling(self, wanted: "Rule", /) -> tuple[str, dict[str, str]]:
        """The optimizer's name in the framework, and how to write each of the rule's settings."""


class Repro(Protocol):
    @property
    def SPELLING(self) -> "Spelling": ...


class Parts(TypedDict, total=False):
    side: Running
    loading: Loading
    fixes: Fixes
    weights: Weights
    resnet: BuiltIn
    startup: Startup
    reloading: Reloading
    checkpoints: Checkpoints
    decoding: Decoding
    training: Training
    optimizer_names: OptimizerNames
    repro: Repro


class _Imported:
    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter

    def __getitem__(self, name: str) -> object:
        return self._adapter.part(name)


def parts(adapter: Adapter) -> Parts:
    """The adapter's modules, each imported when it is looked up. `Adapter.has` tells which exist."""
    return cast("Parts", _Imported(adapter))
