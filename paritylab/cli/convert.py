"""`paritylab convert`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from paritylab.cli import common


def convert(
    *,
    model: common.Model = None,
    source: common.From,
    target: Annotated[
        str, Option("--to", metavar="SIDE", help="The model that receives the weights.")
    ],
    output: Annotated[
        Path, Option("--output", "-o", help="A .keras file for Keras, .safetensors for torch.")
    ],
    input: common.Input = None,
    shape: common.ShapeText = None,
    preprocess: common.Preprocess = "imagenet",
    seed: common.Seed = 0,
    text: common.Text = None,
    weights: common.Weights = None,
    classes: common.Classes = None,
    layer_map: Annotated[
        Path | None, Option("--map", help="The source's layer names to the target's.")
    ] = None,
    partial: Annotated[
        bool, Option("--partial", help="List weights with no counterpart, and go on.")
    ] = False,
    timeout: common.Timeout = None,
    verbose: common.Verbose = False,
) -> None:
    """Copy one model's weights into another, save it, load it again and verify it with a diff.

    The file is written only if the diff matches. The exit status is that of the diff.
    """
    from paritylab.cli.diff import EXIT_STATUS
    from paritylab.cli.outputs import Outputs
    from paritylab.core.files import check_output, readable
    from paritylab.core.tables import read_table
    from paritylab.inputs.options import Options
    from paritylab.pipeline.recording import hosting
    from paritylab.pipeline.resolving import parse_sides
    from paritylab.report.console import line, write
    from paritylab.sides.base import Setup
    from paritylab.transfer import conversion

    check_output(output, source, target, input, weights, layer_map)
    options = Options(
        Setup(model, weights, classes, seed, timeout=timeout),
        input,
        shape=common.parse_shape(shape),
        preprocess=preprocess,
        layer_map=read_table(readable(layer_map)) if layer_map else {},
        text=tuple(text or ()),
    )
    outputs = Outputs(None, None, None, None, every_layer=False, structure=False, accepted=())
    specs = parse_sides(source, target, options.setup)
    with (
        hosting(*specs, workers=True, verbose=verbose, timeout=timeout) as (a, b),
        outputs.progress(a.folder) as progress,
    ):
        done = conversion.convert(a, b, options, output, not partial, progress)
    verdict = outputs.show(done.report).verdict
    ending = (
        f"Wrote {output}: {len(done.transfer.copied)} parameters, loaded again and verified."
        if verdict == "match"
        else f"{output} was not written, because the converted model does not match."
    )
    write([*map(line, done.warnings), line((ending, "bold"))], outputs.console)
    raise typer.Exit(EXIT_STATUS[verdict])
