"""Pieces of HTML. The user's text reaches the page only through `text`, `prose` and `name`."""

import html
import re
from collections.abc import Iterable, Sequence

from paritylab.report.wording import printable

_HYPHENATED = re.compile(r"(-?\d[\d.]*e?-\d+)")


def text(plain: str) -> str:
    return html.escape(printable(plain))


def prose(plain: str) -> str:
    """Sentences, in which a figure such as 1e-5 does not break at its hyphen."""
    parts = enumerate(_HYPHENATED.split(plain))
    return "".join(
        f'<span class="whole">{part}</span>' if at % 2 else text(part) for at, part in parts
    )


def name(plain: str) -> str:
    """A layer's name, which may break between its parts."""
    return "<wbr>".join(map(text, re.split(r"(?<=[./_])(?=\D)", plain)))


def link(target: str, markup: str) -> str:
    return f'<a href="#{target}">{markup}</a>'


def table(identifier: str, headings: Sequence[str], rows: Iterable[str]) -> str:
    head = "".join(f"<th>{heading}</th>" for heading in headings)
    body = "\n".join(rows)
    return (
        f'<div class="scroll"><table id="{identifier}"><thead><tr>{head}</tr></thead>'
        f"<tbody>{body}</tbody></table></div>"
    )


def row(cells: Iterable[str], attributes: str = "") -> str:
    """The cells are markup already."""
    return f"<tr {attributes}>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>"
