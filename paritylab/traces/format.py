"""The JSON document that describes a trace's tensors. docs/traces.md defines it."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from paritylab.core.arrays import Array, Shape

FORMAT = 1
METADATA_KEY = "paritylab"
MOST_DEPTH = 32


class Malformed(ValueError):
    """The document breaks the format. The message says where, to follow "is damaged:"."""


@dataclass(frozen=True)
class Withheld:
    """A weight that a trace leaves out. Its values are NaN, so nothing can be proven with them."""

    shape: Shape

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.broadcast_to(np.array(np.nan, dtype or np.float32), self.shape)


def to_plain(thing: Any) -> Any:
    """Settings or arguments as strict JSON, which has no infinity and no NaN."""
    if isinstance(thing, np.generic | np.ndarray):
        thing = thing.tolist()
    if isinstance(thing, Mapping):
        return {str(key): to_plain(each) for key, each in thing.items()}
    if isinstance(thing, tuple | list):
        return [to_plain(each) for each in thing]
    if isinstance(thing, float) and not math.isfinite(thing):
        return {"$float": str(thing)}
    return thing if isinstance(thing, str | int | float | None) else str(thing)


def from_plain(thing: Any, tensors: Mapping[str, Any] | None = None) -> Any:
    """The reverse of `to_plain`. With `tensors`, `{"$tensor": NAME}` becomes that array."""
    if isinstance(thing, list):
        return tuple(from_plain(each, tensors) for each in thing)
    if not isinstance(thing, dict):
        return thing
    if thing.get("$float") in ("inf", "-inf", "nan"):
        return float(thing["$float"])
    if tensors is not None and "$tensor" in thing:
        return np.array(tensor_named(tensors, field(thing, "$tensor", str)))
    return {key: from_plain(each, tensors) for key, each in thing.items()}


def parse(text: str) -> dict[str, Any]:
    too_deep = f"its description is nested more than {MOST_DEPTH} deep"
    try:
        document = json.loads(text)
    except ValueError as error:
        raise Malformed(f"its description is not JSON ({error})") from None
    except RecursionError:
        raise Malformed(too_deep) from None
    level = [document]
    for _ in range(MOST_DEPTH):
        nested = (x.values() if isinstance(x, dict) else x for x in level)
        level = [
            x for each in nested if not isinstance(each, str | int | float | None) for x in each
        ]
    if level:
        raise Malformed(too_deep)
    if field(document, "format", int) < 1:
        raise Malformed("'format' must be 1 or more")
    return dict(document)


def field(entry: Any, name: str, kind: type, default: Any = None) -> Any:
    """One member of a JSON object. It is required unless there is a `default`."""
    if not isinstance(entry, dict):
        raise Malformed(f"an object with '{name}' was expected, not {json.dumps(entry)[:40]}")
    found = default if entry.get(name) is None else entry[name]
    if found is None:
        raise Malformed(f"'{name}' is missing")
    if type(found) is not kind:
        raise Malformed(f"'{name}' must be of type {kind.__name__}")
    return found


def items(entry: Any, name: str, kind: type, default: list[Any] | None = None) -> tuple[Any, ...]:
    """A member that is a list of one kind of thing."""
    found = tuple(field(entry, name, list, default))
    if any(type(each) is not kind for each in found):
        raise Malformed(f"'{name}' must be a list of {kind.__name__}")
    return found


def tensor_named(tensors: Mapping[str, Any], name: str) -> Any:
    if name not in tensors:
        raise Malformed(f"it describes a tensor '{name}', but holds none of that name")
    return tensors[name]
