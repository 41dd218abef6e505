"""Check that a side gives the same values each time it runs."""

from contextlib import suppress
from dataclasses import replace

from paritylab.core.arrays import Array, roundoff, sample
from paritylab.core.errors import RunError
from paritylab.core.gaps import measure
from paritylab.graph import Trace
from paritylab.isolate.links import Isolation
from paritylab.judge.unobserved import moved_outputs
from paritylab.replay.rerun import rerun
from paritylab.sides.base import Feed, Side, Stop
from paritylab.sides.hosts import Run

_CHANGED = 1e-4  # an accelerator may add in another order each time


def unrepeatable(run: Run) -> str | None:
    """Why this side cannot be trusted, if a second run on the same input gives other values."""
    key = run.host.submit(_first_to_change, run.feed, run.trace).result()
    return key and _why(run, key)


def trusted_part(isolation: Isolation, run: Run, is_ours: bool) -> Isolation | None:
    """The pairs that this side's recording can vouch for, if that is not all of them.

    It cannot past a value that changes from run to run, or at all if watching changes the model.
    Dropout is no such case: it can be read, and is a finding of its own.
    """
    trace, host = run.trace, run.host
    if key := host.submit(_first_to_change, run.feed, trace).result():
        if trace.producer[key].op.is_random:
            return None
        later = trace.calls[trace.position[trace.producer[key].name] :]
        doubted, why = {each for call in later for each in call.outputs}, _why(run, key)
    elif not host.profile.runs_optimised and moved_outputs(run, isolation.plan):
        doubted = set(trace.values)
        why = (
            f"{host.role} gives another output when it runs with no hooks, so recording changes it. "
            "That is a failure of paritylab's own, not of the model. Please report it."
        )
    else:
        return None
    links = {
        key: link
        for key, link in isolation.links.items()
        if (key if is_ours else link.partner) not in doubted
    }
    return replace(isolation, links=links, untrusted=why)


def _why(run: Run, key: str) -> str:
    return (
        f"{run.host.role} is not repeatable: two runs on one input first differ at "
        f"'{run.trace.producer[key].layer}'. It is random there, or keeps state that cannot be "
        "restored. Pass the noise or the state in as an input."
    )


def _first_to_change(side: Side, feed: Feed, trace: Trace) -> str | None:
    changed: list[str] = []

    def visit(key: str, array: Array) -> None:
        if value := trace.values.get(key):
            error = measure(value.sampled(), sample(array)).error
            if value.shape != array.shape or error > max(_CHANGED, 4 * roundoff(value.dtype)):
                changed.append(key)
                raise Stop

    with suppress(RunError):  # its state may no longer fit, and then it has changed before
        rerun(side, feed, visit)
    return next(iter(changed), None)


def left_random(a: Run, b: Run) -> str | None:
    """Dropout on both sides, which a fixed seed can make agree by accident."""
    active = [[call for call in run.trace.calls if call.op.is_random] for run in (a, b)]
    if not all(active):
        return None
    return (
        f"Both sides are not repeatable: dropout is active at '{active[0][0].layer}'. "
        "Put the models in inference mode, or compare them in training with --train."
    )
