"""Cut both sides at the same paired values, so that each stretch between is one step."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from paritylab.budgets.budget import SINGLE
from paritylab.budgets.masks import hidden_in
from paritylab.core.arrays import is_float
from paritylab.graph import Call, Trace
from paritylab.isolate.links import Link, Plan, oriented
from paritylab.isolate.main_calls import main_call
from paritylab.ops.kinds import LEARNED
from paritylab.pipeline.outcome import Outcome
from paritylab.pipeline.recording import Recording
from paritylab.report.findings import Finding
from paritylab.report.model import Row
from paritylab.training.backward_runs import BackwardRun, Cut, StepGradients, run_backwards
from paritylab.training.side import ask

_SHAKE = 4  # roundoffs


@dataclass(frozen=True)
class Step:
    """Every pair here is A's and then B's."""

    link: Link
    traces: tuple[Trace, Trace]
    ends: tuple[str, str]
    calls: tuple[list[Call], list[Call]]
    starts: tuple[str, ...]  # the steps that it reads, by our keys
    budget: float  # of its forward pass
    judged: bool  # its forward pass agrees, so its backward pass can be compared
    undone: bool  # it holds a difference and the layer that undoes it

    @cached_property
    def main(self) -> tuple[Call, Call]:
        a, b = map(main_call, self.traces, self.calls, self.ends)
        return a, next((call for call in self.calls[1] if call.op.kind == a.op.kind), b)

    @property
    def kind(self) -> str:
        return self.traces[0].producer[self.ends[0]].op.kind

    @property
    def may_update_statistics(self) -> bool:
        """Whether it holds a norm or hidden code, or ends a module, as a hand-written norm does."""
        ends_module = any(
            end in scope.outputs
            for trace, end in zip(self.traces, self.ends)
            for scope in map(trace.scopes.get, trace.ancestry(trace.producer[end]))
            if scope
        )
        is_spelled_out = self.of_kind("arithmetic") and ends_module
        return bool(self.of_kind("norm", "opaque") or is_spelled_out)

    def of_kind(self, *kinds: str) -> list[Call]:
        return [call for calls in self.calls for call in calls if call.op.kind in kinds]

    def finding(self, cause: str, phase: str) -> Finding:
        a, b = self.main
        return Finding(a.layer, b.layer, cause, False, source=b.source, phase=phase)

    def row(self, phase: str, error: float | None, budget: float) -> Row:
        """Its status is for `Results.add` to give."""
        (a, b), value = self.main, self.traces[0].values[self.ends[0]]
        return Row(
            a.layer, b.layer, "unjudged", a.op.kind, value.shape, value.dtype, None, error, budget,
            self.link.how, str(self.link.rule or "budget"), phase=phase,
        )  # fmt: skip


@dataclass(frozen=True)
class Steps:
    recording: Recording
    outcome: Outcome
    links: Mapping[str, Link]  # where the cuts are

    @classmethod
    def of(cls, recording: Recording, outcome: Outcome) -> "Steps":
        plan = outcome.isolation.plan
        recorded = (recording.b if plan.ours_is_a else recording.a).trace.values
        inside = _inside_undone_spans(outcome)
        links: dict[str, Link] = {}
        for key, link in outcome.isolation.links.items():
            # A value that was cut or joined to pair fused layers exists on one side only.
            real = link.partner in recorded and is_float(plan.ours.values[key].dtype)
            if real and key not in inside:
                links.setdefault(link.partner, link)
        return cls(recording, outcome, {link.key: link for link in links.values()})

    @property
    def plan(self) -> Plan:
        return self.outcome.isolation.plan

    @cached_property
    def all(self) -> dict[str, Step]:
        plan, every = self.plan, self.outcome.isolation.links
        partners = {link.partner for link in self.links.values()}
        steps = {}
        for key, link in self.links.items():
            ours = plan.ours.segment(key, self.links)
            within = [every[k] for call in ours for k in call.outputs if k in every]
            steps[key] = Step(
                link,
                oriented(plan, plan.ours, plan.theirs),
                oriented(plan, key, link.partner),
                oriented(plan, ours, plan.theirs.segment(link.partner, partners)),
                tuple(dict.fromkeys(k for call in ours for k in call.inputs if k in self.links)),
                math.hypot(*(each.budget.error for each in within)),
                all(each.passed or each.key in self.outcome.undone for each in within)
                and any(call.inputs for call in ours),
                any(each.key in self.outcome.undone for each in within),
            )
        return steps

    def coarser(self) -> "Steps":
        """Cut only where the two sides are sure to mean the same thing."""
        firm = {
            key: step.link
            for key, step in self.all.items()
            if not step.judged or step.kind in {*LEARNED, "output"}
        }
        return replace(self, links=firm)

    def run_backwards(
        self, keys: Collection[str], shake: bool = False, first: bool = False
    ) -> "BackwardRuns":
        """Run these steps backwards on both sides. The `first` time, read the weights too."""
        ours, theirs = {}, {}
        for key, step in self.all.items():
            link, value = step.link, self.plan.theirs.values[step.link.partner]
            assert value.data is not None
            cut = Cut(
                value.data,
                None,
                key if key in keys else None,
                hidden_in(value.shape, self.plan.masks) if link.masked else None,
                first and step.may_update_statistics,
                _SHAKE * (link.unit or SINGLE) * shake,
            )
            ours[key], theirs[link.partner] = replace(cut, view=link.view), cut
        runs = self.recording.a, self.recording.b
        started = [
            ask(run.host, run_backwards, run.feed, cuts, run.host.folder, first)
            for run, cuts in zip(runs, oriented(self.plan, ours, theirs))
        ]
        mine, other = oriented(self.plan, *(future.result() for future in started))
        return BackwardRuns(oriented(self.plan, mine, self._by_our_keys(other)), ours)

    def _by_our_keys(self, run: BackwardRun) -> BackwardRun:
        key = {link.partner: link.key for link in self.links.values()}
        steps = {
            key[end]: StepGradients({key[k]: x for k, x in found.inputs.items()}, found.weights)
            for end, found in run.steps.items()
        }
        updates = {key[end]: update for end, update in run.updates.items()}
        return BackwardRun(steps, run.weights, {key[k] for k in run.constant}, updates)


@dataclass(frozen=True)
class BackwardRuns:
    sides: tuple[BackwardRun, BackwardRun]  # by our keys, but each in its own layout
    cuts: Mapping[str, Cut]  # ours


def _inside_undone_spans(outcome: Outcome) -> set[str]:
    """The values between a difference and the layer that undoes it, where the sides differ."""
    inside: set[str] = set()
    for call in outcome.isolation.plan.ours.calls if outcome.undone else ():
        entered = not inside.isdisjoint(call.inputs)
        differs = not outcome.undone.isdisjoint(call.outputs)
        closes = call.op.kind in LEARNED | {"softmax", "output"} and not (
            differs and call.op.kind == "norm"
        )
        if not closes if entered else differs:
            inside.update(call.outputs)
    return inside
