"""Choose the few lines of a side's source that hold a fault."""

import ast
import itertools
import linecache
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from paritylab.core.sources import Source
from paritylab.diagnose.splice.constants import preparing
from paritylab.diagnose.splice.opening import unopened
from paritylab.diagnose.splice.pieces import Stretch, line_of
from paritylab.diagnose.splice.programs import is_given, rearranges, unported
from paritylab.graph import Call, Trace
from paritylab.ops.kinds import LEARNED
from paritylab.report.findings import CodeLine

MOST_LINES = 5
_WIDEST_SEAM = 12  # lines between two calls, among which a missing step is sought


def code_lines(sources: Iterable[Source | None]) -> tuple[CodeLine, ...]:
    """The first five that can be read, in the order of their files."""
    texts = ((each, linecache.getline(*each).strip()) for each in dict.fromkeys(sources) if each)
    lines = [CodeLine(*source, text) for source, text in texts if text][:MOST_LINES]
    files = [line.file for line in lines]
    return tuple(sorted(lines, key=lambda line: (files.index(line.file), line.line)))


def lines_of_layer(trace: Trace, call: Call) -> tuple[CodeLine, ...]:
    """Where a layer was made, where it ran, and what prepared its weights."""
    return code_lines([call.source, call.line, *_prepared(trace, call)])


def _prepared(trace: Trace, call: Call) -> list[Source]:
    return _distinct(each for each in reversed(preparing(trace, call)) if not is_given(each))


def _distinct(calls: Iterable[Call]) -> list[Source]:
    return list(dict.fromkeys(filter(None, map(line_of, calls))))


def needed_lines(stretch: Stretch, other: Stretch) -> list[Source]:
    """The lines that the fault may be on.

    How a table is made cannot be at fault if the other side has no table there at all.
    """
    is_used_only = not other.table_calls and len(stretch.table_calls) < len(stretch.working)
    tables = {call.name for call in stretch.table_calls if is_used_only}
    return _distinct(call for call in stretch.working if call.name not in tables)


def lines_of(stretch: Stretch, other: Stretch, own: Sequence[Call]) -> tuple[CodeLine, ...]:
    """The stretch's lines and then, as far as there is room, those that may have led to the fault.

    `own` are its calls that the `other` has no like of.
    """
    program = stretch.program
    lines: list[Source | None] = [*needed_lines(stretch, other), *_distinct(own)]
    moves = _distinct(call for call in reversed(stretch.calls) if not is_given(call))
    if not stretch.working:
        lines += [*moves, *_seam(stretch)]
    elif not own:  # the same steps on other values, or a step too few
        lines += [*moves, *_distinct(_makers(stretch, stretch.strays or stretch.reads))]
    if stretch.strays and other.strays:
        lines += _distinct(_makers(stretch, stretch.strays, steps=2))
    for call in (unopened(program, call) for call in own):
        is_layer = call.op.kind in LEARNED or call.layer == call.parent
        lines += [*[call.source] * is_layer, *_prepared(program.trace, call)]
        lines += _definitions(program.trace, line_of(call))
        lines += _continuations(line_of(call))
    callers = (call.callers[0] for call in own or stretch.working if call.callers)
    return code_lines([*lines, *moves, *callers])


def _makers(stretch: Stretch, keys: Sequence[str], steps: int = 1) -> list[Call]:
    """The calls that made these values, back to as many calls that compute. The nearest first."""
    program, found = stretch.program, []
    pending = [(key, steps) for key in keys]
    while pending and len(found) < 4 * MOST_LINES:
        key, left = pending.pop(0)
        call = program.maker(key)
        if left and call.op.kind != "input":
            found.append(call)
            left = 0 if call.op.kind in LEARNED else left - (not rearranges(call))
            pending += [(unported(each), left) for each in call.inputs]
    return found


