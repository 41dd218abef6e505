"""The error that users see, and the wording that its messages share."""

from collections.abc import Iterable
from difflib import get_close_matches


class ParityError(ValueError):
    """Bad input, or a model that failed to run. The message names the cause and the next step."""


class RunError(ParityError):
    """A model raised while it ran."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to a misspelt one."""
    known = list(known)
    spellings = {each.lower(): each for each in known}
    if close := get_close_matches(name.lower(), spellings, n=1, cutoff=0.5):
        return f"Did you mean '{spellings[close[0]]}'?"
    return f"Choose from: {listing(known)}." if known else "There are none to choose from."


def listing(names: Iterable[str], most: int = 8) -> str:
    names = list(names)
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def first_line(error: BaseException) -> str:
    """Libraries go on for pages, but begin with the reason."""
    return str(error).strip().partition("\n")[0]


def number(value: float) -> str:
    """`1e-5`, `0.2`, `0.16666667`: short, and exact enough to paste into code."""
    text = (
        f"{value:.0e}"
        if 0 < abs(value) <= 1e-3 and float(f"{value:.0e}") == value
        else f"{value:.9g}"
    )
    return text.replace("e-0", "e-")
