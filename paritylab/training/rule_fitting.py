"""Find the update rule that reproduces an optimizer's steps."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from paritylab.budgets.budget import SINGLE
from paritylab.core.arrays import Array
from paritylab.sides.parts.update_rules import Rule, follow

Numbers = tuple[str, ...]
_STEPS, _WIDTH = 8, 64
_BOTH = (False, True)
_PLACES = ("outside", "uncorrected", "inside")
# For each kind: where its fit starts, the numbers to fit, and the choices to try.
_FAMILIES: tuple[tuple[Rule, Numbers, dict[str, tuple[Any, ...]]], ...] = (
    (
        Rule("sgd", 1),
        ("lr", "beta1", "decay"),
        {"beta1": (0.9, 0.1), "nesterov": _BOTH, "decoupled": _BOTH},
    ),
    (
        Rule("adam", 1, 0.9, 0.99, 1e-8),
        ("lr", "beta1", "beta2", "eps", "decay"),
        {
            "amsgrad": _BOTH,
            "bias_correction": (True, False),
            "eps_place": _PLACES,
            "decoupled": _BOTH,
        },
    ),
    (
        Rule("rmsprop", 1, 0.0, 0.9, 1e-8),
        ("lr", "beta1", "beta2", "eps", "decay"),
        {"centered": _BOTH, "eps_place": _PLACES[::2], "decoupled": _BOTH},
    ),
    (
        Rule("adagrad", 1, eps=1e-7, initial=0.1),
        ("lr", "eps", "initial"),
        {"eps_place": _PLACES[::2]},
    ),
)
_LOGARITHMIC = ("lr", "eps", "initial", "beta2")


@dataclass(frozen=True)
class Probe:
    """Weights at zero show each update exactly, and the others show decay. The gradients span
    eleven orders of magnitude, since eps acts only on the small ones."""

    start: Array
    gradients: Array

    @classmethod
    def seeded(cls) -> "Probe":
        rng = np.random.default_rng(0)
        shape = (_STEPS, 2, _WIDTH)
        start = np.stack([np.zeros(_WIDTH), rng.uniform(0.5, 1.5, _WIDTH)])
        gradients = rng.uniform(0.2, 2, shape) * rng.choice([-1, 1], shape)
        gradients[_STEPS // 2 :, :, ::3] *= 0.01  # a falling variance is what AMSGrad acts on
        return cls(start.astype("f4"), (gradients * np.logspace(-10, 1, _WIDTH)).astype("f4"))

    def follow(self, rule: Rule) -> Array:
        with np.errstate(all="ignore"):
            return follow(rule, self.start, self.gradients)

    def slack(self, path: Array, budget: float) -> Array:
        """The rounding allowed in each weight: of the updates so far, and of the weight itself."""
        travelled = np.abs(np.diff(path, axis=0, prepend=self.start[None])).cumsum(0)
        # A step rounds three times: the decay factor, the decayed weight and the updated weight.
        stored = 3 * SINGLE * np.abs(path).cumsum(0)
        return np.asarray(budget * travelled + stored + 1e-37)

    def miss(self, path: Array, other: Array, budget: float) -> float:
        """The largest difference of a weight, in the units of `budget`."""
        slack = np.maximum(self.slack(path, budget), self.slack(other, budget))
        return budget * float(np.nan_to_num(np.abs(path - other) / slack, nan=np.inf).max())


def budget_of(*rules: Rule | None) -> float:
    """Bias correction takes 1 - beta2^t in float32, which loses about three digits."""
    return SINGLE * (32 + 0.5 / max(1 - max(r.beta2 if r else 0.999 for r in rules), 1e-6))


def recognise(probe: Probe, path: Array, declared: Rule | None, other: Rule | None) -> Rule | None:
    """The rule behind `path`, as like the `other` side's as the steps allow."""

    budget = budget_of(declared)  # a fit must not choose its own

    def fits(rule: Rule) -> bool:
        return probe.miss(path, probe.follow(rule), budget) <= budget

    if declared:
        return declared if fits(declared) else None
    for found, numbers in _fitted(probe, path, other):
        rounded = (_rounded(found, numbers, digits) for digits in range(1, 8))
        if simplest := next(filter(fits, rounded), None):
            for name in numbers:
                plain = getattr(_rounded(simplest, numbers, 1), name)
                for value in (plain, 0.0, getattr(other, name) if other else 0.0):
                    change: dict[str, Any] = {name: value}
                    if fits(simpler := replace(simplest, **change)):
                        simplest = simpler
            return simplest
    return None


