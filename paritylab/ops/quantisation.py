"""How an adapter says that a call is quantised. docs/quantised.md has examples.

The call is described as the float op that it stands for, with dequantised weights, and shows
dequantised values to the tape. `Quantisation.on` then adds how it rounds. That is kept among the
op's settings and weights, so it is stored, sent to workers and written to traces as they are.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any

from paritylab.core.arrays import Array
from paritylab.ops.quantisers import Grid as Grid
from paritylab.ops.quantisers import Quantiser as Quantiser

if TYPE_CHECKING:
    from paritylab.ops import Op

SETTING = "quantisation"
_PARTS = (".scale", ".offset")  # a grid's arrays are weights, named after the one that they serve


@dataclass(frozen=True)
class Quantisation:
    grids: Mapping[str, Grid] = field(default_factory=dict)  # by the weight's role
    # For each input in turn, the quantisers that the kernel may apply, the likeliest first.
    # None among them means that it may apply none.
    inputs: Sequence[Sequence[Quantiser | None]] = ()
    output: Quantiser | None = None  # of a kernel whose unrounded result is never seen
    steps: float = 0.5  # how far such a kernel may be from the exact result
    arithmetic: str = "float32"  # the coarsest type of the kernel's inner results
    kernel: str = ""  # its name in the runtime, for findings

    def on(self, op: "Op") -> "Op":
        """The op, marked as quantised in this way."""
        described = {
            "grids": {
                role: {"codes": grid.codes, "block": grid.block, "name": grid.name}
                for role, grid in self.grids.items()
            },
            "inputs": tuple(tuple(q and asdict(q) for q in each) for each in self.inputs),
            "output": self.output and asdict(self.output),
            "steps": self.steps,
            "arithmetic": self.arithmetic,
            "kernel": self.kernel,
        }
        arrays = {
            role + part: array
            for role, grid in self.grids.items()
            for part, array in zip(_PARTS, (grid.scale, grid.offset))
        }
        return op.with_settings(**{SETTING: described}).with_weights(**arrays)

    @classmethod
    def of(cls, op: "Op") -> "Quantisation":
        """What `on` added to a quantised op."""
        return cls._read(op.settings[SETTING], op.weights)

    @classmethod
    def _read(cls, described: Mapping[str, Any], weights: Mapping[str, Any]) -> "Quantisation":
        grids = {
            role: Grid(scale=weights[f"{role}.scale"], offset=weights.get(f"{role}.offset"), **rest)
            for role, rest in described["grids"].items()
        }
        inputs = [[q and Quantiser(**q) for q in each] for each in described["inputs"]]
        output = described["output"] and Quantiser(**described["output"])
        return cls(**{**described, "grids": grids, "inputs": inputs, "output": output})


def is_quantised(op: "Op") -> bool:
    return SETTING in op.settings


def unquantised(op: "Op") -> "Op":
    """The float op that a quantised one stands for. Its weights are still the dequantised ones."""
    settings = {name: each for name, each in op.settings.items() if name != SETTING}
    return replace(op, settings=settings, weights=_without_grids(op.weights))


def rounding_as_described(function: Callable[..., Any]) -> Callable[..., Any]:
    """A kind's function for a quantised op. It applies the likeliest quantisers."""

    def rounding(*inputs: Array, **given: Any) -> Any:
        how = Quantisation._read({**given.pop(SETTING), "grids": {}}, {})  # weights are dequantised
        likeliest = {at: each[0] for at, each in enumerate(how.inputs) if each}
        rounded = [q(x) if (q := likeliest.get(at)) else x for at, x in enumerate(inputs)]
        result = function(*rounded, **_without_grids(given))
        return how.output(result) if how.output else result

    return rounding


def _without_grids(named: Mapping[str, Any]) -> dict[str, Any]:
    return {name: each for name, each in named.items() if not name.endswith(_PARTS)}
