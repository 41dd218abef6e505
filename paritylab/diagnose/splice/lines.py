"""Choose the few lines of a side's source that hold a fault."""

import itertools
from collections.abc import Container, Iterable, Sequence

from paritylab.core.sources import Source
from paritylab.diagnose.splice.constants import preparing
from paritylab.diagnose.splice.opening import unopened
from paritylab.diagnose.splice.pieces import Stretch, line_of
from paritylab.diagnose.splice.programs import is_given, rearranges
from paritylab.diagnose.splice.source import (
    assigning,
    continuations,
    definitions,
    idle_lines,
    in_one_function,
    only_caller,
    text_of,
)
from paritylab.graph import Call, Trace
from paritylab.ops.kinds import LEARNED
from paritylab.report.findings import CodeLine

MOST_LINES = 5
_MOST_CALLS = 20  # that are followed before or after a stretch


def code_lines(sources: Iterable[Source | None]) -> tuple[CodeLine, ...]:
    """The first five that can be read, in the order of their files."""
    texts = ((each, text_of(each)) for each in dict.fromkeys(sources) if each)
    lines = [CodeLine(*source, text) for source, text in texts if text][:MOST_LINES]
    files = [line.file for line in lines]
    return tuple(sorted(lines, key=lambda line: (files.index(line.file), line.line)))


def lines_of_layer(trace: Trace, call: Call) -> tuple[CodeLine, ...]:
    """Where a layer was made, where it ran, and what prepared its weights."""
    return code_lines([_made_at(trace, call), call.line, *_prepared(trace, call)])


def _made_at(trace: Trace, call: Call) -> Source | None:
    """Only the user's own files are watched as they make layers. A library's are read."""
    scope = trace.scopes.get(call.layer)
    if call.source or not (scope and scope.lines):
        return call.source
    attribute = call.layer.partition("#")[0].rpartition(".")[2]
    return next(filter(None, (assigning(f"self.{attribute}", line) for line in scope.lines)), None)


def _prepared(trace: Trace, call: Call) -> list[Source]:
    return _distinct(each for each in reversed(preparing(trace, call)) if not is_given(each))


def _distinct(calls: Iterable[Call]) -> list[Source]:
    return list(dict.fromkeys(filter(None, map(line_of, calls))))


def _stack(trace: Trace, call: Call) -> list[Source]:
    """The call's line, and those that led to it through helpers and modules. The innermost first."""
    outer = (line for name in trace.ancestry(call) for line in trace.scopes[name].lines)
    inner = [line for line in (line_of(call), *call.callers) if line and not _only_forwards(line)]
    lines = dict.fromkeys(
        [*inner, *(line for last in inner[-1:] for line in only_caller(last)), *outer]
    )
    return [line for line in lines if not _only_forwards(line)]


def needed_lines(stretch: Stretch, other: Stretch) -> list[Source]:
    """The lines that the fault may be on.

    Neither how a table is made nor what a helper or a module does inside can be at fault, if the
    other side has nothing of the kind there.
    """
    is_used_only = not other.table_calls and len(stretch.table_calls) < len(stretch.working)
    tables = {call.name for call in stretch.table_calls if is_used_only}
    calls = [call for call in stretch.working if call.name not in tables]
    if other.working:
        return _distinct(calls)
    trace = stretch.program.trace

    def line(call: Call) -> Source | None:
        modules = (trace.scopes[name] for name in trace.ancestry(call) if name in stretch.modules)
        callers = (each for scope in modules for each in scope.lines if not _only_forwards(each))
        return next(callers, line_of(call))

    lines = list(dict.fromkeys(filter(None, map(line, calls))))
    if len(lines) <= MOST_LINES:
        return lines
    first, *rest = (_stack(trace, call) for call in calls)
    shared = [each for each in first if all(each in stack for stack in rest)]
    return shared[:1] or lines


def _only_forwards(source: Source) -> bool:
    """As a decorator's line does."""
    return "*args, **kwargs)" in text_of(source)


