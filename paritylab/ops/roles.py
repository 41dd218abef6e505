"""The roles under which an op holds a constant that its function takes as an input.

Such a weight's role is its place among the inputs: "1" if it could have been learned, and "fixed1"
for a mask, an index or a fill value.
"""

from collections.abc import Mapping, Sequence
from typing import TypeVar

T = TypeVar("T")
_FIXED = "fixed"


def role_at(place: int, learned: bool) -> str:
    return str(place) if learned else f"{_FIXED}{place}"


def place_of(role: str) -> int | None:
    """None for a role with a name, such as "bias"."""
    number = role.removeprefix(_FIXED)
    return int(number) if number.isdecimal() else None


def is_learned(role: str) -> bool:
    """Whether a weight of this role says which layer holds it."""
    return role != "mask" and not role.startswith(_FIXED)


def in_order(inputs: Sequence[T], weights: Mapping[str, T]) -> list[T]:
    """The inputs, with each of the weights that stand for one in its place."""
    places = {place: w for role, w in weights.items() if (place := place_of(role)) is not None}
    merged = list(inputs)
    for place in sorted(places):
        merged.insert(place, places[place])
    return merged
