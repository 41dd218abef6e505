"""A process's part in a recording that several made, and the file that holds it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from paritylab.core.errors import ParityError
from paritylab.graph import Trace


@dataclass(frozen=True)
class Place:
    """A process's part in one recording."""

    rank: int
    ranks: int
    run: str
    shards: Mapping[str, tuple[tuple[slice, ...], int]]  # a parameter's slice, and its fingerprint


def place_of(trace: Trace) -> Place | None:
    if "distributed" not in trace.versions:
        return None
    try:
        told = json.loads(trace.versions["distributed"])
        shards = {
            name: (tuple(slice(int(start), int(stop)) for start, stop, _ in part), int(checksum))
            for name, (part, checksum) in told["shards"].items()
        }
        return Place(int(told["rank"]), int(told["ranks"]), str(told["run"]), shards)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise ParityError("A trace's list of ranks is damaged. Record it again.") from None


def rank_path(path: Path, rank: int) -> Path:
    return path.with_name(f"{path.stem}.rank{rank}{path.suffix}") if rank else path


def own_path(path: Path, trace: Trace) -> Path:
    """Where this process writes its part of the recording called `path`."""
    place = place_of(trace)
    return rank_path(path, place.rank if place else 0)
