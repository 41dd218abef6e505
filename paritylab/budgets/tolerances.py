"""The user's own tolerances, which replace the budget on the layers that they name."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from paritylab.core.arrays import Array, widened
from paritylab.core.errors import ParityError, suggest
from paritylab.graph import Call, Trace


@dataclass(frozen=True)
class Tolerance:
    """Every element must be within `atol + rtol * |A|`, when the layer is run alone."""

    pattern: str
    atol: float = 0.0
    rtol: float = 0.0
    origin: str = ""  # where it was written, if not in the call itself
    required: bool = True  # it is an error if the pattern matches nothing

    def __str__(self) -> str:
        where = f" ({self.origin})" if self.origin else ""
        return f"{self.pattern}: atol={self.atol:g}, rtol={self.rtol:g}{where}"

    def allows(self, a: Array, b: Array) -> bool:
        a, b = widened(np.asarray(a)), widened(np.asarray(b))
        return a.shape == b.shape and np.allclose(b, a, self.rtol, self.atol)

    def names(self, labels: Iterable[str]) -> bool:
        return any(label == self.pattern or fnmatchcase(label, self.pattern) for label in labels)


def parse_tolerances(table: Any, origin: str = "", required: bool = True) -> tuple[Tolerance, ...]:
    """From `{pattern: {"atol": ..., "rtol": ...}}`. The more specific patterns come first.

    Parsed rules pass through.
    """
    if isinstance(table, list | tuple) and all(isinstance(rule, Tolerance) for rule in table):
        return tuple(table)
    where = origin or "tolerances"
    if not isinstance(table, Mapping):
        raise ParityError(f"{where} must map layer patterns to tables of atol and rtol.")
    rules = []
    for pattern, limits in _entries(table):
        if not isinstance(limits, Mapping) or not limits:
            raise ParityError(f"{where}: '{pattern}' needs a table with atol, rtol or both.")
        numbers = {
            key: _limit(f"{where}: '{pattern}'", key, value) for key, value in limits.items()
        }
        rules.append(Tolerance(pattern, origin=origin, required=required, **numbers))
    return tuple(sorted(rules, key=lambda rule: ("*" in rule.pattern, -len(rule.pattern))))


def _entries(table: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """TOML reads an unquoted `[layer1.0]` as one table inside another."""
    for key, value in table.items():
        members = value.items() if isinstance(value, Mapping) else ()
        inner = {name: each for name, each in members if isinstance(each, Mapping)}
        own = {name: each for name, each in members if name not in inner}
        if own or not inner:
            yield f"{prefix}{key}", own if inner else value
        yield from _entries(inner, f"{prefix}{key}.")


def _limit(where: str, key: Any, value: Any) -> float:
    if key not in ("atol", "rtol"):
        raise ParityError(
            f"{where} has the unknown key '{key}'. {suggest(str(key), ['atol', 'rtol'])}"
        )
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not 0 <= number < math.inf:
        raise ParityError(
            f"{where} has {key} = {value!r}. Give a number of 0 or more, such as 1e-4."
        )
    return number


def labels(trace: Trace, call: Call) -> list[str]:
    """All that a pattern can call a layer: its name, its blocks' names, its kind and its class."""
    settings = call.op.settings
    kinds = [
        call.op.kind,
        settings.get("function"),
        f"{settings['form']}norm" if "form" in settings else None,
    ]
    own_class = [trace.scopes[call.layer].type] if call.layer in trace.scopes else []
    names = [call.layer, call.layer.partition("#")[0], *trace.ancestry(call)]
    return [*names, *filter(None, kinds), *own_class]


def rules_by_call(rules: Sequence[Tolerance], trace: Trace) -> dict[str, Tolerance]:
    """The first rule that names each call."""
    found = {}
    for call in trace.calls if rules else ():
        names = labels(trace, call)
        if rule := next((rule for rule in rules if rule.names(names)), None):
            found[call.name] = rule
    return found


def check_patterns(rules: Sequence[Tolerance], *traces: Trace) -> None:
    known = {label: None for t in traces if rules for call in t.calls for label in labels(t, call)}
    for rule in rules:
        if rule.required and not rule.names(known):
            raise ParityError(
                f"The tolerance pattern '{rule.pattern}' matches no layer. {suggest(rule.pattern, known)}"
            )
