"""Whether a port is correct, decided from plain outputs and without paritylab.

The reference's own distance from its float64 copy is what float32 rounding does to this model on
this input. A correct port is about that far from the copy too, and a wrong one is much further.
An output can hide a fault, as a top-k hides the scale of its scores. So a port is also wrong if a
norm's epsilon is at least twice or at most half that of the reference's module of the same name.
"""

import copy
import json
from dataclasses import asdict, dataclass, replace
from inspect import getmodule
from pathlib import Path
from typing import Any, Literal

import numpy as np

from benchmarks.ports.cache import cached, fingerprint, source_of
from benchmarks.ports.pair import Built, Pair

_CORRECT, _WRONG = 4, 40  # in multiples of the reference's own rounding; between them is unclear
_EPSILON = ("eps", "variance_epsilon")
_FLOAT32_STEP, _BFLOAT16_STEP = 2.0**-23, 2.0**-7


@dataclass(frozen=True)
class Truth:
    label: Literal["correct", "wrong", "unclear"]
    distance: float  # the port's relative L2 distance from the float64 reference, in float32
    rounding: float  # the reference's own


def truth_of(pair: Pair, built: Built | None = None) -> Truth:
    """A bfloat16 pair has its float32 twin's truth, unless the fault is below one bfloat16 step."""
    if pair.dtype != "float32":
        truth = truth_of(replace(pair, dtype="float32"))
        hidden = truth.label == "wrong" and truth.distance < _BFLOAT16_STEP
        return replace(truth, label="unclear") if hidden else truth
    built = built or pair.build()

    def write(folder: Path) -> None:
        (folder / "truth.json").write_text(json.dumps(asdict(measure(built))))

    reference = built.arguments["a"]
    recipe = (
        pair,
        str(getattr(reference, "config", "")),
        fingerprint(reference),
        source_of(measure, _with_weights_as_ported, _epsilons_differ, getmodule(built.run_port)),
        _CORRECT,
        _WRONG,
    )
    folder = cached(f"truth/{pair.name}", recipe, write)
    return Truth(**json.loads((folder / "truth.json").read_text()))


def measure(built: Built) -> Truth:
    reference = _with_weights_as_ported(built.arguments["a"], built.arguments["b"])
    doubled = copy.deepcopy(reference).double()
    if hasattr(doubled, "set_experts_implementation"):
        doubled.set_experts_implementation("eager")  # the grouped kernel has no float64
    exact = built.run_reference(doubled)
    rounding = max(_distance(built.run_reference(reference), exact), _FLOAT32_STEP)
    distance = _distance(built.run_port(), exact)
    if _epsilons_differ(reference, built.arguments["b"]):
        return Truth("wrong", distance, rounding)
    if distance <= _CORRECT * rounding < 1e-2:
        return Truth("correct", distance, rounding)
    return Truth("wrong" if distance >= _WRONG * rounding else "unclear", distance, rounding)


def _with_weights_as_ported(reference: Any, port: Any) -> Any:
    """Some of keras-hub's converters round the weights to float16, which is no fault."""
    weights = [np.asarray(weight) for weight in getattr(port, "weights", ())]
    if not weights or any((weight.astype(np.float16) != weight).any() for weight in weights):
        return reference
    rounded = copy.deepcopy(reference)
    for weight in rounded.parameters():
        weight.data = weight.data.half().float()
    return rounded


def _epsilons_differ(reference: Any, port: Any) -> bool:
    """Only torch's and MLX's modules have names in common with the reference's."""

    def epsilons(model: Any) -> dict[str, float]:
        modules = model.named_modules() if hasattr(model, "named_modules") else ()
        found = ((name, getattr(each, key, None)) for name, each in modules for key in _EPSILON)
        return {name: eps for name, eps in found if isinstance(eps, float)}

    ours, theirs = epsilons(reference), epsilons(port)
    return any(not 0.5 < theirs[name] / ours[name] < 2 for name in ours.keys() & theirs.keys())


def _distance(outputs: list[np.ndarray], exact: list[np.ndarray]) -> float:
    """The worst output's relative L2 distance."""
    distances = [
        np.linalg.norm(np.asarray(output, np.float64) - target) / np.linalg.norm(target)
        if output.shape == target.shape
        else np.inf
        for output, target in zip(outputs, exact, strict=True)
    ]
    return float(np.max(distances))
