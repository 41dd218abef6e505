"""Write B, with A's weights, to a file that is kept only once a diff has verified it."""

import math
from contextlib import suppress
from dataclasses import dataclass
from operator import methodcaller
from pathlib import Path

import numpy as np

from paritylab.core.errors import ParityError, listing
from paritylab.core.files import replacing
from paritylab.graph import Trace
from paritylab.inputs.options import Options
from paritylab.pipeline.recording import record_both
from paritylab.pipeline.stages import Progress, judge
from paritylab.report.model import Report
from paritylab.sides.base import Side
from paritylab.sides.hosts import Host
from paritylab.transfer.copying import check_writable, plan_copy, refuse_gaps, write
from paritylab.transfer.plan import Plan, Transfer
from paritylab.transfer.survey import weights_part


@dataclass(frozen=True)
class Conversion:
    transfer: Transfer
    report: Report  # of A against the model that the file gives back; a match if it was kept
    warnings: tuple[str, ...]


class _UnverifiedError(Exception):
    """Leaves the old file in place."""


def convert(
    a: Host, b: Host, options: Options, path: Path, strict: bool = True, progress: Progress = str
) -> Conversion:
    progress("Pairing the layers")
    a.submit(methodcaller("profile"))  # so that both models load at once
    check_writable(b)
    if path.suffix != (suffix := b.submit(_suffix).result()):
        raise ParityError(
            f"A {b.profile.framework} model is saved as {suffix}. "
            f"Name the output {path.with_suffix(suffix)}."
        )
    plan, run = plan_copy(a, b, options)
    write(plan, run)
    if strict:
        refuse_gaps(plan.result.unfilled + plan.result.skipped, "pass --partial")
    with suppress(_UnverifiedError), replacing(path) as scratch:
        progress("Saving and loading again")
        b.swap(_through_file, scratch, plan.momenta)
        recording = record_both(a, b, options)
        report = judge(recording, options, progress)
        if report.verdict != "match":
            raise _UnverifiedError
    warnings = (*plan.result.remarks, *_lost_momenta(plan, recording.b.trace))
    return Conversion(plan.result, report, warnings)


def _suffix(side: Side) -> str:
    return str(weights_part(side).SUFFIX)


def _through_file(side: Side, path: Path, momenta: dict[str, float]) -> Side:
    part = weights_part(side)
    try:
        part.save(side, path, momenta)
    except OSError as error:
        raise ParityError(
            f"Cannot write to {path.parent}: {error.strerror or error}. "
            "Check the folder, its permissions and the free space."
        ) from None
    # Where the file is loaded into the same model, nothing may survive that is not in the file.
    part.write(side, {name: np.zeros_like(array) for name, array in part.read(side).items()})
    loaded: Side = part.load(side, path)
    return loaded


def _lost_momenta(plan: Plan, trace: Trace) -> list[str]:
    lost = [
        f"{call.layer} ({found:g}, not {wanted:g})"
        for call in trace.of_kind("norm")
        if (wanted := plan.norms.get(call.name)) is not None
        and (found := call.op.settings.get("momentum")) is not None
        and not math.isclose(found, wanted, rel_tol=1e-6)
    ]
    advice = (
        "The file cannot hold these norms' momentum (the new batch's share), so set it in B's "
        f"code before training: {listing(lost, 3)}."
    )
    return [advice] if lost else []
