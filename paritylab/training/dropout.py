"""Compare the masks that each side would have drawn, by rate and size."""

from collections import Counter
from dataclasses import replace

from paritylab.report.model import Finding
from paritylab.training.results import Results
from paritylab.training.side import Draw, TrainingSide
from paritylab.training.steps import Steps


def draws_of(side: TrainingSide) -> list[Draw]:
    return side.dice.draws


def judge_dropout(steps: Steps, draws: list[list[Draw]], results: Results) -> None:
    """Equal rates may sit at different steps, since a mask commutes with some layers."""
    totals = [Counter(draw.rate for draw in each) for each in draws]
    uneven = (totals[0] - totals[1]) + (totals[1] - totals[0])
    judged: set[tuple[int, Draw]] = set()
    for step in steps.all.values():
        inside = [{t.position[call.name] for call in c} for t, c in zip(step.traces, step.calls)]
        a, b = (
            sorted(
                (d for d in each if d.position in inside[side] and (side, d) not in judged),
                key=lambda draw: draw.rate,
            )
            for side, each in enumerate(draws)
        )
        if not (a or b):
            continue
        judged.update((side, draw) for side, each in enumerate((a, b)) for draw in each)
        finding = replace(step.finding("train-mode", "forward"), confirmed=True)
        for side, (each, trace) in enumerate(zip((a, b), step.traces)):
            if each:
                call = trace.calls[each[0].position]
                where = (
                    {"layer_b": call.layer, "source": call.source}
                    if side
                    else {"layer": call.layer}
                )
                finding = replace(finding, **where)  # type: ignore[arg-type]
        rates = [[draw.rate for draw in each] for each in (a, b)]
        if rates[0] != rates[1] and any(uneven[rate] for rate in (*rates[0], *rates[1])):
            results.faults.append(_rate_fault(finding, *rates))
            steps.outcome.faults.pop(step.link.key, None)  # its scaling differs for this reason
        elif rates[0] == rates[1] and a[0].size != b[0].size:
            text = f"The rates agree, but A's mask has {a[0].size} independent values and B's {b[0].size}."
            results.notes.append(replace(finding, a=a[0].size, b=b[0].size, explanation=text))


def _rate_fault(finding: Finding, rates_a: list[float], rates_b: list[float]) -> Finding:
    a, b = (
        next(iter(Counter(ours) - Counter(theirs)), 0.0)
        for ours, theirs in ((rates_a, rates_b), (rates_b, rates_a))
    )
    text = f"A drops values at a rate of {a:g}, and B at {b:g}."
    fix = (
        f"Give B's dropout a rate of {a:g}."
        if b
        else f"Apply dropout at {a:g} in B when it trains."
    )
    return replace(finding, a=a, b=b, explanation=text, fix=fix if a else "Remove B's dropout.")
