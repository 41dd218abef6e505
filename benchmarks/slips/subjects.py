"""The correct ports in which slips are made, and a way to run one from an edited copy of its source."""

import gc
import importlib
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import CodeType, FrameType, FunctionType
from typing import Any

import numpy as np

from benchmarks.ports.catalogue import PAIRS
from benchmarks.ports.pair import Built

_LANGUAGE = "llama gemma2 gemma3_text gpt2 qwen3 mixtral"
SUBJECTS = {
    "mlx": [
        f"mlx-lm/{model}"
        for model in f"{_LANGUAGE} cohere gptj olmoe phi3 qwen2_moe stablelm".split()
    ],
    "keras": [f"keras-hub/{model}" for model in ("albert", "gemma", "gpt2", "llama")],
    # In the first ones the slip is made in the reference, transformers' own code.
    "torch": [*(f"mlx-lm/{model}" for model in _LANGUAGE.split()), "timm/swin", "timm/vit"],
    "jax": ["jax.numpy"],
    "numpy": ["numpy"],
}
_FOLDERS = {
    "mlx": ("mlx_lm/models",),
    "keras": ("keras_hub/src/models", "keras_hub/src/layers"),
    "torch": ("transformers/models", "timm/models", "timm/layers"),
    "jax": ("plain_llama",),
    "numpy": ("plain_llama",),
}


@dataclass(frozen=True)
class Subject:
    arguments: dict[str, Any]  # for paritylab.diff
    side: str  # "a" or "b": the one that is edited
    run: Callable[[], np.ndarray]  # that side, without paritylab
    output: np.ndarray
    rounding: float  # the distance between the two correct sides
    lines: dict[str, set[int]]  # those that a run goes through, by file


def distance(one: np.ndarray, other: np.ndarray) -> float:
    return float(np.linalg.norm(one - other) / np.linalg.norm(other))


@cache
def subject(framework: str, name: str) -> Subject:
    built = PAIRS[name].build() if name in PAIRS else _plain_llama(name)
    runs = {
        "a": lambda: built.run_reference(built.arguments["a"])[0],
        "b": lambda: built.run_port()[0],
    }
    side = "a" if framework == "torch" and name.startswith("mlx-lm") else "b"
    outputs = {each: run() for each, run in runs.items()}
    rounding = max(distance(*outputs.values()), float(np.finfo(np.float32).eps))
    lines = _lines_run(runs[side], _FOLDERS[framework])
    return Subject(built.arguments, side, runs[side], outputs[side], rounding, lines)


def _plain_llama(library: str) -> Built:
    from benchmarks.ports.checkpoints import load
    from benchmarks.ports.references import logits, tokens
    from benchmarks.slips import plain_llama

    xp, ids = importlib.import_module(library), tokens()
    reference = load(PAIRS["mlx-lm/llama"], "AutoModelForCausalLM")
    config, state = reference.config, reference.state_dict()
    weights = {name.removesuffix(".weight"): xp.asarray(w.numpy()) for name, w in state.items()}
    layers = [
        {name.removeprefix(start): w for name, w in weights.items() if name.startswith(start)}
        for start in (f"model.layers.{index}." for index in range(config.num_hidden_layers))
    ]

    def port(input_ids: Any) -> Any:
        return plain_llama.llama(xp, weights, layers, config, input_ids)

    arguments = {"a": reference, "b": port, "inputs": ids}
    return Built(
        arguments, plain_llama, lambda model: logits(model, ids), lambda: [np.asarray(port(ids))]
    )


def _lines_run(run: Callable[[], object], folders: tuple[str, ...]) -> dict[str, set[int]]:
    lines: dict[str, set[int]] = defaultdict(set)

    def note(frame: FrameType, event: str, _: object) -> Any:
        file = frame.f_code.co_filename
        if not any(folder in Path(file).as_posix() for folder in folders):
            return None
        if event == "line":
            lines[file].add(frame.f_lineno)
        return note

    sys.settrace(note)
    try:
        run()
    finally:
        sys.settrace(None)
    return dict(lines)


@cache
def _functions(file: str) -> list[FunctionType]:
    """Decorators hide some of them from their module."""
    everything = (each for each in gc.get_objects() if type(each) is FunctionType)
    return [function for function in everything if function.__code__.co_filename == file]


def _code_within(code: CodeType) -> Iterator[CodeType]:
    for inner in (each for each in code.co_consts if isinstance(each, CodeType)):
        yield from (inner, *_code_within(inner))


@contextmanager
def running_from(file: str, copy: Path) -> Iterator[None]:
    """Give each function of `file` the code that it has in `copy`, so no model is built again."""
    compiled = _code_within(compile(copy.read_text(), str(copy), "exec"))
    edited = {(code.co_name, code.co_firstlineno): code for code in compiled}
    originals = [(function, function.__code__) for function in _functions(file)]
    try:
        for function, code in originals:
            function.__code__ = edited.get((code.co_name, code.co_firstlineno), code)
        yield
    finally:
        for function, code in originals:
            function.__code__ = code
