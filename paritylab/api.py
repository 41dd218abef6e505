"""The Python interface. Live models run in this process."""

from collections.abc import Mapping, Sequence
from typing import Any

from paritylab.compare import compare
from paritylab.judge.tolerances import parse_tolerances
from paritylab.options import Options
from paritylab.recording import hosting, parse_sides
from paritylab.report.model import Report
from paritylab.sides.specs import Setup


def diff(
    a: Any,
    b: Any,
    inputs: Any = None,
    inputs_b: Any = None,
    tolerances: Mapping[str, Mapping[str, float]] | None = None,
    train: bool = False,
    *,
    layer_map: Mapping[str, str] | None = None,
    model: str | None = None,
    weights: str | None = None,
    inject: Sequence[str] = (),
    seed: int = 0,
) -> Report:
    """Compare the port `b` with the reference `a`, layer by layer.

    Each side is a model, a trace or a SIDE string as on the command line. `inputs` is an array, a
    tuple or a dict in A's layout; B's are derived from it unless `inputs_b` is given. `model`,
    `weights` and `inject` are for the built-in models. Both models are left as they were.
    """
    options = Options(
        setup=Setup(model, weights, seed=seed, injections=tuple(inject)),
        inputs=inputs,
        inputs_b=inputs_b,
        layer_map=layer_map or {},
        tolerances=parse_tolerances(tolerances or {}),
        train=train,
    )
    with hosting(*parse_sides(a, b, options.setup)) as (host_a, host_b):
        return compare(host_a, host_b, options)
