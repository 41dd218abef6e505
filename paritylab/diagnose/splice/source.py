"""Read the Python around a line, for what the recording cannot show: code that ran no op."""

import ast
import linecache
from collections.abc import Collection, Container, Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from paritylab.core.sources import Source

_Assignment = ast.Assign | ast.AugAssign | ast.AnnAssign
_SUFFIXES = (".py", ".rs")
_MOST_FOLLOWED = 12  # expressions


def _text(file: str) -> list[str]:
    """A trace file may name any path, so only what is plainly source code is read."""
    return linecache.getlines(file) if file.endswith(_SUFFIXES) else []


def text_of(source: Source) -> str:
    return "".join(_text(source.file)[source.line - 1 : source.line]).strip()


@lru_cache(maxsize=16)
def _parsed(code: str) -> list[ast.stmt]:
    try:
        return [node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.stmt)]
    except SyntaxError:  # a notebook's cell, or a file that was edited since
        return []


def _statements(file: str) -> list[ast.stmt]:
    return _parsed("".join(_text(file)))


def _lines(node: ast.stmt) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)


def _around(source: Source) -> list[ast.stmt]:
    """The statements that hold a line, the innermost last."""
    return [node for node in _statements(source.file) if source.line in _lines(node)]


def _innermost(source: Source, kind: type[ast.stmt]) -> ast.stmt | None:
    return next((node for node in reversed(_around(source)) if isinstance(node, kind)), None)


def _names(node: ast.AST, context: type[ast.expr_context]) -> list[str]:
    """Such as `x` and `self.scale`, but no function that is called."""
    called = {id(each.func) for each in ast.walk(node) if isinstance(each, ast.Call)}
    parts = (each for each in ast.walk(node) if isinstance(each, ast.Name | ast.Attribute))
    return [ast.unparse(p) for p in parts if isinstance(p.ctx, context) and id(p) not in called]


def in_one_function(first: Source, last: Source) -> bool:
    functions = (_innermost(each, ast.FunctionDef) for each in (first, last))
    return first.file == last.file and next(functions) is next(functions)


def idle_lines(source: Source, later: bool, busy: Container[Source]) -> list[tuple[bool, Source]]:
    """The statements that pass on what a line sets (`later`) or reads, and ran no op.

    Each comes with whether it only renames values. Any other may just be in a branch not taken.
    """
    function, here = _innermost(source, ast.FunctionDef), _around(source)[-1:]
    if not function or not here:
        return []
    names, found = {*_names(here[0], ast.Store if later else ast.Load)}, []
    nodes = (node for node in ast.walk(function) if isinstance(node, _Assignment | ast.Return))
    for node in sorted(nodes, key=lambda node: abs(node.lineno - source.line)):
        is_beside = node.lineno > here[0].lineno if later else node.lineno < here[0].lineno
        if not is_beside or names.isdisjoint(_names(node, ast.Load if later else ast.Store)):
            continue
        if any(Source(source.file, line) in busy for line in _lines(node)):
            names -= {*_names(node, ast.Store)}  # from here on it is another value
        elif _is_idle(source.file, node, busy):
            parts = ast.walk(node.value) if node.value else ()
            renames = all(isinstance(part, ast.Name | ast.Tuple | ast.Load) for part in parts)
            found.append((renames, Source(source.file, node.lineno)))
            names |= {*_names(node, ast.Store if later else ast.Load)} if renames else set()
    return found


@lru_cache(maxsize=256)
def _calls_of(name: str, code: str) -> list[int]:
    calls = (node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Call))
    return [node.lineno for node in calls if getattr(node.func, "id", None) == name]


def only_caller(source: Source) -> list[Source]:
    """The one line of its file that calls the function around a line. A decorator can hide it."""
    function = _innermost(source, ast.FunctionDef)
    if not isinstance(function, ast.FunctionDef) or not function.decorator_list:
        return []
    lines = _calls_of(function.name, "".join(_text(source.file)))
    return [Source(source.file, lines[0])] if len(lines) == 1 else []


def continuations(source: Source) -> list[Source]:
    """The further lines of a statement that has several, where they hold more than a name."""
    simple = (node for node in _around(source)[-1:] if not hasattr(node, "body"))
    parts = (part for node in simple for part in ast.walk(node) if isinstance(part, ast.expr))
    lines = {part.lineno for part in parts if not isinstance(part, ast.Name)} - {source.line}
    return [Source(source.file, line) for line in sorted(lines, key=lambda n: (n < source.line, n))]


