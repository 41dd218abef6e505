"""`paritylab diff`."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option


def diff(
    a: Annotated[str, Option("--a")],
    b: Annotated[str, Option("--b")],
    model: Annotated[str | None, Argument()] = None,
    input: Annotated[Path | None, Option()] = None,
    weights: Annotated[str | None, Option()] = None,
    preprocess: Annotated[str, Option()] = "imagenet",
    batch: Annotated[int | None, Option()] = None,
    inject: Annotated[list[str] | None, Option()] = None,
) -> None:
    from paritylab.compare import compare
    from paritylab.options import Options
    from paritylab.recording import hosting, parse_sides
    from paritylab.sides.specs import Setup

    options = Options(
        Setup(model, weights, injections=tuple(inject or ())),
        input,
        batch=batch,
        preprocess=preprocess,
    )
    with hosting(*parse_sides(a, b, options.setup), workers=True) as hosts:
        report = compare(hosts[0], hosts[1], options)
    typer.echo(json.dumps(report.to_dict()))
    raise typer.Exit({"match": 0, "diverged": 1, "inconclusive": 3}[report.verdict])