def _rounded(rule: Rule, numbers: Numbers, digits: int) -> Rule:
    values: dict[str, Any] = {name: float(f"{getattr(rule, name):.{digits}g}") for name in numbers}
    return replace(rule, **values)


def _fitted(probe: Probe, path: Array, other: Rule | None) -> Iterator[tuple[Rule, Numbers]]:
    # Large gradients settle most numbers, undisturbed by eps and by decay added to a gradient.
    large = np.s_[..., -_WIDTH // 8 :]
    part = Probe(probe.start[large], probe.gradients[large])
    families = sorted(_FAMILIES, key=lambda family: not other or family[0].kind != other.kind)
    for first, numbers, choices in families:
        for chosen in itertools.product(*choices.values()):
            rule = replace(first, **dict(zip(choices, chosen)))
            rule = replace(rule, lr=abs(float(path[0, 0, -1] / probe.follow(rule)[0, 0, -1])))
            if rule.decoupled:  # what the first step takes from the weights that are not zero
                lost = (part.follow(rule) - path[large])[0, 1] / part.start[1]
                rule = replace(rule, decay=max(float(np.median(lost)) / (rule.lr or 1), 0.0))
            rule = _refined(part, path[large], rule, tuple(n for n in numbers if n != "eps"), 1e-2)
            if part.miss(path[large], part.follow(rule), 0.2) <= 0.2:
                # The smallest gradients magnify any false trace of decay.
                rule = replace(rule, decay=0.0) if rule.decay < 1e-5 else rule
                trials = (replace(rule, eps=10.0**-n) for n in range(1, 13) if "eps" in numbers)
                rule = min(trials, key=lambda r: probe.miss(path, probe.follow(r), 1), default=rule)
                for budget in (1e-2, 1e-5):
                    fitted = tuple(
                        n for n in numbers if n != "decay" or rule.decay or rule.decoupled
                    )
                    rule = _refined(probe, path, rule, fitted, budget)
                yield rule, numbers


def _refined(probe: Probe, path: Array, rule: Rule, numbers: Numbers, budget: float) -> Rule:
    """Gauss-Newton, on a scale on which each number acts evenly."""
    weight = 1 / probe.slack(path, budget)

    def moved(rule: Rule, name: str, by: float) -> Rule:
        value = getattr(rule, name)
        if name == "beta2":
            return replace(rule, beta2=1 - min((1 - value) * math.exp(by), 1))
        return replace(rule, **{name: value * math.exp(by) if name in _LOGARITHMIC else value + by})

    def residual(rule: Rule) -> Any:
        return np.arcsinh(np.nan_to_num((probe.follow(rule) - path) * weight) / 100).ravel()

    for _ in range(30):
        now = residual(rule)
        slopes = np.stack([(residual(moved(rule, name, 1e-7)) - now) / 1e-7 for name in numbers], 1)
        scale = np.linalg.norm(slopes, axis=0) + 1e-30
        step = np.linalg.lstsq(slopes / scale, -now, rcond=1e-6)[0] / scale
        limits = np.array([1.5 if name in _LOGARITHMIC else 0.2 for name in numbers])
        step, start = np.clip(step, -limits, limits), rule
        for share in (1, 0.3, 0.1, 0.01):
            rule = start
            for name, by in zip(numbers, step * share):
                rule = moved(rule, name, float(by))
            if np.linalg.norm(residual(rule)) < 0.999 * np.linalg.norm(now):
                break
        else:
            return start
    return rule
