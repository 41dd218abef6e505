"""Write A's weights into B: all of them, or none."""

from collections.abc import Mapping
from dataclasses import replace
from operator import methodcaller
from typing import Any

import numpy as np

from paritylab.align.names import expand_map, named_values
from paritylab.core.arrays import roundoff
from paritylab.core.errors import ParityError
from paritylab.core.store import Store
from paritylab.graph import Trace
from paritylab.inputs.options import Options
from paritylab.ops.kinds import GENERIC
from paritylab.pipeline.quantised import refuse_quantised
from paritylab.pipeline.recording import hosting, record_both
from paritylab.pipeline.resolving import parse_sides
from paritylab.sides.base import Setup
from paritylab.sides.hosts import Host, Run
from paritylab.sides.specs import Live
from paritylab.transfer.plan import Plan, Transfer
from paritylab.transfer.revealing import restore_constants, reveal
from paritylab.transfer.survey import assign, has_parameters, survey

_MOST_LISTED = 12


def copy_weights(
    a: Any,
    b: Any,
    inputs: Any = None,
    inputs_b: Any = None,
    *,
    layer_map: Mapping[str, str] | None = None,
    strict: bool = True,
) -> Transfer:
    """Write the weights of `a` into the live model `b`, each in the layout that `b` needs.

    Both models are run to pair their layers, on `inputs` or on a seeded input if either declares
    a shape. If a weight of either has no counterpart, this raises and `b` stays as it was; with
    `strict=False` it copies the rest, and the result lists what was left.
    """
    options = Options(inputs=inputs, inputs_b=inputs_b, layer_map=layer_map or {})
    specs = parse_sides(a, b, Setup())
    if not isinstance(specs[1], Live):
        raise ParityError(
            f"copy_weights writes into a live model, but b is '{specs[1].label}'. "
            "Pass the model itself, or write a file with `paritylab convert`."
        )
    with hosting(*specs) as (host_a, host_b):
        plan, run = plan_copy(host_a, host_b, options)
        try:
            write(plan, run)
            if strict:
                refuse_gaps(plan.result.unfilled + plan.result.skipped, "pass strict=False")
        except BaseException:
            host_b.submit(assign, plan.b.parameters).result()
            raise
    return plan.result


def copy_into(a: Host, b: Host, options: Options) -> Transfer:
    """Give B the weights of A until its host closes. What B lacks is left for the diff to find."""
    a.submit(methodcaller("make_writable")).result()
    originals = reveal(a, options.setup.seed)
    plan, run = plan_copy(a, b, options)
    b.defer(assign, plan.b.parameters)
    if originals:
        plan.result.revealed = restore_constants(a, originals, plan)
    write(plan, run)
    refuse_gaps(plan.result.unfilled, "load B's weights yourself")
    return plan.result


def check_writable(b: Host) -> None:
    if not has_parameters(b.profile):
        raise ParityError(
            f"Weights cannot be written into B ({b.spec.label}). "
            "B must be a model with parameters, not a recording or a plain function."
        )


def plan_copy(a: Host, b: Host, options: Options) -> tuple[Plan, Run]:
    for started in [host.submit(methodcaller("make_writable")) for host in (a, b)]:
        started.result()
    recording = record_both(a, b, replace(options, in_turn=False, only=()))
    refuse_quantised(recording, "weights be copied")
    check_writable(b)
    if any(call.op.settings.get("withheld") for call in recording.a.trace.calls):
        raise ParityError(f"{a.spec.label} holds no weights. Record it again with --with-weights.")
    runs = [replace(run, trace=_whole(run)) for run in (recording.a, recording.b)]
    layer_map = expand_map(options.layer_map, *(named_values(run.trace) for run in runs))
    surveys = [run.host.submit(survey, run.trace, run.feed, run.host.folder) for run in runs]
    ours, theirs = (each.result() for each in surveys)
    if not any(call.op.weights for call in ours.trace.calls) and not ours.parameters:
        raise ParityError(
            f"A ({a.spec.label}) shows no weights to copy. Pass a model that has some."
        )
    return Plan(ours, theirs, layer_map), runs[1]


def _whole(run: Run) -> Trace:
    """The recording with every value, where it keeps only samples and hidden code needs more."""
    trace = run.trace
    generic = (call for call in trace.calls if call.op.kind in GENERIC)
    hidden = (key for call in generic for key in (*call.inputs, *call.outputs))
    if run.host.profile.live and any(trace.values[key].data is None for key in hidden):
        return run.host.record(run.feed).result()
    return trace


def write(plan: Plan, run: Run) -> None:
    with Store(run.host.folder) as store:
        stored = {name: store.put(array) for name, array in plan.parameters().items()}
    run.host.submit(assign, stored).result()
    if not plan.computed:
        return
    trace = run.host.record(run.feed, whole=False).result()
    for (name, role), wanted in plan.computed.items():
        call = trace.calls[trace.position[name]]
        found = np.asarray(call.op.weights[role])
        error = np.linalg.norm(found.astype(float) - wanted.astype(float))
        if not error <= 8 * roundoff(found.dtype.name) * np.linalg.norm(wanted.astype(float)):
            plan.result.unfilled.append(
                f"B's {call.layer} computes its {role}, or keeps it outside its parameters."
            )


def refuse_gaps(gaps: list[str], way_out: str) -> None:
    if gaps:
        gaps = list(dict.fromkeys(gaps))
        rest = [f"... and {len(gaps) - _MOST_LISTED} more."] * (len(gaps) > _MOST_LISTED)
        lines = "".join(f"\n  {line}" for line in gaps[:_MOST_LISTED] + rest)
        raise ParityError(
            f"No weights were copied, because some have no counterpart:{lines}\n"
            f"Fix the port, pair the layers with a map, or {way_out}."
        )
