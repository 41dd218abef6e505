"""`paritylab record`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from paritylab.cli import common


def record(
    side: common.From,
    output: Annotated[Path, Option("--output", "-o", help="The trace: a .safetensors file.")],
    model: common.Model = None,
    with_weights: Annotated[
        bool, Option("--with-weights", help="Keep the weights, not only their fingerprints.")
    ] = False,
    input: common.Input = None,
    text: common.Text = None,
    shape: common.ShapeText = None,
    preprocess: common.Preprocess = "imagenet",
    batch: common.Batch = None,
    seed: common.Seed = 0,
    weights: common.Weights = None,
    classes: common.Classes = None,
    inject: Annotated[
        list[str] | None,
        Option(metavar="CAUSE@LAYER[=VALUE]", help="Build the built-in model with this fault."),
    ] = None,
    device: common.Device = None,
    timeout: common.Timeout = None,
    verbose: common.Verbose = False,
) -> None:
    """Run one side and write its trace, to compare later or on another machine."""
    from paritylab.api.record import check_trace_path, record_host
    from paritylab.inputs.options import Options
    from paritylab.pipeline.recording import hosting
    from paritylab.pipeline.resolving import parse_side
    from paritylab.sides.base import Setup

    check_trace_path(output, side, input, weights)
    options = Options(
        Setup(model, weights, classes, seed, tuple(inject or ()), device, timeout, bare=True),
        input,
        shape=common.parse_shape(shape),
        batch=batch,
        preprocess=preprocess,
        text=tuple(text or ()),
    )
    spec = parse_side(side, options.setup)
    with hosting(spec, workers=True, verbose=verbose, timeout=timeout) as (host,):
        trace = record_host(host, options, output, weights=with_weights)
    typer.echo(f"Recorded {len(trace.calls)} calls of {side} in {output}")
