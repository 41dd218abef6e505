"""Everything that the user can ask of a diff, from the command line, the API or pytest."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from paritylab.arrays import Shape
from paritylab.judge.tolerances import Tolerance
from paritylab.sides.specs import Setup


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
