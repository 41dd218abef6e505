"""The Python interface. Live models run in this process."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from paritylab.api.modes import compare
from paritylab.budgets.tolerances import Tolerance, parse_tolerances
from paritylab.inputs.options import Options, several
from paritylab.pipeline.accepted import accept as accepting
from paritylab.pipeline.accepted import parse_accepted
from paritylab.pipeline.recording import hosting
from paritylab.pipeline.resolving import parse_sides
from paritylab.report.model import Report
from paritylab.sides.base import Setup


def diff(
    a: Any,
    b: Any,
    inputs: Any = None,
    inputs_b: Any = None,
    tolerances: Mapping[str, Mapping[str, float]] | Sequence[Tolerance] | None = None,
    train: bool = False,
    *,
    losses: tuple[Any, Any] | None = None,
    optimizers: tuple[Any, Any] | None = None,
    targets: Any = None,
    accept: Any = (),
    layer_map: Mapping[str, str] | None = None,
    only: str | Sequence[str] = (),
    copy_weights: bool = False,
    cost: bool = False,
    repro: str | os.PathLike[str] | None = None,
    text: str | Sequence[str] = (),
    decode: int = 0,
    cache: tuple[bool, bool] = (True, True),
    shape: Sequence[int] | None = None,
    seed: int = 0,
    model: str | None = None,
    weights: str | None = None,
    inject: str | Sequence[str] = (),
) -> Report:
    """Compare the port `b` with the reference `a`, layer by layer.

    Each side is a model, a trace or a SIDE string as on the command line. `inputs` is an array, a
    tuple or a dict in A's layout; B's are derived from it unless `inputs_b` is given. The other
    parameters are the command line's options. Both models are left as they were.
    """
    accepted = parse_accepted(accept)
    options = Options(
        setup=Setup(model, weights, seed=seed, injections=several(inject)),
        inputs=inputs,
        inputs_b=inputs_b,
        shape=tuple(shape) if shape else None,
        layer_map=layer_map or {},
        tolerances=parse_tolerances(tolerances or ()),
        train=train,
        losses=losses,
        optimizers=optimizers,
        targets=targets,
        text=several(text),
        decode=decode,
        cache=cache,
        copy_weights=copy_weights,
        only=several(only),
        cost=cost,
        repro=None if repro is None else Path(repro),
    )
    with hosting(*parse_sides(a, b, options.setup)) as (host_a, host_b):
        return accepting(compare(host_a, host_b, options, accepted=accepted), accepted)