def lines_of(
    stretch: Stretch, other: Stretch, own: Sequence[Call], settings: Sequence[str]
) -> tuple[CodeLine, ...]:
    """The stretch's lines and then, as far as there is room, those that may have led to the fault.

    `own` are its calls that the `other` has no like of, and `settings` those of theirs that differ.
    """
    program, trace = stretch.program, stretch.program.trace
    lines: list[Source | None] = [*needed_lines(stretch, other)]
    if stretch.modules and not other.working:
        return code_lines([*lines, *(trace.scopes[name].source for name in stretch.modules)])
    lines += _distinct(own)
    calls = (*trace.calls, *(trace.prepared.calls if trace.prepared else ()))
    busy = {each for call in calls for each in (call.line, call.source, *call.callers) if each}
    busy |= {line for scope in trace.scopes.values() for line in scope.lines}
    moves = _distinct(call for call in reversed(stretch.calls) if not is_given(call))
    if stretch.strays and other.strays:
        lines += _distinct(_makers(stretch, stretch.strays, steps=2))
    if given := [call for call in stretch.calls if is_given(call) and not stretch.working]:
        lines += _distinct(own := own or given)
    elif other.working and not stretch.working:
        lines += [*moves, *_seam(stretch, busy)]
    elif not (own and stretch.working):  # the same steps on other values, or a step too few
        lines += _wiring(stretch, moves, busy)
    stacks: list[list[Source]] = []
    for call in list({call.line: unopened(program, call) for call in own}.values())[:MOST_LINES]:
        is_layer = call.op.kind in LEARNED or call.layer == call.parent
        lines += [*[_made_at(trace, call)] * is_layer, *_prepared(trace, call)]
        scope = trace.scopes.get(call.parent)
        if not scope or call.line not in scope.lines:  # a library's layer has its settings inside
            stacks += filter(None, [_stack(trace, call)])
    lines += (line for stack in stacks for line in definitions(stack, settings, busy))
    lines += (line for stack in stacks for line in continuations(stack[0]))
    lines += moves if len(own) > 1 or not other.working else []
    callers = (call.callers[0] for call in stretch.working if call.callers)
    return code_lines([*lines, *itertools.filterfalse(_only_forwards, callers)])


def _wiring(stretch: Stretch, moves: list[Source], busy: Container[Source]) -> list[Source | None]:
    """Where its values were made, renamed and passed on, in case it got the wrong ones."""
    keys = stretch.strays or stretch.reads
    # A value with its axes in a wrong order still agrees, and so may what one more op makes of it.
    turns = [call for call in _makers(stretch, keys, steps=2) if call.op.kind == "transpose"]
    feeding = [*moves[:1], *_distinct(turns)[:2], *moves, *_distinct(_makers(stretch, keys))]
    feeding = list(dict.fromkeys(feeding))
    users = stretch.working or [call for call in _readers(stretch) if not rearranges(call)]
    frames = [line for call in users[:1] for line in _stack(stretch.program.trace, call)[:2]]
    idle = [line for each in frames[:1] for _, line in idle_lines(each, False, busy)]
    using = [line for each in frames for line in (each, *continuations(each)[:1])]
    first = [line for each in feeding[:1] for line in (each, *continuations(each)[:2])]
    return [*first, *idle[:1], *itertools.chain(*itertools.zip_longest(feeding[1:], using[::-1]))]


def _makers(stretch: Stretch, keys: Sequence[str], steps: int = 1) -> list[Call]:
    """The calls that made these values, back to as many calls that compute. The nearest first."""
    found: list[Call] = []
    pending = [(key, steps) for key in keys]
    while pending and len(found) < _MOST_CALLS:
        key, left = pending.pop(0)
        call = stretch.program.maker(key)
        if left and call.op.kind != "input":
            found.append(call)
            left = 0 if call.op.kind in LEARNED else left - (not rearranges(call))
            pending += [(each, left) for each in call.inputs]
    return found


def _readers(stretch: Stretch) -> list[Call]:
    """The calls that take the stretch's result, up to the first that compute."""
    consumers = stretch.program.trace.consumers
    found = list(stretch.readers) or [c for key in stretch.ends for c in consumers.get(key, ())]
    for call in found:  # it grows
        if rearranges(call) and len(found) < _MOST_CALLS:
            found += [each for key in call.outputs for each in consumers.get(key, ())]
    return found


def _seam(stretch: Stretch, busy: Container[Source]) -> list[Source]:
    """Where a side that does nothing could have done it: on the way from one call to the next.

    The way leads out of the helpers and modules that made the value, and into those that read it.
    """
    trace = stretch.program.trace
    makers, readers = _makers(stretch, stretch.reads), _readers(stretch)
    ranked: list[tuple[float, Source]] = []
    for maker, reader in itertools.product(makers[:1], readers[:2]):
        up, down = _stack(trace, maker), _stack(trace, reader)
        meetings = (pair for pair in itertools.product(up, down) if in_one_function(*pair))
        if not (meeting := next(meetings, None)):
            continue
        up, down = up[: up.index(meeting[0]) + 1], down[: down.index(meeting[1]) + 1]
        for later, frames in ((False, down), (True, up)):
            idle = (each for frame in frames for each in idle_lines(frame, later, busy))
            ranked += [
                (0 if renames else 3, line)
                for renames, line in idle
                if renames or in_one_function(line, meeting[0])
            ]
            ranked += [(1 + later + depth / 9, line) for depth, line in enumerate(frames[::-1])]
        ranked += [(0.5, down[0]), (0.5, up[0]), (1, meeting[0])]
    for line in _distinct(makers[1:]):  # the step may belong before a reshape or a dropout
        ranked += [(0.5, each) for renames, each in idle_lines(line, True, busy)[:1] if renames]
    likeliest = [line for _, line in sorted(ranked, key=lambda entry: entry[0])]
    return [*likeliest, *_distinct([*readers[:1], *makers, *readers])]
