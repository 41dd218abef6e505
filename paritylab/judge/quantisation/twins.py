"""Two sides that round alike, such as a quantised model and its golden trace, need no audit.

Nor could they have one, since a trace may lack its weights. They are compared as they ran.
"""

from dataclasses import replace

from paritylab.budgets.budget import SINGLE
from paritylab.core.arrays import sample
from paritylab.core.gaps import measure
from paritylab.graph import Call, Op, Trace
from paritylab.judge.quantisation.effects import outputs_of
from paritylab.ops.quantisation import is_quantised, unquantised
from paritylab.sides.hosts import Run


def has_quantised_calls(trace: Trace) -> bool:
    return any(is_quantised(call.op) for call in trace.calls)


def round_alike(*runs: Run) -> bool:
    """At least one of the two is quantised."""
    a, b = (run.trace for run in runs)
    if has_quantised_calls(a) and has_quantised_calls(b):
        if any(call.op.settings.get("withheld") for call in (*a.calls, *b.calls)):
            return True
        if {call.fingerprint for call in a.calls} != {call.fingerprint for call in b.calls}:
            return False
    elif all(has_quantised_calls(run.trace) or _is_live(run) for run in runs):
        return False
    pairs = list(zip(outputs_of(a).values(), outputs_of(b).values()))
    errors = (measure(sample(ours), sample(theirs)).error for ours, theirs in pairs)
    return bool(pairs) and max(errors) <= 16 * SINGLE


def _is_live(run: Run) -> bool:
    return run.host.spec.needs_worker or run.host.profile.live  # a worker may be closed by now


def as_it_ran(run: Run) -> Run:
    """For the other stages, which know nothing of quantisation, and so must not replay it."""
    trace = run.trace
    if has_quantised_calls(trace):
        return replace(run, trace=replace(trace, calls=tuple(map(_opaque, trace.calls))))
    return replace(run, trace=_only_ends(trace)) if trace.wired else run


def _opaque(call: Call) -> Call:
    if not is_quantised(call.op):
        return call
    return replace(call, op=Op("opaque", {"type": call.op.kind}, unquantised(call.op).weights))


def _only_ends(trace: Trace) -> Trace:
    """A recording that does not describe its quantisation holds codes, which pair with nothing."""
    inputs, outputs = trace.of_kind("input"), trace.of_kind("output")
    given = tuple(key for call in inputs for key in call.outputs)
    made = tuple(dict.fromkeys(k for call in outputs for k in call.inputs if k not in given))
    calls = (
        *inputs,
        Call("model", "model", Op("opaque", {"type": "model"}), given, made),
        *outputs,
    )
    values = {key: trace.values[key] for call in calls for key in call.outputs}
    return replace(trace, calls=calls, values=values, scopes={})
