"""Check that a side gives the same values each time it runs."""

from paritylab.core.arrays import Array, roundoff, sample
from paritylab.core.gaps import measure
from paritylab.graph import Trace
from paritylab.replay.rerun import rerun
from paritylab.sides.base import Feed, Side, Stop
from paritylab.sides.hosts import Run


def unrepeatable(run: Run) -> str | None:
    """Why this side cannot be trusted, if a second run on the same input gives other values."""
    layer = run.host.submit(_first_to_change, run.feed, run.trace).result()
    return layer and (
        f"{run.host.role} is not repeatable: two runs on one input first differ at "
        f"'{layer}'. Turn off its randomness, or pass the noise in as an input."
    )


def _first_to_change(side: Side, feed: Feed, trace: Trace) -> str | None:
    changed: list[str] = []

    def visit(key: str, array: Array) -> None:
        if value := trace.values.get(key):
            error = measure(value.sampled(), sample(array)).error
            if error > max(1e-4, 4 * roundoff(value.dtype)):
                changed.append(trace.producer[key].layer)
                raise Stop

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
