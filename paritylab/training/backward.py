"""Judge each step's backward pass alone.

Both sides get the same inputs and the same seeded gradient at the end of every step. A gradient
that is cut in one place therefore hides nothing before it, and spoils nothing either.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from paritylab.report.model import Finding, Row, Status
from paritylab.training.blame import Explanation, blame, explain
from paritylab.training.gradients import Pair, Weights, input_pairs, weight_pairs
from paritylab.training.paths import Paths
from paritylab.training.results import Results
from paritylab.training.steps import Pulled, Steps


@dataclass
class Backward:
    steps: Steps
    pulled: Pulled

    def __post_init__(self) -> None:
        self.weights: Weights = (self.pulled.sides[0].weights, self.pulled.sides[1].weights)
        self.pairs = self._pairs(self.steps, self.pulled)

    def weight_names(self) -> dict[tuple[str, str], str]:
        """A's and B's names for each weight that both train, and its layer."""
        pairs = (pair for each in self.pairs.values() for pair in each)
        return {pair.names: pair.step.main[0].layer for pair in pairs if all(pair.names)}

    def judge(self, results: Results) -> None:
        paths = Paths(self.steps, self.pulled)
        pairs = {key: list(filter(paths.carry, each)) for key, each in self.pairs.items()}
        suspects = self._suspects(self.steps, self.pulled, pairs)
        cleared = self._agree_when_coarser(suspects) if suspects else set()
        for key, compared in pairs.items():
            step, wrong = self.steps.all[key], [] if key in cleared else suspects.get(key, [])
            status: Status = "ok"
            if wrong:
                found = [(pair, self._explain(pair, self.pulled)) for pair in wrong]
                finding = blame(self.steps, found, self.weights)
                if not self.steps.outcome.undone.isdisjoint(_made_in(self.steps, key)) and (
                    not finding.confirmed or any(all(pair.names) for pair in compared)
                ):
                    status = "undone"  # its weights differ by design, and so do their gradients
                elif all(why and why.factor == 0 and not paths.train(p) for p, why in found):
                    results.notes.append(finding)
                else:
                    status = "fault"
                    results.faults.append(finding)
            if compared and (wrong or not all(call.op.only_moves for call in step.calls[0])):
                results.rows.append(_row(wrong or compared, status, finding if wrong else None))
        every = [pair for each in pairs.values() for pair in each]
        if nan := next((pair for pair in every if pair.gap.nan), None):
            layer = nan.step.main[0].layer
            results.reasons.append(
                f"Both sides' gradients are NaN at '{layer}', so they say nothing."
            )
        elif not any(pair.gap.peak for pair in every):
            results.reasons.append("No gradient reaches any layer, so training was not compared.")

    def _pairs(self, steps: Steps, pulled: Pulled) -> dict[str, list[Pair]]:
        return {
            key: [*weight_pairs(steps, pulled, key, self.weights), *input_pairs(steps, pulled, key)]
            for key in pulled.sides[0].steps
        }

    def _suspects(
        self, steps: Steps, pulled: Pulled, pairs: dict[str, list[Pair]]
    ) -> dict[str, list[Pair]]:
        """The gradients that neither ties nor rounding account for. `pairs` gets final budgets."""
        wrong = {
            key: [p for p in each if not self._agrees(p, pulled)] for key, each in pairs.items()
        }
        unclear = [
            k for k, each in wrong.items() if not all(self._explain(p, pulled) for p in each)
        ]
        # A sum may cancel to nothing but rounding, as for a bias that a norm takes away again.
        shaken = self._pairs(steps, steps.pull(unclear, shake=True)) if unclear else {}
        for key, again in shaken.items():
            twins = {(pair.start, pair.names): pair for pair in again}
            for pair in list(wrong[key]):
                twin = twins.get((pair.start, pair.names))
                if twin and twin.unordered == pair.unordered and np.isfinite(pair.gap.error):
                    wider = pair.with_noise(twin)
                    if self._agrees(wider, pulled):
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
            pulled = coarse.pull(judged)
            failing |= self._suspects(coarse, pulled, self._pairs(coarse, pulled)).keys()
        return doubtful.difference(*(around[key] for key in failing))

    def _explain(self, pair: Pair, pulled: Pulled) -> Explanation | None:
        return explain(pair, pulled.cuts[pair.step.link.key])

    def _agrees(self, pair: Pair, pulled: Pulled) -> bool:
        """Where a function has a corner or a maximum is tied, any gradient there is right."""
        if pair.passed:
            return True
        calls = pair.step.of_kind(
            "activation", "adaptive_pool", "arithmetic", "opaque", "pool", "reduce"
        )
        if pair.start is None or not calls:
            return False
        x, (a, b) = pulled.cuts[pair.start].substitute().astype(np.float64), pair.arrays()
        corners = x == np.round(x)
        if a.shape != x.shape:
            return False
        if pair.allows(a, np.where(corners, a, b)):
            return True
        chooses = any(
            call.op.kind == "opaque" or str(call.op.settings["function"])[:3] in ("max", "min")
            for call in calls
        )
        if not chooses or self._explain(pair, pulled):
            return False
        _, which, counts = np.unique(x.ravel(), return_inverse=True, return_counts=True)
        return pair.allows(a, np.where(corners | (counts[which] > 1).reshape(x.shape), a, b))


def _made_in(steps: Steps, key: str) -> Iterable[str]:
    calls = steps.all[key].calls[0 if steps.plan.ours_is_a else 1]
    return (made for call in calls for made in call.outputs)


def _row(pairs: list[Pair], status: Status, finding: Finding | None) -> Row:
    excused = status == "ok"  # a difference at ties is no measure of the layer
    shown = [pair for pair in pairs if pair.passed or not excused] or pairs
    worst = max(shown, key=lambda pair: pair.gap.error / pair.budget.error)
    error = worst.gap.error if worst.passed or not excused else None
    row = worst.step.row("backward", status, error, worst.budget.error)
    return replace(row, layer=finding.layer, layer_b=finding.layer_b) if finding else row
