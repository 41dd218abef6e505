"""Everything that the user can ask of a diff, from the command line, the API or pytest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from paritylab.budgets.tolerances import Tolerance
from paritylab.core.arrays import Shape
from paritylab.sides.base import Setup


@dataclass(frozen=True)
class Options:
    setup: Setup = field(default_factory=Setup)
    inputs: Any = None  # an array, a tuple, a dict or a file's path, in A's layout
    inputs_b: Any = None
    shape: Shape | None = None
    batch: int | None = None
    preprocess: str = "imagenet"
    layer_map: Mapping[str, str] = field(default_factory=dict)
    tolerances: tuple[Tolerance, ...] = ()
    train: bool = False
    losses: tuple[Any, Any] | None = None  # A's and B's: objects, or FILE.py:NAME
    optimizers: tuple[Any, Any] | None = None
    targets: Any = None  # the labels for the losses
    text: tuple[str, ...] = ()
    decode: int = 0  # steps
    cache: tuple[bool, bool] = (True, True)  # whether A and B decode with their cache
    copy_weights: bool = False
    only: tuple[str, ...] = ()  # patterns of A's layers
    in_turn: bool = False  # B loads only once A has gone
    cost: bool = False  # rank the layers by what their quantisation or half precision costs
    repro: Path | None = None  # the folder for a test of each fault


def several(given: str | Sequence[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)
