"""`paritylab diff`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from paritylab.cli import common
from paritylab.core.errors import ParityError

EXIT_STATUS = {"match": 0, "diverged": 1, "inconclusive": 3}
_Code = Annotated[str | None, Option(metavar="FILE.py:NAME", help="With --train.")]


def diff(
    *,
    model: common.Model = None,
    a: Annotated[str, Option("--a", metavar="SIDE", help=f"The reference: {common.SIDES}")],
    b: Annotated[str, Option("--b", metavar="SIDE", help="The port, likewise.")],
    input: common.Input = None,
    input_b: Annotated[
        Path | None, Option(help="B's own input. Default: derived from A's.")
    ] = None,
    shape: common.ShapeText = None,
    preprocess: common.Preprocess = "imagenet",
    batch: common.Batch = None,
    seed: common.Seed = 0,
    text: common.Text = None,
    weights: common.Weights = None,
    classes: common.Classes = None,
    inject: Annotated[
        list[str] | None,
        Option(metavar="CAUSE@LAYER[=VALUE]", help="Build the built-in B with this fault."),
    ] = None,
    copy_weights: Annotated[
        bool, Option("--copy-weights", help="Run B with A's weights. Its own are put back.")
    ] = False,
    layer_map: Annotated[
        Path | None, Option("--map", help="A's layer names to B's: JSON, YAML or TOML.")
    ] = None,
    tolerances: Annotated[
        Path | None, Option(help="Layer patterns to atol and rtol, likewise.")
    ] = None,
    only: Annotated[
        list[str] | None, Option(metavar="PATTERN", help="Judge only these layers of A.")
    ] = None,
    cost: Annotated[
        bool,
        Option(
            "--cost",
            help="Rank the layers by how far their quantisation or half precision alone moves the output.",
        ),
    ] = False,
    train: Annotated[
        bool, Option("--train", help="Also compare gradients and statistics.")
    ] = False,
    loss_a: _Code = None,
    loss_b: _Code = None,
    optimizer_a: _Code = None,
    optimizer_b: _Code = None,
    targets: Annotated[Path | None, Option(help="The labels for the losses.")] = None,
    decode: Annotated[
        int, Option(min=0, metavar="STEPS", help="Compare this many decoding steps.")
    ] = 0,
    cache_a: Annotated[bool, Option(help="Whether A decodes with its KV cache.")] = True,
    cache_b: Annotated[bool, Option(help="Whether B does.")] = True,
    device: common.Device = None,
    device_b: Annotated[str | None, Option(help="B's device, if it is not A's.")] = None,
    in_turn: Annotated[
        bool, Option("--in-turn", help="Load one side at a time, to save memory.")
    ] = False,
    watch: Annotated[bool, Option("--watch", help="Run again whenever a file changes.")] = False,
    timeout: common.Timeout = None,
    json: Annotated[Path | None, Option(metavar="PATH|-", help="Write the report as JSON.")] = None,
    html: Annotated[Path | None, Option(help="Write the report as one web page.")] = None,
    markdown: Annotated[Path | None, Option(help="Write the report as Markdown.")] = None,
    write_map: Annotated[Path | None, Option(help="Write the pairs as a map to edit.")] = None,
    repro: Annotated[
        Path | None,
        Option(
            metavar="FOLDER", help="Write a test for each fault, which fails until it is fixed."
        ),
    ] = None,
    all_layers: Annotated[
        bool, Option("--all-layers", help="List each pair, and how it was found.")
    ] = False,
    structure: Annotated[
        bool, Option("--structure", help="Show the two models side by side.")
    ] = False,
    verbose: common.Verbose = False,
) -> None:
    """Compare a port (B) with its reference (A), layer by layer.

    The exit status is 0 for a match, 1 if they diverge, 2 for bad input, 3 if inconclusive.
    """
    from paritylab.api.config import load_config
    from paritylab.api.modes import compare
    from paritylab.budgets.tolerances import parse_tolerances
    from paritylab.cli.outputs import Outputs
    from paritylab.core.files import readable
    from paritylab.core.tables import read_table
    from paritylab.inputs.options import Options
    from paritylab.pipeline.recording import hosting
    from paritylab.pipeline.resolving import parse_sides
    from paritylab.sides.base import Setup

    if in_turn and (train or decode or copy_weights or watch):
        raise ParityError(
            "--train, --decode, --copy-weights and --watch need both sides at once. Leave out --in-turn."
        )
    if repro and watch:
        raise ParityError("--repro cannot be used with --watch. Write the tests once, without it.")
    config = load_config(Path.cwd())

    def with_tables(options: Options) -> Options:
        rules = (
            parse_tolerances(read_table(readable(tolerances)), str(tolerances))
            if tolerances
            else ()
        )
        pairs = read_table(readable(layer_map)) if layer_map else {}
        return replace(options, layer_map=pairs, tolerances=(*rules, *config.tolerances))

    options = Options(
        setup=Setup(
            model,
            weights,
            classes,
            seed,
            tuple(inject or ()),
            device,
            timeout,
            bare=not (loss_a or optimizer_a),
        ),
        inputs=input,
        inputs_b=input_b,
        shape=common.parse_shape(shape),
        batch=batch,
        preprocess=preprocess,
        train=train,
        losses=_both("loss", loss_a, loss_b),
        optimizers=_both("optimizer", optimizer_a, optimizer_b),
        targets=targets,
        text=tuple(text or ()),
        decode=decode,
        cache=(cache_a, cache_b),
        copy_weights=copy_weights,
        only=tuple(only or ()),
        in_turn=in_turn,
        cost=cost,
        repro=repro,
    )
    options = with_tables(options)
    outputs = Outputs(json, html, markdown, write_map, all_layers, structure, config.accepted)
    outputs.check(a, b, input, input_b, weights, layer_map, tolerances, targets)
    specs = parse_sides(a, b, options.setup, device_b)
    with hosting(
        *specs, workers=True, verbose=verbose, timeout=timeout, share=not (watch or in_turn)
    ) as (host_a, host_b):
        if watch:
            from paritylab.watch.loop import watch as keep_watching

            keep_watching(
                host_a,
                host_b,
                options,
                outputs.show,
                outputs.console,
                (layer_map, tolerances),
                with_tables,
            )
            return
        with outputs.progress(host_a.folder) as progress:
            report = compare(host_a, host_b, options, progress, config.accepted)
        raise typer.Exit(EXIT_STATUS[outputs.show(report).verdict])


def _both(what: str, a: str | None, b: str | None) -> tuple[str, str] | None:
    if bool(a) != bool(b):
        raise ParityError(f"Give both --{what}-a and --{what}-b, or neither.")
    return (a, b) if a and b else None
