"""`paritylab show`."""

from typing import Annotated

from typer import Option

from paritylab.cli import common


def show(
    *,
    model: common.Model = None,
    side: common.From,
    input: common.Input = None,
    shape: common.ShapeText = None,
    batch: common.Batch = None,
    text: common.Text = None,
    weights: common.Weights = None,
    classes: common.Classes = None,
    depth: Annotated[int | None, Option(min=1, help="Show only this many levels.")] = None,
    device: common.Device = None,
    timeout: common.Timeout = None,
    verbose: common.Verbose = False,
) -> None:
    """Show a model's structure, with shapes, settings and parameter counts."""
    from rich.console import Console

    from paritylab.inputs.options import Options
    from paritylab.pipeline.recording import first_input, hosting
    from paritylab.pipeline.resolving import parse_side
    from paritylab.report.console import write
    from paritylab.report.tree import tree_lines
    from paritylab.sides.base import Setup

    setup = Setup(model, weights, classes, device=device, timeout=timeout, bare=True)
    options = Options(
        setup, input, shape=common.parse_shape(shape), batch=batch, text=tuple(text or ())
    )
    spec, console = parse_side(side, setup), Console()
    with hosting(spec, workers=True, verbose=verbose, timeout=timeout) as (host,):
        trace = host.record(first_input(host, host, options).feed, whole=False).result()
        title = f"{model}: {spec.label}" if model else spec.label
        write(tree_lines(trace, title, console.width, depth), console)
