"""Run a side again: look at its values, put others in their place, or jitter them."""

from collections.abc import Callable, Collection
from typing import TypeVar

from paritylab.core.arrays import Array
from paritylab.sides.base import Feed, Side, Stop
from paritylab.tape import Visit

T = TypeVar("T")


def rerun(
    side: Side,
    feed: Feed,
    substitute: Visit | None = None,
    *,
    jitter: Visit | None = None,
    collect: Collection[str] = (),
    into: Callable[[str, Array], T] = lambda _, array: array.copy(),  # type: ignore[assignment,return-value]
    on_device: bool = False,
) -> dict[str, T]:
    """Each value is collected, then substituted, then jittered, and the model goes on with it.

    The result has `into(key, value)` for each key of `collect`, and the run ends once it has them
    all. `substitute` and `jitter` give None to leave a value as it is, and may raise `Stop`.
    With `on_device`, they also get tensors that are still on an accelerator.
    """
    found: dict[str, T] = {}

    def visit(key: str, array: Array) -> Array | None:
        if key in collect:
            found[key] = into(key, array)
            if len(found) == len(collect):
                raise Stop
        value = substitute(key, array) if substitute else None
        moved = jitter(key, array if value is None else value) if jitter else None
        return value if moved is None else moved

    (side.rerun_on_device if on_device else side.rerun)(feed, visit)
    return found
