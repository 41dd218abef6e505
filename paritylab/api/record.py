"""Run one side and keep the run in a file."""

import os
from pathlib import Path
from typing import Any

from paritylab.core.errors import ParityError
from paritylab.core.files import check_output
from paritylab.graph import Trace
from paritylab.inputs.options import Options
from paritylab.pipeline.recording import first_input, hosting
from paritylab.pipeline.resolving import parse_side
from paritylab.sides.base import Setup
from paritylab.sides.hosts import Host
from paritylab.traces.places import own_path
from paritylab.traces.writer import SHARD_BYTES, write_trace


def record(
    model: Any,
    inputs: Any,
    path: str | os.PathLike[str],
    *,
    weights: bool = False,
    setup: Setup | None = None,
    shard_bytes: int = SHARD_BYTES,
) -> None:
    """Run `model` once and write its trace to `path`, which `diff` then takes as a side.

    `model` is a model or a SIDE string, and `inputs` an array, a tuple or a dict; None seeds one.
    With `weights`, the trace holds the weights too, and its layers can be run alone with no
    framework. `setup` names a built-in model.
    """
    options = Options(setup or Setup(), inputs)
    check_trace_path(Path(path), *(x for x in (model, inputs) if isinstance(x, str | os.PathLike)))
    with hosting(parse_side(model, options.setup)) as (host,):
        record_host(host, options, Path(path), weights=weights, shard_bytes=shard_bytes)


def record_host(
    host: Host,
    options: Options,
    path: Path,
    *,
    weights: bool = False,
    shard_bytes: int = SHARD_BYTES,
) -> Trace:
    feed = first_input(host, host, options).feed
    trace = host.record(feed).result()
    write_trace(trace, own_path(path, trace), feed, weights=weights, shard_bytes=shard_bytes)
    return trace


def check_trace_path(path: Path, *inputs: object) -> None:
    check_output(path, *inputs)
    if path.suffix.lower() != ".safetensors":
        raise ParityError(f"A trace's name must end in .safetensors, and {path} does not.")
