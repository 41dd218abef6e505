"""Put back what a run changes in a model's plain containers, such as a list used as a cache."""

import operator
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

_CONTAINERS = (OrderedDict, dict, list, deque, set, tuple)


@contextmanager
def restoring(tables: Iterable[dict[Any, Any]]) -> Iterator[list[Any]]:
    """Afterwards these dicts, and the containers within them, hold what they did before.

    It gives all that they hold.
    """
    saved = [(table, _content(table)) for table in tables]
    seen = {id(table) for table, _ in saved}
    for _, content in saved:
        for each in content:
            if issubclass(type(each), _CONTAINERS) and id(each) not in seen:
                seen.add(id(each))
                saved.append((each, _content(each)))
    try:
        yield [each for _, content in saved for each in content]
    finally:
        for container, before in saved:
            now = _content(container)
            if len(now) != len(before) or any(map(operator.is_not, now, before)):
                _refill(container, before)


def _kind(container: Any) -> Any:
    """The built-in class. A subclass, such as an MLX module, gives its methods other meanings."""
    return next(kind for kind in _CONTAINERS if issubclass(type(container), kind))


def _content(container: Any) -> list[Any]:
    """Of a dict, its keys and then its values."""
    values = _kind(container).values(container) if isinstance(container, dict) else ()
    return [*_kind(container).__iter__(container), *values]


def _refill(container: Any, content: list[Any]) -> None:
    kind = _kind(container)
    kind.clear(container)
    if isinstance(container, dict):
        kind.update(container, zip(content, content[len(content) // 2 :]))
    else:
        (kind.update if kind is set else kind.extend)(container, content)
