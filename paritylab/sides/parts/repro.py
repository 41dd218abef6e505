"""What an adapter's `repro` module gives, as `SPELLING`, so that `--repro` can write tests."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from paritylab.core.arrays import Array
from paritylab.graph import Trace
from paritylab.sides.base import Feed


@dataclass(frozen=True)
class Spelling:
    """The text of `select`, `tensor`, `array`, `write_weights` and `helpers` goes into each test.

    So they must have those names, and use only NumPy, `Any` and `imports`. They are also called
    as they are, to try each test before it is written. `side` is the adapter's own kind.
    """

    imports: tuple[str, ...]
    select: Callable[..., Any]
    """`select(port, path)` is a module, or for "" the model. It raises if there is none."""
    tensor: Callable[[Array, str], Any]  # from values and the name of a type
    array: Callable[[Any], Array]
    port_of: Callable[[Any], Any]  # from a side, the object that the user gave
    untouched: Callable[[Any, Feed], AbstractContextManager[None]] = lambda *_: nullcontext()
    helpers: tuple[Callable[..., Any], ...] = ()
    before_loading: tuple[str, ...] = ()  # statements
    loading: Callable[[Any, str, str], Sequence[str]] | None = None
    """`loading(side, label, file)` is some imports and then an expression for a saved model."""
    read_weights: Callable[[Any], Mapping[str, Array]] | None = None
    write_weights: tuple[Callable[..., Any], ...] = ()  # `(part, weights)`, and what that calls
    span: Callable[[Any, Feed, Trace, Sequence[str], str], tuple[Any, ...]] | None = None
    """`span(side, feed, trace, starts, end)` is what `select` needs to cut a span from a graph.

    That is then called with one list, of the values at `starts`.
    """
    attachments: Callable[[Any, tuple[Any, ...], list[Array]], Mapping[str, bytes]] | None = None
    """`attachments(side, where, inputs)` is more files for a span, by their suffixes."""