def definitions(
    stack: Sequence[Source], keywords: Collection[str], busy: Container[Source]
) -> Iterator[Source]:
    """Where the plain numbers and settings on the stack's first line were worked out.

    Only the arguments with these `keywords` are followed, if the line has any. `busy` lines ran an
    op, so they made a tensor. A parameter is followed to its caller, the next line of the stack.
    """
    simple = [node for node in _around(stack[0])[-1:] if not hasattr(node, "body")]
    named = (each for node in simple for each in ast.walk(node) if isinstance(each, ast.keyword))
    chosen = [each.value for each in named if any(word in (each.arg or "") for word in keywords)]
    pending: list[tuple[ast.AST, Source, int]] = [(node, stack[0], 0) for node in chosen or simple]
    for node, (file, line), depth in pending:  # it grows
        for name in dict.fromkeys(_names(node, ast.Load)) if len(pending) < _MOST_FOLLOWED else ():
            assignments, is_sure = _assignments(name, Source(file, line))
            for each in assignments:
                if _is_idle(file, each, busy):
                    is_alias = isinstance(each.value, ast.Name) and not name.startswith("self.")
                    yield from [Source(file, each.lineno)] * (not is_alias)
                    yield from (choices := _choices(file, each.value))
                    pending += [] if choices else [(each, Source(file, each.lineno), depth)]
            frames = stack[depth : depth + 2]
            if not is_sure and len(frames) == 2 and (given := _argument(name, *frames)):
                caller = Source(frames[1].file, given.lineno)
                yield from [caller] * (not isinstance(given, ast.Name | ast.Attribute))
                pending.append((given, caller, depth + 1))


def _choices(file: str, value: ast.expr | None) -> list[Source]:
    """If the value comes from a helper: the tests on which that returns a plain constant."""
    if not (isinstance(value, ast.Call) and isinstance(value.func, ast.Name)):
        return []
    name = value.func.id
    for node in _statements(file):
        if isinstance(node, ast.ImportFrom) and name in [alias.name for alias in node.names]:
            folder = Path(file).parents[max(node.level - 1, 0)]
            file = str(folder.joinpath(*(node.module or "").split("."))) + ".py"
    helpers = (n for n in _statements(file) if isinstance(n, ast.FunctionDef) and n.name == name)
    return [
        Source(file, node.lineno)
        for helper in helpers
        for node in helper.body
        if isinstance(node, ast.If)
        and isinstance(last := node.body[-1], ast.Return)
        and isinstance(last.value, ast.Constant)
    ]


def assigning(name: str, source: Source) -> Source | None:
    """The last line before this one that may have set the name."""
    found = _assignments(name, source)[0] if _around(source) else []
    return Source(source.file, found[0].lineno) if found else None


def _is_idle(file: str, node: ast.stmt, busy: Container[Source]) -> bool:
    """Whether it ran no op, and does more than read a tensor's shape."""
    ran = any(Source(file, line) in busy for line in _lines(node))
    return not ran and not ast.unparse(node).endswith(".shape")


def _assignments(name: str, source: Source) -> tuple[list[_Assignment], bool]:
    """Those that may have given a name its value, the last first, and whether one surely ran.

    One under an `if` may not have. If it only changes the value, it is left out.
    """
    owner = _innermost(source, ast.ClassDef if name.startswith("self.") else ast.FunctionDef)
    nodes = (node for node in (ast.walk(owner) if owner else ()) if isinstance(node, _Assignment))
    start, found = _around(source)[-1].lineno, list[_Assignment]()
    for node in sorted(nodes, key=lambda node: -node.lineno):
        if node.lineno < start and name in _names(node, ast.Store):
            around = _around(Source(source.file, node.lineno))
            if all(source.line in _lines(each) for each in around if isinstance(each, ast.If)):
                return [*found, node], True
            found += [node] * (name not in _names(node, ast.Load))
    return found, False


def _argument(name: str, callee: Source, caller: Source) -> ast.expr | None:
    """What the caller passes for a parameter of the function around `callee`."""
    function = _innermost(callee, ast.FunctionDef)
    if not isinstance(function, ast.FunctionDef):
        return None
    is_module = function.name in ("__call__", "call", "forward")
    parameters = [each.arg for each in function.args.args if each.arg != "self"]
    for node in (part for each in _around(caller)[-1:] for part in ast.walk(each)):
        if isinstance(node, ast.Call) and (
            is_module or ast.unparse(node.func).endswith(function.name)
        ):
            given = dict(zip(parameters, node.args)) | {k.arg or "": k.value for k in node.keywords}
            return given.get(name)
    return None
