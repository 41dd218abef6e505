"""Write a test for each fault: choose a region of B, get A's result for it, set a tolerance."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from safetensors.numpy import save

from paritylab.budgets.budget import SINGLE
from paritylab.budgets.masks import hidden_in
from paritylab.core.arrays import Array
from paritylab.core.errors import ParityError
from paritylab.core.files import replacing
from paritylab.inputs.options import Options
from paritylab.isolate.links import Isolation
from paritylab.pipeline.accepted import Accepted, is_accepted
from paritylab.pipeline.outcome import Outcome
from paritylab.pipeline.recording import Recording
from paritylab.registry import adapters
from paritylab.replay.rerun import rerun
from paritylab.report import wording
from paritylab.report.findings import Finding
from paritylab.report.grouping import MOST_REPEATS, Group, grouped
from paritylab.report.model import Report
from paritylab.repro.loading import loader_for
from paritylab.repro.regions import Region, Regions
from paritylab.repro.script import script
from paritylab.repro.standalone import relative_error
from paritylab.repro.trial import Trial, first_trial, savable
from paritylab.sides.base import Side
from paritylab.sides.hosts import Host

_MOST_ROUNDINGS = 30  # that a test allows, so that a large fault's test also catches a small one
_CLEAR_OF_NOISE = 4  # times the effect of quantisation, which a fault must reach to get a test


def check_repro(folder: Path, b: Host, options: Options) -> None:
    if options.train or options.decode:
        raise ParityError("--repro tests one forward pass. Leave out --train and --decode.")
    if not next(path for path in (folder, *folder.resolve().parents) if path.exists()).is_dir():
        raise ParityError(f"--repro {folder}: a file is in the way. Choose another folder.")
    adapter = adapters().get(b.profile.framework)
    if not (b.profile.live and adapter and adapter.has("repro")):
        raise ParityError(
            f"--repro writes tests that run B, and cannot for {b.spec.label}. "
            "Leave it out, or give B as a model in Python, Keras or ONNX."
        )


@dataclass
class Reproducers:
    folder: Path
    options: Options
    accepted: Sequence[Accepted] = ()
    _written: dict[Region, str] = field(default_factory=dict)

    def __call__(self, report: Report, outcome: Outcome, recording: Recording) -> Report:
        """Write the tests, and give each fault the name of its own."""
        tests = {
            fault.layer: self._write(fault, report, outcome, recording)
            for fault in self._wanted(report)
        }
        faults = tuple(replace(each, repro=tests.get(each.layer, "")) for each in report.faults)
        return replace(report, faults=faults)

    def with_notes(self, report: Report) -> Report:
        """The finished report, with a note on each fault that got no test."""
        text = "No test was written for it: no part of B could be run alone and show the fault."
        notes = (
            Finding(fault.layer, fault.layer_b, "repro", True, explanation=text)
            for fault in self._wanted(report)
            if not fault.repro
        )
        return replace(report, notes=(*report.notes, *notes))

    def _wanted(self, report: Report) -> list[Finding]:
        """Of one mistake in many layers, the first few."""
        failing = (fault for fault in report.faults if not is_accepted(fault, self.accepted))
        return [fault for group in grouped(failing) for fault in group.findings[:MOST_REPEATS]]

    def _write(self, fault: Finding, report: Report, outcome: Outcome, recording: Recording) -> str:
        isolation, b = outcome.isolation, recording.b
        faulty = (
            link
            for key, link in isolation.links.items()
            if any(each.layer == fault.layer for each in outcome.faults_at(key))
        )
        link = next(faulty, None)
        regions = Regions(outcome).around(link)
        # A fault with no pair, such as `compiled`, may be that the port differs from its recording.
        slack = _MOST_ROUNDINGS if link else math.inf
        while regions:
            choices = [(each, slack * _rounding(isolation, each)) for each in regions]
            copied = self.options.copy_weights
            trial = b.host.submit(first_trial, b.feed, isolation, choices, copied).result()
            if trial is None:
                break
            if trial.region in self._written:
                return self._written[trial.region]
            expected = _expected(recording, isolation, trial)
            if limit := _limit(trial, expected, _rounding(isolation, trial.region), _noise(report)):
                name = self._unused_name(fault.layer_b or fault.layer)
                text = script(
                    name, _about(fault, report), trial, loader_for(b.host, self.folder), *limit
                )
                data = save({**trial.data, "expected": expected})
                self._save(name, {".safetensors": data, **trial.attachments}, text)
                self._written[trial.region] = str(self.folder / f"test_{name}.py")
                return self._written[trial.region]
            regions = regions[regions.index(trial.region) + 1 :]
        return ""

    def _unused_name(self, layer: str) -> str:
        name = re.sub(r"[^a-z0-9]+", "_", layer.lower()).strip("_")[-80:] or "model"
        while str(self.folder / f"test_{name}.py") in self._written.values():
            name += "_"
        return name

    def _save(self, name: str, data: dict[str, bytes], text: str) -> None:
        files = {f"{name}{suffix}": content for suffix, content in data.items()}
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ParityError(
                f"Cannot make {self.folder}: {error.strerror}. Choose another."
            ) from None
        for file, content in {**files, f"test_{name}.py": text.encode()}.items():
            with replacing(self.folder / file) as scratch:
                scratch.write_bytes(content)


def _about(fault: Finding, report: Report) -> list[str]:
    explanations = (each.explanation for each in (fault, *fault.further))
    fixes = (f"Fix: {fix}" for fix in wording.fixes(fault))
    title = wording.title(Group(0, (fault,)))
    return [wording.sides(report), title, *wording.code_block(fault), *explanations, *fixes]


def _rounding(isolation: Isolation, region: Region) -> float:
    """The error that the region may have once it is right. A tolerance may have allowed more."""
    links = (isolation.links[key] for key in region.inside)
    return math.hypot(SINGLE, *(max(x.budget.error, x.gap.error if x.passed else 0) for x in links))


def _noise(report: Report) -> float:
    """The budgets leave quantisation out, but the test runs the port with it."""
    notes = (note for note in report.notes if note.cause == "quantisation")
    return max((note.effect or 0.0 for note in notes), default=0.0)


def _limit(
    trial: Trial, expected: Array, rounding: float, noise: float
) -> tuple[bool, float] | None:
    """Whether to test by element, and a tolerance between the fault's error and a right port's."""
    as_norm, worst = (
        np.nan_to_num(relative_error(trial.result, expected, by_element), nan=1)
        for by_element in (False, True)
    )
    by_element = bool(worst / _MOST_ROUNDINGS > as_norm)  # it is in a few, or beside huge ones
    error = min(worst if by_element else as_norm, 1.0)
    if error <= max(rounding / 2, _CLEAR_OF_NOISE * noise):
        return None
    right = math.hypot(rounding, noise)
    return by_element, min(math.sqrt(error * right), _MOST_ROUNDINGS * right, error / 2)


def _expected(recording: Recording, isolation: Isolation, trial: Trial) -> Array:
    """A's result for the region's inputs, in B's layout, with NaN where padding hides it."""
    link, plan = isolation.links[trial.region.link], isolation.plan
    if plan.ours_is_a:
        ours = recording.a.host.submit(_result, isolation, trial.region).result()
        if ours.shape == link.view.after:
            ours = link.view.inverse(plan.theirs.values[link.partner].shape)(ours)
        elif ours.ndim == len(link.view.order):
            ours = ours.transpose(np.argsort(link.view.order))
    else:
        ours = isolation.recorded(link)
    expected = savable(ours)
    masked = any(isolation.links[key].masked for key in trial.region.inside)
    hidden = hidden_in(expected.shape, plan.masks) if masked else None
    return expected if hidden is None else np.where(hidden, np.nan, expected)


def _result(side: Side, isolation: Isolation, region: Region) -> Array:
    """Ours, from their values up to the region and our own within it."""
    substitute = isolation.substituting(region.inside)
    return rerun(side, isolation.plan.feed, substitute, collect=[region.link])[region.link]
