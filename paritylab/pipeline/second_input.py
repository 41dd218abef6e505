"""After a match on an input that paritylab chose, look for a size on which the outputs differ."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from operator import methodcaller

from paritylab.align.views import views
from paritylab.core.arrays import Array
from paritylab.core.errors import RunError, first_line
from paritylab.core.gaps import measure
from paritylab.inputs.carry import candidates
from paritylab.inputs.feeds import describe, other_sizes
from paritylab.isolate.links import Isolation, oriented
from paritylab.pipeline.recording import Recording
from paritylab.report.findings import Finding
from paritylab.report.model import Report
from paritylab.sides.base import Feed
from paritylab.sides.hosts import Host

_MARGIN = 3  # over the first input's error; past it, the layers are compared on the second


@dataclass(frozen=True)
class SecondInput:
    feed: Feed  # A's
    differs: bool = False  # in its outputs, by more than the first input did
    failure: str = ""  # why B cannot run it, though A can
    declared: bool = False  # B's own declaration of its input allows this size

    def noted_in(self, report: Report) -> Report:
        if not self.failure:
            return replace(report, input=f"{report.input}; also tried {describe(self.feed)}")
        if self.declared:
            return replace(report, reasons=(*report.reasons, self.failure))
        note = Finding("", "", "not-seen", True, explanation=self.failure)
        return replace(report, notes=(*report.notes, note))


def try_second_input(recording: Recording, isolation: Isolation, seed: int) -> SecondInput | None:
    """Both sides run it with no hooks. None if A takes no other size."""
    a, b = recording.a.host, recording.b.host
    for feed in other_sizes(recording.a.feed, a.profile, b.profile, seed):
        try:
            outputs = _outputs(a, feed)
        except RunError:
            continue
        errors = []
        for candidate in candidates(feed, a.profile, b.profile):
            try:
                pair = oriented(isolation.plan, outputs, _outputs(b, candidate))
                return SecondInput(feed, differs=not _agree(isolation, *pair))
            except RunError as error:
                errors.append(error)
        reason = first_line(errors[0].__cause__ or errors[0])
        text = f"A also runs on {describe(feed)}, and B does not: {reason}"
        return SecondInput(
            feed, failure=text, declared=any(each.shape for each in b.profile.inputs)
        )
    return None


def _outputs(host: Host, feed: Feed) -> dict[str, Array]:
    outputs: dict[str, Array] = host.submit(methodcaller("unobserved_outputs", feed)).result()
    return outputs


def _agree(isolation: Isolation, ours: Mapping[str, Array], theirs: Mapping[str, Array]) -> bool:
    plan = isolation.plan
    for key in ours.keys() & isolation.links.keys():
        link = isolation.links[key]
        if link.partner not in theirs:
            return False
        x, y = ours[key], theirs[link.partner]
        source = replace(plan.theirs.values[link.partner], shape=y.shape)
        options = views(source, replace(plan.ours.values[key], shape=x.shape))
        allowed = _MARGIN * max(link.drift or 0.0, link.budget.error)
        if not any(measure(x, view(y)).error <= allowed for view in options):
            return False
    return True
