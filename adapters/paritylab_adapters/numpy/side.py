"""A function on NumPy arrays. `paritylab.mark` names its activations."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from paritylab.core.arrays import map_leaves
from paritylab.sides.base import Feed, InputSpec, Profile, Side
from paritylab.tape import Tape, Tensors

TENSORS = Tensors()


@dataclass
class FunctionSide(Side):
    function: Callable[..., Any]

    def profile(self) -> Profile:
        names = inspect.signature(self.function).parameters
        return Profile("numpy", tuple(InputSpec(name) for name in names))

    def run(self, feed: Feed, tape: Tape) -> None:
        names = {str(index): spec.name for index, spec in enumerate(self.profile().inputs)}
        fed = feed.map(lambda name, array: tape.input(names.get(name, name), array.copy()))
        result = self.function(*fed.args, **fed.kwargs)
        tape.outputs(
            map_leaves(lambda _, x: np.array(x) if isinstance(x, np.number | float) else x, result)
        )


wrap = FunctionSide
