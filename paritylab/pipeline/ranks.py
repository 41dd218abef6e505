"""A recording made by several processes: one trace for each rank, each compared in turn."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from paritylab.core.errors import ParityError, listing
from paritylab.graph import Trace, fingerprint
from paritylab.inputs.options import Options
from paritylab.pipeline.recording import Recording, record_both
from paritylab.report.findings import Finding
from paritylab.report.model import Report
from paritylab.sides.hosts import Host, LocalHost
from paritylab.traces.places import Place, place_of, rank_path

_WORST_FIRST = ("diverged", "inconclusive", "match")


def each_rank(a: Host, b: Host, options: Options, judge: Callable[[Recording], Report]) -> Report:
    """Record and judge the two sides, once for each rank if one was recorded by several."""
    recordings = [record_both(a, b, options)]
    for pair in _other_ranks(recordings[0]):
        # Under data parallelism each rank has its own batch, which a live side is then given.
        recordings.append(record_both(*pair, replace(options, inputs=None, inputs_b=None)))
    return _merged([(recording, judge(recording)) for recording in recordings])


def _other_ranks(first: Recording) -> Iterator[tuple[Host, Host]]:
    """The pairs of hosts that remain, if a side of `first` is rank 0's file of several."""
    places = [_leading(run.host, run.trace) for run in (first.a, first.b)]
    for rank in range(1, max((place.ranks for place in places if place), default=0)):
        a, b = (
            _host_of(run.host, place, rank) if place and rank < place.ranks else run.host
            for run, place in zip((first.a, first.b), places)
        )
        yield a, b


def _leading(host: Host, trace: Trace) -> Place | None:
    place = None if host.profile.live else place_of(trace)
    return place if place and place.rank == 0 else None


def _host_of(first: Host, place: Place, rank: int) -> Host:
    path = rank_path(Path(first.spec.label), rank)
    spec: Any = first.spec
    host = LocalHost(first.role, replace(spec, label=str(path)), first.folder)
    if path.is_file() and (feed := host.profile.feed):
        found = place_of(host.record(feed).result())
        if found and (found.run, found.rank) == (place.run, rank):
            return host
    raise ParityError(
        f"{first.spec.label} was recorded by {place.ranks} ranks, but {path} is missing or from "
        "another run. Keep all the files together, and wait for every rank to finish recording."
    )


def _merged(results: Sequence[tuple[Recording, Report]]) -> Report:
    """The worst rank's report with every rank's faults, each saying where it was found."""
    reports = [report for _, report in results]
    if len(reports) == 1:
        return reports[0]
    worst = min(reports, key=lambda report: _WORST_FIRST.index(report.verdict))
    found: dict[tuple[str, str], tuple[Finding, list[int]]] = {}
    for rank, report in enumerate(reports):
        for fault in report.faults:
            found.setdefault((fault.layer, fault.cause), (fault, []))[1].append(rank)
    faults = []
    for fault, ranks in found.values():
        holders = [rank for rank in ranks if _shard_differs(results[rank][0], fault)]
        where = f"Found on {_named(ranks)} of {len(reports)}."
        if holders:
            where = f"The shard of the weights on {_named(holders)} differs."
        text = f"{where} {fault.explanation}".strip()
        faults.append(replace(fault, explanation=text, ranks=tuple(holders or ranks)))
    order = {row.layer: index for index, row in enumerate(worst.layers)}
    return replace(
        worst,
        side_a=reports[0].side_a,
        side_b=reports[0].side_b,
        faults=tuple(sorted(faults, key=lambda fault: order.get(fault.layer, 0))),
        reasons=tuple(
            f"Rank {rank}: {reason}" for rank, each in enumerate(reports) for reason in each.reasons
        ),
        input=f"{worst.input}; {len(reports)} ranks compared",
    )


def _named(ranks: Sequence[int]) -> str:
    return f"rank{'s' * (len(ranks) > 1)} {listing(map(str, ranks))}"


def _shard_differs(recording: Recording, fault: Finding) -> bool:
    """A gathered weight is wrong on every rank, but only one may have held the wrong part."""
    sides = (recording.a.trace, fault.layer), (recording.b.trace, fault.layer_b)
    for (sharded, name), (whole, layer) in (sides, sides[::-1]):
        place = place_of(sharded)
        for call in whole.calls if place else ():
            for role, weight in call.op.weights.items() if call.layer == layer else ():
                shard = place and place.shards.get(f"{name.partition('#')[0]}.{role}")
                comparable = shard and len(shard[0]) == len(weight.shape)
                if shard and comparable and not call.op.settings.get("withheld"):
                    part = np.asarray(weight)[shard[0]]
                    if fingerprint([part]) != shard[1]:
                        return True
    return False
