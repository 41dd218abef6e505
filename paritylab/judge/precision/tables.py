"""A table that one side computes, such as sines, and the other reads from a half-precision file."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from paritylab.core.arrays import Array, is_float, roundoff, sample, survives
from paritylab.core.gaps import measure
from paritylab.graph import Call
from paritylab.judge.case import Case
from paritylab.judge.exact import ExactSpan
from paritylab.replay.steps import Step

_ROLES = {"arithmetic": "operand", "embedding": "weight"}
_LONGEST = 64  # calls that make a table
_FEWEST = 64  # different values; masks and counts fit a half type without having been rounded


def rounded_table(case: Case) -> tuple[str, str, float] | None:
    """How our table and theirs are held, and the error that is left once both sides have the same.

    Exact rounding cannot be asked for, since the stored table was itself computed with errors.
    """
    if _is_constant(case) and (types := _types(case.ours, case.theirs)):
        return types[0], types[1], 0.0
    span, isolation = ExactSpan.of(case.isolation, case.link), case.isolation
    if span is None:
        return None
    sides = (span.ours, isolation.passed_on), (span.theirs, isolation.plan.theirs.load)
    for order in (1, -1):
        (step, _), other = sides[::order]
        for call in filter(_holds_table, step):
            own = np.asarray(call.op.weights[_ROLES[call.op.kind]])
            for table in (x.reshape(own.shape) for x in _tables(*other) if x.size == own.size):
                if not (types := _types(own, table)):
                    continue
                op = call.op.with_weights(**{_ROLES[call.op.kind]: table})
                changed = tuple(replace(c, op=op) if c is call else c for c in step)
                ours, theirs = (changed, other[0])[::order]
                if (same := replace(span, ours=ours, theirs=theirs)).budget.allows(same.gap):
                    first, second = types[::order]
                    return (first, second, same.gap.error) if span.is_sound() else None
    return None


def _is_constant(case: Case) -> bool:
    """Whether the pair that differs is the table itself."""
    makers = case.trace.segment(case.link.key, (), _LONGEST)
    return len(makers) < _LONGEST and all(call.op.kind != "input" for call in makers)


def _holds_table(call: Call) -> bool:
    return _ROLES.get(call.op.kind) in call.op.weights


def _tables(step: Step, load: Callable[[str], Array]) -> Iterator[Array]:
    """Those that the calls hold, and the terms of each sum, where a table may be a result."""
    for call in step:
        if _holds_table(call):
            yield np.asarray(call.op.weights[_ROLES[call.op.kind]])
        if call.op.scales_or_shifts:
            yield from map(load, call.inputs)


def _types(*tables: Array) -> list[str] | None:
    """Each table's type, if just one fits a half type and the other is within its rounding."""
    if not all(is_float(x.dtype) and np.unique(sample(x)).size >= _FEWEST for x in tables):
        return None
    for half in ("bfloat16", "float16"):
        if sum(fits := [survives(x, half) for x in tables]) == 1:
            gap = measure(*tables)
            types = [half if fit else x.dtype.name for fit, x in zip(fits, tables)]
            return types if max(2 * gap.error, gap.spike) <= roundoff(half) else None
    return None
