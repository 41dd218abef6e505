"""The name of a model on the Hugging Face hub or in a folder: `ID@REVISION:OPTION,OPTION`."""

from pathlib import Path
from typing import NamedTuple

from paritylab.core.errors import ParityError


class Published(NamedTuple):
    repository: str
    revision: str | None
    options: list[str]


def parse_published(text: str) -> Published:
    """`text` is a whole side, with its prefix."""
    prefix, _, name = text.partition(":")
    place, _, options = name.partition(":")
    repository, at, revision = (place, "", "") if Path(place).is_dir() else place.partition("@")
    if not repository or (at and not revision):
        raise ParityError(f"'{text}' names no model. Write {prefix}:ID or {prefix}:ID@REVISION.")
    if revision and Path(repository).is_dir():
        raise ParityError(f"The folder {repository} has no revisions. Leave out '@{revision}'.")
    return Published(repository, revision or None, list(filter(None, options.split(","))))
