"""The project's settings: `[tool.paritylab]` in pyproject.toml."""

from dataclasses import dataclass
from pathlib import Path

from paritylab.budgets.tolerances import Tolerance, parse_tolerances
from paritylab.core.errors import ParityError, suggest
from paritylab.core.tables import read_table
from paritylab.pipeline.accepted import Accepted, parse_accepted

_KEYS = ("tolerances", "accept")


@dataclass(frozen=True)
class Config:
    tolerances: tuple[Tolerance, ...] = ()
    accepted: tuple[Accepted, ...] = ()


def load_config(start: Path) -> Config:
    """From the nearest pyproject.toml in or above `start`. Its patterns may match nothing."""
    start = start.absolute()
    candidates = (folder / "pyproject.toml" for folder in (start, *start.parents))
    path = next(filter(Path.is_file, candidates), None)
    tools = read_table(path).get("tool") if path else None
    table = tools.get("paritylab", {}) if isinstance(tools, dict) else {}
    where = f"[tool.paritylab] in {path}"
    if not isinstance(table, dict):
        raise ParityError(f"{where} must be a table, with tolerances or accept.")
    for key in table:
        if key not in _KEYS:
            raise ParityError(f"{where} has the unknown key '{key}'. {suggest(key, _KEYS)}")
    return Config(
        parse_tolerances(table.get("tolerances", {}), "pyproject.toml", required=False),
        parse_accepted(table.get("accept", []), "pyproject.toml", required=False),
    )
