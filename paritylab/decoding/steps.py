"""Judge each decoding step as a forward pass of its own, up to the first that diverges."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from operator import attrgetter, methodcaller

from paritylab.core.arrays import Array
from paritylab.core.errors import ParityError
from paritylab.decoding.decoder import Decoder
from paritylab.decoding.prompts import Prompt
from paritylab.decoding.windows import Windows
from paritylab.inputs.front_ends import with_front_ends
from paritylab.inputs.options import Options
from paritylab.inputs.reach import NOT_REACHED
from paritylab.isolate.links import Isolation
from paritylab.pipeline.quantised import without_rounding
from paritylab.pipeline.recording import Recording, record_both
from paritylab.pipeline.stages import Progress, conclude, examine, faults_of_whole_sides
from paritylab.report.model import Report
from paritylab.sides.hosts import Host, Run

MOST_STEPS = 128


def compare_decoding(a: Host, b: Host, options: Options, progress: Progress = str) -> Report:
    """Step 1 reads the prompt. Each later one reads the token that A found likeliest."""
    if not 0 < options.decode <= MOST_STEPS:
        raise ParityError(f"--decode takes 1 to {MOST_STEPS} steps, not {options.decode}.")
    if options.only or options.in_turn:
        raise ParityError("--decode cannot be used with --only or --in-turn. Leave one out.")
    for host, cached in zip((a, b), options.cache):
        host.swap(Decoder, cached, host.role)
    first = record_both(a, b, options)
    Prompt(first.a.feed, a.profile).check_not_padded_at_end()
    tokens = a.submit(methodcaller("greedy", first.a.feed, options.decode - 1)).result()
    options = replace(options, cache=(a.submit(attrgetter("cached")).result(), options.cache[1]))
    reports: dict[int, Report] = {}
    with without_rounding(first, options) as unrounded:
        for step, report in _Decoding(unrounded.recording, tokens, options, progress).reports():
            reports[step] = _in_phase(unrounded.amend(report), f"step {step}")
            if reports[step].verdict != "match":
                break
    return with_front_ends(_merged(list(reports.values()), options), first.input, "step 1")


@dataclass
class _Decoding:
    first: Recording
    tokens: Array
    options: Options
    progress: Progress
    earlier: list[Isolation] = field(default_factory=list)
    windows: Windows | None = None  # of the side without a cache, if the other has one

    def reports(self) -> Iterator[tuple[int, Report]]:
        cache_a, cache_b = self.options.cache
        recording = self.first
        if cache_a != cache_b:  # only the side with the cache can run one position again
            self.first = replace(self.first, reruns_a=cache_a)
            recording = self._record(1)
        report, isolation = self._judge(1, recording)
        yield 1, report
        if cache_a != cache_b and self.tokens.size:
            # The cache must be filled from the very run that the later steps are cut from.
            self.windows = self._windows(recording.b if cache_a else recording.a)
            recording = self._record(1)
            report, isolation = self._judge(2, recording)
            yield 2, report
        for step in range(2, self.options.decode + 1):
            self._advance(recording, isolation)
            recording = self._record(step)
            report, isolation = self._judge(step, recording)
            yield step, report

    def _windows(self, run: Run) -> Windows:
        prompt = Prompt(run.feed, run.host.profile)
        whole = run.host.record(prompt.followed_by(self.tokens)).result()
        return Windows(run.trace, whole, prompt.length, prompt.length + self.tokens.shape[1])

    def _record(self, step: int) -> Recording:
        def run(start: Run, cached: bool, is_ours: bool) -> Run:
            prompt = Prompt(start.feed, start.host.profile)
            feed, stop = prompt.followed_by(self.tokens[:, : step - 1]), prompt.length + step - 1
            if self.windows and not cached:
                return Run(
                    start.host, feed, self.windows.between(stop - 1 if step > 1 else 0, stop)
                )
            return Run(start.host, feed, start.host.record(feed, whole=not is_ours).result())

        first, (cache_a, cache_b) = self.first, self.options.cache
        return replace(
            first,
            a=run(first.a, cache_a, first.reruns_a),
            b=run(first.b, cache_b, not first.reruns_a),
        )

    def _judge(self, step: int, recording: Recording) -> tuple[Report, Isolation]:
        outcome = examine(
            recording,
            self.options,
            lambda doing: self.progress(f"Step {step}: {doing}"),
            self.earlier,
        )
        unpaired = []
        if self.windows:  # a window is no run that could be repeated, so the prompt's stands in
            a, b = (
                (recording.a, self.first.b) if recording.reruns_a else (self.first.a, recording.b)
            )
            recording = replace(recording, a=a, b=b)
        else:
            sides = recording.a, recording.b
            unpaired = faults_of_whole_sides(outcome, *sides, self.options, weights=step == 1)
        return conclude(outcome, recording, self.options, unpaired), outcome.isolation

    def _advance(self, recording: Recording, isolation: Isolation) -> None:
        sides = zip((recording.a, recording.b), self.options.cache)
        for run in (run for run, cached in sides if cached):
            is_ours = (run is recording.a) == recording.reruns_a
            run.host.submit(
                methodcaller("advance", run.feed, isolation if is_ours else None)
            ).result()
            if is_ours:
                self.earlier.append(isolation)


def _in_phase(report: Report, phase: str) -> Report:
    return replace(
        report,
        layers=tuple(replace(row, phase=phase) for row in report.layers),
        faults=tuple(replace(fault, phase=phase) for fault in report.faults),
        notes=tuple(replace(note, phase=phase) for note in report.notes),
    )


def _merged(reports: list[Report], options: Options) -> Report:
    last = reports[-1]
    found = (note for report in reversed(reports) for note in report.notes)
    notes = {(note.layer, note.cause): note for note in found if note.cause != NOT_REACHED}
    unreached = (note for note in last.notes if note.cause == NOT_REACHED)  # by the longest step
    unfinished = f"The steps after step {len(reports)} were not compared."
    return replace(
        last,
        layers=tuple(row for report in reports for row in report.layers),
        notes=(*notes.values(), *unreached),
        reasons=last.reasons + (unfinished,) * (len(reports) < options.decode),
        input=f"{last.input}, decoded for {options.decode} steps on A's tokens",
    )
