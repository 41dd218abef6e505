"""How a model that decodes takes and returns its cache."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from paritylab.sides.base import Side


def _logits_and_cache(result: Any) -> tuple[Any, Any]:
    return (
        (result[0], result[1])
        if isinstance(result, tuple | list) and result[1:]
        else (result, None)
    )


@dataclass(frozen=True)
class Convention:
    """How a model takes and returns its cache. An adapter's `decoding` module may give another."""

    keyword: str = "cache"
    split: Callable[[Any], tuple[Any, Any]] = _logits_and_cache
    settings: Mapping[str, Any] = field(default_factory=dict)  # more keywords for every call
    side: Side | None = None  # runs in the model's place: a function that calls it in this way
