"""Compare the masks that each side would have drawn, by rate and size."""

from collections.abc import Sequence
from dataclasses import replace

from paritylab.report.findings import Finding
from paritylab.sides.parts.randomness import Draw
from paritylab.sides.parts.training import TrainingSide
from paritylab.training.results import Results
from paritylab.training.steps import Step, Steps


def draws_of(side: TrainingSide) -> list[Draw]:
    return side.randomness.draws


def judge_dropout(steps: Steps, draws: Sequence[list[Draw]], results: Results) -> None:
    # Equal rates may sit at different steps, since a mask commutes with some layers.
    rates_differ = any(_unshared(*draws))
    waiting = list(draws)
    for step in steps.all.values() if any(draws) else ():
        inside = [{t.position[call.name] for call in c} for t, c in zip(step.traces, step.calls)]
        a, b = ([d for d in each if d.position in at] for each, at in zip(waiting, inside))
        waiting = [[d for d in each if d.position not in at] for each, at in zip(waiting, inside)]
        only_a, only_b = _unshared(a, b)
        if rates_differ and (only_a or only_b):
            # This takes the place of any fault for its scaling, which differs for this reason.
            steps.outcome.name_faults({step.link.key: _rate_fault(step, only_a, only_b)})
        elif a and b and a[0].size != b[0].size:
            text = f"A draws {a[0].size} independent values here, and B {b[0].size}."
            results.notes.append(
                replace(_at(step, a, b), a=a[0].size, b=b[0].size, explanation=text)
            )


def _unshared(a: list[Draw], b: list[Draw]) -> tuple[list[Draw], list[Draw]]:
    """Each side's masks whose rate the other does not draw. An unknown rate may be any."""
    only_a, only_b = [], sorted(b, key=lambda draw: draw.rate is None)
    for draw in sorted(a, key=lambda draw: draw.rate is None):
        if partner := next((other for other in only_b if _alike(draw, other)), None):
            only_b.remove(partner)
        else:
            only_a.append(draw)
    return [draw for draw in only_a if draw.rate], [draw for draw in only_b if draw.rate]


def _alike(a: Draw, b: Draw) -> bool:
    return a.rate is None or b.rate is None or abs(a.rate - b.rate) <= a.slack + b.slack


def _at(step: Step, a: list[Draw], b: list[Draw]) -> Finding:
    call_a, call_b = (
        trace.calls[draws[0].position] if draws else main
        for draws, trace, main in zip((a, b), step.traces, step.main)
    )
    return Finding(call_a.layer, call_b.layer, "train-mode", True, source=call_b.source)


def _rate_fault(step: Step, only_a: list[Draw], only_b: list[Draw]) -> Finding:
    a, b = (draws[0].rate if draws else 0.0 for draws in (only_a, only_b))
    fix = f"Have B drop values at a rate of {a:g} when it trains." if a else "Remove B's dropout."
    text = f"A drops values at a rate of {a:g}, and B at {b:g}."
    return replace(_at(step, only_a, only_b), a=a, b=b, explanation=text, fix=fix)
