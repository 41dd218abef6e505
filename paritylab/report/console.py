"""Write lines of text to a terminal or a log, so that the user's names stay text in both."""

import io
import re
from collections.abc import Iterable
from dataclasses import dataclass

from rich.console import Console
from rich.text import Text

from paritylab.report.wording import printable

_ASCII = str.maketrans("…·░▒▓█│├└─", "~.-+*#|+`-")
# GitHub Actions obeys a log line that starts with "::" or holds "##[".
_WORKFLOW_COMMAND = re.compile(r"^\s*:(?=:)|##(?=\[)")


@dataclass(frozen=True)
class Line:
    """Wrapped to the width, with `indent` on the first line and `hang` more on the others."""

    text: Text
    indent: int = 0
    hang: int = 2


def line(*parts: str | tuple[str, str], indent: int = 0, hang: int = 2) -> Line:
    """Each part is a string, or a string and its style. None is read as markup."""
    styled = ((part, "") if isinstance(part, str) else part for part in parts)
    return Line(Text.assemble(*((printable(text), style) for text, style in styled)), indent, hang)


def write(lines: Iterable[Line], console: Console) -> None:
    rows = [row for each in lines for row in _wrapped(each, console)]
    console.print(Text("\n").join(map(_inert, rows)), soft_wrap=True)


def to_text(lines: Iterable[Line], width: int = 100, colour: bool = False) -> str:
    stream = io.StringIO()
    system = "standard" if colour else None
    console = Console(file=stream, width=width, color_system=system, force_jupyter=False)  # type: ignore[arg-type]
    write(lines, console)
    return stream.getvalue().rstrip("\n")


def _wrapped(each: Line, console: Console) -> list[Text]:
    text = each.text.copy()
    if console.options.ascii_only:
        text.plain = text.plain.translate(_ASCII).encode("ascii", "backslashreplace").decode()
    text.rstrip()
    room = max(console.width - each.indent, 20)
    rows = [text] if text.cell_len <= room else list(text.wrap(console, room - each.hang))
    for index, row in enumerate(rows):
        row.rstrip()
        row.pad_left(each.indent + each.hang * bool(index))
    return rows


def _inert(row: Text) -> Text:
    cuts = [match.end() for match in _WORKFLOW_COMMAND.finditer(row.plain)]
    return Text("\\").join(row.divide(cuts)) if cuts else row
