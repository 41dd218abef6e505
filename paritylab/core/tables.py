"""Read a table that a person wrote in JSON, YAML or TOML, within limits of size and depth."""

import json
import re
import tomllib
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from paritylab.core.errors import ParityError

MOST_BYTES = 1 << 20
MOST_DEPTH = 16
_TOO_DEEP = f"it nests more than {MOST_DEPTH} levels deep"


def read_table(path: Path) -> dict[str, Any]:
    """A JSON, YAML or TOML file that holds one table. YAML's scalars all stay text."""
    parsers = {".json": _json, ".yaml": _yaml, ".yml": _yaml, ".toml": _toml}
    if (parse := parsers.get(path.suffix.lower())) is None:
        raise ParityError(f"Cannot tell the format of {path}. Name it .json, .yaml or .toml.")
    try:
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
        if len(data) > MOST_BYTES:
            raise ValueError(f"it is larger than {MOST_BYTES >> 20} MB")
        table = parse(data.decode("utf-8-sig"))
        _check_depth(table)
    except OSError as error:
        raise ParityError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise ParityError(f"Cannot read {path}: it is not UTF-8. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        problem = _TOO_DEEP if isinstance(error, RecursionError) else error
        raise ParityError(f"Cannot read {path}: {problem}. Correct the file.") from None
    if not isinstance(table, dict):
        raise ParityError(f"{path} must hold one table, whose keys are layer names or patterns.")
    return table


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"the key '{key}' appears {count} times")
    return dict(pairs)


def _json(text: str) -> Any:
    return json.loads(text, object_pairs_hook=_unique)


def _toml(text: str) -> Any:
    # A key of very many dotted parts takes the parser quadratic time.
    if re.search(r"""(?:\.[ \t]*(?:[\w-]+|"[^"\n]*"|'[^'\n]*')[ \t]*){100}""", text):
        raise ValueError(_TOO_DEEP)
    return tomllib.loads(text)


def _yaml(text: str) -> Any:
    import yaml

    # The base loader builds no objects, and leaves layer names such as 1.10 or "no" as written.
    class Loader(yaml.BaseLoader):
        def construct_mapping(self, node: Any, deep: bool = False) -> Any:
            build: Any = self.construct_object
            return _unique([(self.construct_scalar(k), build(v, deep)) for k, v in node.value])

    try:
        depth = 0
        for event in yaml.parse(text, Loader):  # deep nesting takes the loader quadratic time
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > MOST_DEPTH:
                raise ValueError(_TOO_DEEP)
        return yaml.load(text, Loader)
    except yaml.YAMLError as error:
        hint = " (put a pattern that starts with * in quotes)" * ("alias" in str(error))
        raise ValueError(" ".join(str(error).split()) + hint) from None


def _check_depth(table: Any) -> None:
    level, seen = [table], 0
    for _ in range(MOST_DEPTH + 1):
        seen += sum(len(each) for each in level if isinstance(each, dict | list))
        if seen > MOST_BYTES:  # YAML's aliases can multiply a small file
            raise ValueError(f"it expands to more than {MOST_BYTES:,} values")
        level = [child for each in level for child in _children(each)]
    if level:
        raise ValueError(_TOO_DEEP)


def _children(value: Any) -> Iterable[Any]:
    return value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