def _seam(stretch: Stretch) -> Iterator[Source]:
    """Where a side that does nothing could have done it: after one call and before the next."""
    consumers = stretch.program.trace.consumers
    readers = list(stretch.readers) or [c for key in stretch.ends for c in consumers.get(key, ())]
    for call in readers:  # it grows, to the first calls that compute
        if rearranges(call) and len(readers) < 4 * MOST_LINES:
            readers += [each for key in call.outputs for each in consumers.get(key, ())]
    before = _makers(stretch, stretch.reads)
    yield from (*_distinct(before[:1]), *_distinct(readers[:1]))
    for first, last in itertools.product(_frames(before[:1]), _frames(readers[:1])):
        if first.file == last.file and 0 <= last.line - first.line <= _WIDEST_SEAM:
            yield from (*_between(first, last), first, last)
            break
    yield from _distinct([*before, *readers])


def _frames(calls: Sequence[Call]) -> list[Source]:
    return [each for call in calls for each in (line_of(call), *call.callers) if each]


@lru_cache(maxsize=16)
def _statements(code: str) -> list[ast.stmt]:
    try:
        return [node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.stmt)]
    except SyntaxError:  # a notebook's cell, or a file that was edited since
        return []


def _assignments(file: str) -> list[tuple[ast.stmt, set[str]]]:
    """Each assignment in a file, with the names that it sets."""
    statements = _statements("".join(linecache.getlines(file)))
    kinds = ast.Assign | ast.AugAssign | ast.AnnAssign
    return [(node, _names(node, ast.Store)) for node in statements if isinstance(node, kinds)]


def _names(node: ast.AST, context: type[ast.expr_context], line: int | None = None) -> set[str]:
    """Such as `x` and `self.scale`."""
    parts = (each for each in ast.walk(node) if isinstance(each, ast.Name | ast.Attribute))
    wanted = (part for part in parts if isinstance(part.ctx, context))
    return {ast.unparse(part) for part in wanted if line in (None, part.lineno)}


def _between(first: Source, last: Source) -> list[Source]:
    """The assignments between two lines that set a name again. They ran no op, or did not run."""
    assignments = [
        (node, names)
        for node, names in _assignments(first.file)
        if first.line <= (node.end_lineno or node.lineno) and node.lineno < last.line
    ]
    made = {name for node, names in assignments if node.lineno <= first.line for name in names}
    lines = sorted(node.lineno for node, names in assignments if names & made)
    return [Source(first.file, line) for line in lines if line > first.line]


def _definitions(trace: Trace, source: Source | None) -> list[Source]:
    """Where the names on a line were last set, if no op ran there: a plain number or setting."""
    if not source:
        return []
    file, line = source
    around = _around(source)
    starts = {
        kind: max((node.lineno for node in around if isinstance(node, kind)), default=0)
        for kind in (ast.FunctionDef, ast.ClassDef)
    }
    calls = (*trace.calls, *(trace.prepared.calls if trace.prepared else ()))
    busy = {each for call in calls for each in (call.line, call.source, *call.callers)}
    found = []
    for name in sorted(_names(around[-1], ast.Load, line)) if around else ():
        first = starts[ast.ClassDef if name.startswith("self.") else ast.FunctionDef]
        earlier = [
            node
            for node, names in _assignments(file)
            if name in names and first <= node.lineno < around[-1].lineno
        ]
        last = max(earlier, key=lambda node: node.lineno, default=None)
        lines = range(last.lineno, (last.end_lineno or 0) + 1) if last else ()
        if lines and busy.isdisjoint(Source(file, each) for each in lines):
            found.append(Source(file, lines[0]))
    return found


def _continuations(source: Source | None) -> list[Source]:
    """The further lines of a statement that has several, apart from closing brackets."""
    if not source:
        return []
    around = _around(source)[-1:]
    parts = (part for node in around if not hasattr(node, "body") for part in ast.walk(node))
    lines = {part.lineno for part in parts if isinstance(part, ast.expr)} - {source.line}
    return [Source(source.file, line) for line in sorted(lines, key=lambda n: (n < source.line, n))]


def _around(source: Source) -> list[ast.stmt]:
    """The statements that hold a line, the innermost last."""
    statements = _statements("".join(linecache.getlines(source.file)))
    return [node for node in statements if node.lineno <= source.line <= (node.end_lineno or 0)]
