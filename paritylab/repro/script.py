"""The text of a written test. The user's names reach it only as literals and in comments."""

import inspect
import sys
import textwrap
from collections.abc import Iterable, Sequence

from paritylab.report.wording import printable
from paritylab.repro.loading import Loader
from paritylab.repro.standalone import relative_error
from paritylab.repro.trial import Trial

_TEMPLATE = '''\
"""Written by paritylab. It fails while the port has this fault, and passes once that is fixed."""

{comments}

{imports}

HERE = Path(__file__).parent


def test_{name}(port):
    data = load_file(HERE / "{name}.safetensors")
    part = select(port{where})
{weights}    got = array(part({arguments}){pick})
    assert got.shape == data["expected"].shape
    assert relative_error(got, data["expected"]{by_element}) < {tolerance:.1e}


{functions}'''
_IMPORTS = ("from pathlib import Path", "from typing import Any")
_PACKAGES = ("import numpy as np", "import pytest", "from safetensors.numpy import load_file")
_WEIGHTS = (
    '    write_weights(part, {k[7:]: x for k, x in data.items() if k.startswith("weight.")})\n'
)
_NO_LOADER = "The port was a live object. Give it to this test as a fixture `port` in conftest.py."


def script(
    name: str,
    about: Sequence[str],
    trial: Trial,
    loader: Loader,
    by_element: bool,
    tolerance: float,
) -> str:
    """`name` is an identifier. `about` describes the fault, a paragraph at a time."""
    paragraphs = map(printable, [*about, *[_NO_LOADER] * (not loader.body)])
    lines = (line for text in paragraphs for line in textwrap.wrap(text, 97))
    body = "".join(f"    {line}\n" for line in loader.body)
    fixture = [f"@pytest.fixture\ndef port(monkeypatch):\n{body}"] * bool(body)
    args, kwargs = trial.arguments
    keywords = [f"{key}={value!r}" for key, value in kwargs.items()]
    if not all(map(str.isidentifier, kwargs)):
        keywords = [f"**{kwargs!r}"]
    imports = {*_IMPORTS, *_PACKAGES, *loader.imports, *trial.imports}
    return _TEMPLATE.format(
        comments="\n".join(f"# {line}" for line in lines),
        imports=_sorted(imports),
        name=name,
        where="".join(f", {each!r}" for each in trial.where),
        weights=_WEIGHTS * any(key.startswith("weight.") for key in trial.data),
        arguments=", ".join([*map(repr, args), *keywords]),
        pick=trial.pick,
        by_element=", by_element=True" * by_element,
        tolerance=tolerance,
        functions="\n\n".join(
            [*fixture, *loader.helpers, *trial.helpers, inspect.getsource(relative_error)]
        ),
    )


def _sorted(imports: Iterable[str]) -> str:
    """The standard library's first, as a formatter would have them."""
    blocks: tuple[list[str], list[str]] = [], []
    for line in sorted(imports, key=lambda line: (line.startswith("from"), line)):
        blocks[line.split()[1] not in sys.stdlib_module_names].append(line)
    return "\n\n".join(map("\n".join, blocks))
