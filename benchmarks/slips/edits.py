"""The one-token changes that can be made to a file's source. None is taken from paritylab's causes."""

import ast
import itertools
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

_OPERATORS = {ast.Add: "-", ast.Sub: "+", ast.Mult: "/", ast.Div: "*", ast.FloorDiv: "%"}
_COMPARISONS = {
    ast.Lt: "<=",
    ast.LtE: "<",
    ast.Gt: ">=",
    ast.GtE: ">",
    ast.Eq: "!=",
    ast.NotEq: "==",
}
_LIKE_FUNCTIONS = (
    *("sin cos", "mean sum", "max min", "maximum minimum", "sqrt rsqrt", "tanh sigmoid"),
    *("silu gelu", "relu gelu", "softmax log_softmax", "exp abs", "log sqrt", "square abs"),
    *("tril triu", "repeat tile", "cumsum cumprod", "add subtract", "multiply divide", "var std"),
)
_AXES = ("axis", "axes", "dim", "dims")


@dataclass(frozen=True)
class Edit:
    kind: str
    line: int
    start: int  # columns, in bytes
    end: int
    text: str

    def applied(self, source: str) -> str:
        lines = source.split("\n")
        old = lines[self.line - 1].encode()
        lines[self.line - 1] = (old[: self.start] + self.text.encode() + old[self.end :]).decode()
        return "\n".join(lines)


Text = Callable[[ast.AST], str]
Change = tuple[str, ast.AST, str]  # a kind, the node to replace, and its new text


def edits(source: str, lines: Collection[int]) -> list[Edit]:
    """Every change to an expression on one of these lines."""
    rows = [line.encode() for line in source.split("\n")]

    def text(node: ast.AST) -> str:
        written = rows[node.lineno - 1][node.col_offset : node.end_col_offset].decode()
        is_compound = isinstance(node, ast.BinOp | ast.IfExp | ast.Compare | ast.BoolOp)
        return f"({written})" if is_compound else written

    found = {
        Edit(kind, old.lineno, old.col_offset, old.end_col_offset, new): None
        for node in ast.walk(ast.parse(source))
        if getattr(node, "lineno", 0) in lines
        for kind, old, new in _changes(node, text)
        if old.lineno == old.end_lineno
    }
    return list(found)


def _changes(node: ast.AST, text: Text) -> Iterator[Change]:
    if isinstance(node, ast.BinOp):
        left, right = text(node.left), text(node.right)
        if symbol := _OPERATORS.get(type(node.op)):
            yield "operator", node, f"({left} {symbol} {right})"
        if symbol := {ast.Sub: "-", ast.Div: "/", ast.MatMult: "@"}.get(type(node.op)):
            yield "swapped arguments", node, f"({right} {symbol} {left})"
        yield from (("dropped step", node, each) for each in (left, right))
    elif isinstance(node, ast.Compare) and (symbol := _COMPARISONS.get(type(node.ops[0]))):
        yield "operator", node, f"({text(node.left)} {symbol} {text(node.comparators[0])})"
    elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub | ast.Invert):
        yield "operator", node, text(node.operand)
    elif isinstance(node, ast.Constant) and type(node.value) in (int, float):
        yield "constant", node, repr(node.value + 1 if type(node.value) is int else 2 * node.value)
    elif isinstance(node, ast.Tuple | ast.List) and isinstance(node.ctx, ast.Load):
        yield from _exchanges(node.elts, text)
    elif isinstance(node, ast.Call):
        yield from _changes_to_call(node, text)


def _changes_to_call(call: ast.Call, text: Text) -> Iterator[Change]:
    function = call.func
    if isinstance(function, ast.Attribute):
        for names in (each.split() for each in _LIKE_FUNCTIONS):
            if function.attr in names:
                other = names[names[0] == function.attr]
                yield "function", function, f"{text(function.value)}.{other}"
        yield "dropped step", call, text(function.value)
    if call.args:
        yield "dropped step", call, text(call.args[0])
    yield from _exchanges(call.args, text)
    named = [each.value for each in call.keywords if each.arg in _AXES]
    for axis in (*named, *call.args):
        if (written := text(axis)).lstrip("-").isdecimal() and (axis in named or written[0] == "-"):
            yield from (("axis", axis, str(int(written) + step)) for step in (-1, 1))


def _exchanges(nodes: list[ast.expr], text: Text) -> Iterator[Change]:
    for first, second in itertools.pairwise(nodes):
        both = ast.Tuple()
        both.lineno, both.col_offset = first.lineno, first.col_offset
        both.end_lineno, both.end_col_offset = second.end_lineno, second.end_col_offset
        yield "swapped arguments", both, f"{text(second)}, {text(first)}"
