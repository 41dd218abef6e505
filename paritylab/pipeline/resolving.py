"""Parse a SIDE string into a spec. Parsing is quick and checks what it can; loading is slow."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from paritylab.core.errors import ParityError, suggest
from paritylab.core.files import existing, readable
from paritylab.registry import Adapter, model_family, require, runnable
from paritylab.sides.base import Setup
from paritylab.sides.specs import BuiltIn, Code, Live, Placed, Saved, Spec
from paritylab.traces.specs import parse_recorded

_EXTRAS = {"hf": "hub", "timm": "hub"}  # what installs a prefix, unless it has an extra of its name


def parse_side(side: Any, setup: Setup) -> Spec:
    if isinstance(side, Spec):
        return side
    if not isinstance(side, str | os.PathLike):
        return Live(side)
    text = os.fspath(side)
    spec = _parse_text(text, setup)
    if setup.injections and not isinstance(spec, BuiltIn):
        raise ParityError(f"--inject needs a built-in model as B, but B is '{text}'.")
    return Placed(text, spec, setup.device) if setup.device and spec.needs_worker else spec


def _parse_text(text: str, setup: Setup) -> Spec:
    known = runnable()
    if text in known:
        if setup.model is None:
            raise ParityError(f"The side '{text}' needs a built-in MODEL, such as resnet18.")
        model_family(setup.model).check(setup)
        known[text].check_installed()
        return BuiltIn(text, known[text], setup.model, setup)

    if recorded := parse_recorded(text, setup):
        return recorded
    prefix, colon, _ = text.partition(":")
    path = Path(text)
    for adapter in known.values():
        published = bool(colon) and prefix in adapter.prefixes
        if published or path.suffix.lower() in adapter.suffixes:
            if published:
                require(adapter.prefixes[prefix], extra=_EXTRAS.get(prefix, prefix))
            else:
                readable(path)
            adapter.check_installed()
            return Saved(text, adapter, setup)
    return _parse_code(text, known)


def _parse_code(text: str, known: Mapping[str, Adapter]) -> Spec:
    module, _, name = text.rpartition(":")
    if module.endswith(".py"):
        existing(Path(module))
    elif text.endswith(".py"):
        raise ParityError(f"'{text}' does not name a model. Write it as {text}:NAME.")
    elif not all(part.isidentifier() for part in module.split(".")):
        raise ParityError(
            f"Unknown side '{text}'. {suggest(text, known)} "
            "A side can also be FILE.py:NAME, MODULE:NAME, a model file, a trace or exec:COMMAND."
        )
    return Code(text, module, name)


def parse_sides(a: Any, b: Any, setup: Setup, device_b: str | None = None) -> tuple[Spec, Spec]:
    if setup.weights and not setup.model:
        raise ParityError(
            "--weights is for a built-in MODEL. Load a model of your own with its weights."
        )
    setup_b = replace(setup, device=device_b or setup.device)
    return parse_side(a, replace(setup, injections=())), parse_side(b, setup_b)
