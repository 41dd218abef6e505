"""What layer names say about pairs, and the user's own map of them."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any, TypeVar

from paritylab.core.errors import ParityError, suggest
from paritylab.graph import Trace

T = TypeVar("T")
_AUTOMATIC = re.compile(
    r"(conv\dd(transpose)?|(depthwise|separable)conv\dd|conv|dense|linear|[a-z]*normalization"
    r"|(batch|layer|group|rms)norm|activation|[a-z]*pooling\dd|lstm|gru|embed(ding)?"
    r"|bidirectional|einsumdense|layers?)"
)


@lru_cache(maxsize=1 << 16)
def normalised(name: str) -> str:
    """`layer1.0.conv1`, `layer1_0_conv1` and `Layer1/0/Conv_1` are one name."""
    path, _, repeat = name.partition("#")
    return ".".join(re.findall(r"[^\W\d_]+|\d+", path.lower())) + (f"#{repeat}" if repeat else "")


def is_automatic(name: str) -> bool:
    """Whether a name is just a count (`features.3`, `conv2d_7`), which one more layer shifts."""
    last = name.partition("#")[0].rpartition(".")[2]
    stem = re.sub(r"_\d+$", "", last).replace("_", "").lower()
    return last.isdigit() or bool(_AUTOMATIC.fullmatch(stem))


def unique_matches(
    ours: Iterable[T], theirs: Iterable[T], key: Callable[[T], Hashable]
) -> Iterator[tuple[T, T]]:
    """Pairs of items with a key that is true and that nothing else on either side has."""
    groups: dict[Hashable, tuple[list[T], list[T]]] = defaultdict(lambda: ([], []))
    for side, items in enumerate((ours, theirs)):
        for item in items:
            groups[key(item)][side].append(item)
    for found, (left, right) in groups.items():
        if found and len(left) == len(right) == 1:
            yield left[0], right[0]


def expand_map(
    layer_map: Mapping[str, str], names_a: Iterable[str], names_b: Iterable[str]
) -> dict[str, str]:
    """Resolve the user's map to exact names. Each `*` in B's name takes what A's `*` matched."""
    known_a, known_b = dict.fromkeys(names_a), dict.fromkeys(names_b)
    exact, patterned = {}, {}
    for left, right in _entries(layer_map):
        if left in known_a or "*" not in left:
            for side, name, known in (("A", left, known_a), ("B", right, known_b)):
                if name not in known:
                    raise ParityError(
                        f"The map names '{name}', which is no layer of {side}. "
                        + suggest(name, known)
                    )
            exact[left] = right
            continue
        if left.count("*") != right.count("*"):
            raise ParityError(f"The map's '{left}' and '{right}' need the same number of '*'.")
        pattern = re.compile("(.*)".join(map(re.escape, left.split("*"))), re.DOTALL)
        template = right.replace("{", "{{").replace("}", "}}").replace("*", "{}")
        matches = {n: template.format(*m.groups()) for n in known_a if (m := pattern.fullmatch(n))}
        found = {name: partner for name, partner in matches.items() if partner in known_b}
        if not found:
            name, known = (next(iter(matches.values())), known_b) if matches else (left, known_a)
            raise ParityError(
                f"The map's '{left}: {right}' pairs no layers. {suggest(name, known)}"
            )
        patterned.update(found)
    return patterned | exact


def named_values(trace: Trace) -> dict[str, str]:
    """Every name that the user can know a value by: layers and blocks, with their outputs."""
    found = {
        call.layer: call.outputs[0]
        for call in trace.calls
        if call.outputs and call.op.kind != "output"
    }
    return found | {name: scope.outputs[0] for name, scope in trace.scopes.items() if scope.outputs}


def _entries(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """TOML reads an unquoted `layer1.0` as nested tables, and a layer may be called `0`."""
    for key, value in table.items():
        if isinstance(value, Mapping) and value:
            yield from _entries(value, f"{prefix}{key}.")
        elif type(value) in (str, int):
            yield f"{prefix}{key}", str(value)
        else:
            raise ParityError(
                f"The map gives {value!r} for '{prefix}{key}'. Give the name of a layer of B, as text."
            )
