"""Judge each step's backward pass alone.

Both sides get the same inputs and the same seeded gradient at the end of every step. A gradient
that is cut in one place therefore hides nothing before it, and spoils nothing either.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from paritylab.budgets.budget import SINGLE
from paritylab.ops.kinds import GENERIC
from paritylab.training.blame import Explanation, blame, explain, is_frozen
from paritylab.training.gradients import Pair, Weights, input_pairs, weight_pairs
from paritylab.training.paths import Paths
from paritylab.training.results import Results
from paritylab.training.steps import BackwardRuns, Steps

_SATURATED = 9  # beyond this, tanh is exactly 1 in float32


@dataclass
class Backward:
    steps: Steps
    runs: BackwardRuns

    def __post_init__(self) -> None:
        self.weights: Weights = (self.runs.sides[0].weights, self.runs.sides[1].weights)
        self.pairs = self._pairs(self.steps, self.runs)

    def weight_names(self) -> list[tuple[str, str]]:
        """A's and B's names for each weight that both train."""
        pairs = (pair for each in self.pairs.values() for pair in each)
        return list(dict.fromkeys(pair.names for pair in pairs if all(pair.names)))

    def judge(self, results: Results) -> None:
        paths = Paths(self.steps, self.runs)
        pairs = {key: list(filter(paths.carry, each)) for key, each in self.pairs.items()}
        suspects = self._suspects(self.steps, self.runs, pairs)
        cleared = self._agree_when_coarser(suspects) if suspects else set()
        for key, compared in pairs.items():
            self._file(
                key, compared, [] if key in cleared else suspects.get(key, []), paths, results
            )
        every = [pair for each in pairs.values() for pair in each]
        if nan := next((pair for pair in every if pair.gap.nan), None):
            layer = nan.step.main[0].layer
            results.reasons.append(
                f"Both sides' gradients are NaN at '{layer}', so they say nothing."
            )
        elif not any(pair.gap.peak for pair in every):
            results.reasons.append("No gradient reaches any layer, so training was not compared.")

    def _file(
        self, key: str, compared: list[Pair], wrong: list[Pair], paths: Paths, results: Results
    ) -> None:
        step = self.steps.all[key]
        faults: list[tuple[Pair, Explanation | None]] = []
        notes = faults.copy()
        for pair in wrong:
            why = self._explain(pair, self.runs)
            # Where one layer undoes another, the weights differ by design and so do their gradients.
            if step.undone and not (why and (pair.start or is_frozen(pair, why, self.weights))):
                continue
            harmless = why and why.factor == 0 and not paths.train(pair)
            (notes if harmless else faults).append((pair, why))
        text = " No weight trains differently for it."
        for note in blame(self.steps, notes, self.weights):
            results.notes.append(replace(note, explanation=note.explanation + text))
        findings = blame(self.steps, faults, self.weights)
        budget = faults[0][0].budget.error if faults else 0.0
        for finding in findings:
            row = step.row("backward", finding.error, budget)
            results.add(replace(row, layer=finding.layer, layer_b=finding.layer_b), finding)
        computes = not all(call.op.only_moves for call in step.calls[0])
        if compared and computes and all(each.layer != step.main[0].layer for each in findings):
            # A difference at ties is no measure of the layer.
            measured = [(pair.gap.error, pair.budget.error) for pair in compared if pair.passed]
            error, budget = max(measured, key=lambda m: m[0] / m[1], default=(None, step.budget))
            results.add(step.row("backward", error, budget), undone=step.undone)

    def _pairs(self, steps: Steps, runs: BackwardRuns) -> dict[str, list[Pair]]:
        return {
            key: [*weight_pairs(steps, runs, key, self.weights), *input_pairs(steps, runs, key)]
            for key in runs.sides[0].steps
        }

    def _suspects(
        self, steps: Steps, runs: BackwardRuns, pairs: dict[str, list[Pair]]
    ) -> dict[str, list[Pair]]:
        """The gradients that neither ties nor rounding account for. `pairs` gets final budgets."""
        wrong = {key: [p for p in each if not self._agrees(p, runs)] for key, each in pairs.items()}
        unclear = [k for k, each in wrong.items() if not all(self._explain(p, runs) for p in each)]
        # A sum may cancel to nothing but rounding, as for a bias that a norm takes away again.
        shaken = self._pairs(steps, steps.run_backwards(unclear, shake=True)) if unclear else {}
        for key, again in shaken.items():
            twins = {(pair.start, pair.names): pair for pair in again}
            for pair in list(wrong[key]):
                twin = twins.get((pair.start, pair.names))
                if twin and twin.unordered == pair.unordered and np.isfinite(pair.gap.error):
                    wider = pair.with_noise(twin)
                    if self._agrees(wider, runs):
                        wrong[key] = [each for each in wrong[key] if each is not pair]
                        pairs[key] = [wider if each is pair else each for each in pairs[key]]
        return {key: each for key, each in wrong.items() if each}

    def _agree_when_coarser(self, suspects: dict[str, list[Pair]]) -> set[str]:
        """Equal values can be reached by different algebra, which splits a gradient differently."""
        coarse = self.steps.coarser()
        doubtful = {
            key
            for key, wrong in suspects.items()
            if key not in coarse.links
            or all(p.start and p.start not in coarse.links for p in wrong)
        }
        around = {
            key: doubtful.intersection(_made_in(coarse, key)) for key in coarse.all if doubtful
        }
        around = {key: inner for key, inner in around.items() if inner}
        failing = {key for key in around if not coarse.all[key].judged}
        if judged := around.keys() - failing:
            runs = coarse.run_backwards(judged)
            failing |= self._suspects(coarse, runs, self._pairs(coarse, runs)).keys()
        return doubtful.difference(*(around[key] for key in failing))

    def _explain(self, pair: Pair, runs: BackwardRuns) -> Explanation | None:
        return explain(pair, runs.cuts[pair.step.link.key])

    def _agrees(self, pair: Pair, runs: BackwardRuns) -> bool:
        """Where a function has a corner or a maximum is tied, any gradient there is right."""
        if pair.passed:
            return True
        calls = pair.step.of_kind(
            "activation", "adaptive_pool", "arithmetic", "pool", "reduce", *GENERIC
        )
        if pair.start is None or not calls:
            return False
        x, (a, b) = runs.cuts[pair.start].substitute().astype(np.float64), pair.arrays()
        if a.shape != x.shape:
            return False
        excused = x == np.round(x)
        given = runs.cuts[pair.step.link.key].gradient()
        if pair.step.of_kind("activation") and given.shape == x.shape:
            # A slope such as 1 - tanh(x)^2 is lost to cancellation, and GELU multiplies it by a cubic.
            reach = np.minimum(np.abs(x), _SATURATED)
            excused |= np.abs(a - b) <= SINGLE * np.abs(given) * (8 + 4 * reach + reach**3 / 2)
        if pair.allows(a, np.where(excused, a, b)):
            return True
        chooses = any(
            call.op.kind in GENERIC or str(call.op.settings["function"])[:3] in ("max", "min")
            for call in calls
        )
        if not chooses or self._explain(pair, runs):
            return False
        _, which, counts = np.unique(x.ravel(), return_inverse=True, return_counts=True)
        return pair.allows(a, np.where(excused | (counts[which] > 1).reshape(x.shape), a, b))


def _made_in(steps: Steps, key: str) -> Iterable[str]:
    calls = steps.all[key].calls[0 if steps.plan.ours_is_a else 1]
    return (made for call in calls for made in call.outputs)
