"""Which gradients matter: those on a path from an output to a weight or an input.

Freezing a backbone on one side and stopping the gradient after it on the other train alike,
though every step of it differs when taken alone.
"""

from paritylab.ops.kinds import LINEAR
from paritylab.training.backward_runs import BackwardRun
from paritylab.training.gradients import Pair
from paritylab.training.steps import BackwardRuns, Steps


class _Flow:
    """Where one side's gradient goes."""

    def __init__(self, steps: Steps, run: BackwardRun) -> None:
        edges = {
            key: set(run.steps[key].inputs if key in run.steps else step.starts)
            for key, step in steps.all.items()
        }
        self.to_weights: set[str] = set()
        self.to_inputs: set[str] = set()
        for key, step in steps.all.items():
            held = any(call.op.weights for calls in step.calls for call in calls)
            learns = run.steps[key].weights if key in run.steps else held
            if learns or edges[key] & self.to_weights:
                self.to_weights.add(key)
            if step.of_kind("input") or edges[key] & self.to_inputs:
                self.to_inputs.add(key)
        self.reached = {key for key, step in steps.all.items() if step.kind == "output"}
        for key in reversed(steps.all):
            if key in self.reached:
                self.reached |= edges[key]


class Paths:
    def __init__(self, steps: Steps, runs: BackwardRuns) -> None:
        self._trace = steps.plan.ours
        self._flows = [_Flow(steps, run) for run in runs.sides]

    def train(self, pair: Pair) -> bool:
        """Whether this gradient moves a weight, on either side."""
        if pair.start is None:
            return bool(self._in(pair)) and not self._is_bias_before_norm(pair)
        return any(pair.start in flow.to_weights for flow in self._in(pair))

    def _is_bias_before_norm(self, pair: Pair) -> bool:
        """The batch's mean takes such a bias away again, so that it never learns."""
        readers = [call.op.settings for call in self._trace.consumers[pair.step.link.key]]
        centred = all(r.get("form") == "batch" and not r.get("running") for r in readers)
        is_vector = len((*pair.parts[0], *pair.parts[1])[0].shape) == 1
        return centred and is_vector and pair.step.kind in LINEAR

    def carry(self, pair: Pair) -> bool:
        return any(
            pair.start is None or pair.start in flow.to_weights or pair.start in flow.to_inputs
            for flow in self._in(pair)
        )

    def _in(self, pair: Pair) -> list[_Flow]:
        sides = zip(self._flows, pair.parts)
        return [flow for flow, parts in sides if parts and pair.step.link.key in flow.reached]
