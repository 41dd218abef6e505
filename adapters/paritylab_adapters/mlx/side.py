"""An MLX module, or a function that calls some, as a side."""

import gc
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import mlx.core as mx
import numpy as np
from mlx import nn

from paritylab.core.errors import ParityError
from paritylab.registry import referenced
from paritylab.sides.base import Feed, InputSpec, Profile, Side
from paritylab.tape import Tape
from paritylab_adapters.compiling import uses_compiler
from paritylab_adapters.configs import ranges_of
from paritylab_adapters.eager.modules import modules_of, watching_modules
from paritylab_adapters.eager.side import arguments, guess_input, profile_of
from paritylab_adapters.mlx.capture import MlxCapture
from paritylab_adapters.mlx.layers import LAYERS
from paritylab_adapters.mlx.state import arrays_in, keeping, tables_in
from paritylab_adapters.mlx.tensors import MlxTensors, to_mlx

TENSORS = MlxTensors()
_COMPILED = type(mx.compile(lambda x: x))


@dataclass
class MlxSide(Side):
    model: Any
    first_input: InputSpec | None = None
    tokenizer: Any = None
    tensors = TENSORS

    def modules(self) -> dict[str, Any]:
        return modules_of(self.model, nn.Module, lambda root: dict(root.named_modules()))

    def profile(self) -> Profile:
        modules = self.modules()
        embeddings = nn.Embedding | nn.QuantizedEmbedding
        convolutions = nn.Conv1d | nn.Conv2d | nn.Conv3d
        tables = (m.weight.shape for m in modules.values() if isinstance(m, embeddings))
        kernels = (m.weight.shape for m in modules.values() if isinstance(m, convolutions))
        first = self.first_input or guess_input(tables, kernels)
        roots = [self.model, *modules.values()]
        profile = profile_of("mlx", self.model, first)
        # mlx-lm's `mask` is between pairs of positions, so a padding mask must not go to it.
        hidden = ("mask",) if is_written_for_mlx_lm(self.model) else ()
        return replace(
            profile,
            optional=tuple(name for name in profile.optional if name not in hidden),
            runs_optimised=uses_compiler(roots, _is_compiled, "compile", ("mlx",)),
            ranges=ranges_of(modules.get("")),
        )

    def versions(self) -> dict[str, str]:
        return {**super().versions(), "mlx": mx.__version__}

    def prepare(self, text: Sequence[str], file: Path | None) -> Feed | None:
        return None if file or self.tokenizer is None else tokenized(self.tokenizer, text)

    def run(self, feed: Feed, tape: Tape) -> None:
        with self.untouched():
            tape.outputs(self.forward(feed, tape))

    def run_unobserved(self, feed: Feed, tape: Tape) -> None:
        args, kwargs = arguments(self.model, feed, tape, to_mlx)
        with self.untouched():
            tape.outputs(self.model(*args, **kwargs))

    def forward(self, feed: Feed, tape: Tape, capture: MlxCapture | None = None) -> Any:
        """Call the model on `feed` with `tape` watching."""
        capture = capture or MlxCapture(tape)
        args, kwargs = arguments(self.model, feed, tape, to_mlx)
        given = arrays_in(tables_in([args, kwargs]))  # the inputs, and a cache
        capture.are_constant(x for x in (*arrays_in(self._state()), *given) if not tape.key(x))
        capture.are_values([x for x in given if tape.key(x)])
        with watching_modules(capture, self.modules(), LAYERS), capture.running():
            result = self.model(*args, **kwargs)
            with capture.quiet():
                return capture.recognised(result)

    def untouched(self) -> AbstractContextManager[None]:
        """Afterwards the model holds what it did before. A cache that was passed in is not its own."""
        return keeping(self._state())

    def _state(self) -> list[dict[Any, Any]]:
        return tables_in([self.model, *referenced(self.model).values()])


def is_written_for_mlx_lm(model: Any) -> bool:
    """Its own models, and those that are written like them, which have these attributes."""
    return hasattr(model, "make_cache") or all(hasattr(model, a) for a in ("layers", "model_type"))


def _is_compiled(thing: Any) -> bool:
    """MLX's own activations are compiled too, and do not count."""
    wrapped = gc.get_referents(thing) if isinstance(thing, _COMPILED) else []
    return any(callable(f) and not f.__module__.startswith("mlx.") for f in wrapped)


def tokenized(tokenizer: Any, text: Sequence[str]) -> Feed:
    """Encoded as `mlx_lm.generate` encodes a prompt, and padded at the start."""
    rows = [tokenizer.encode(each) for each in text]
    ids, mask = np.zeros((2, len(rows), max(map(len, rows))), np.int64)
    for index, row in enumerate(rows):
        start = ids.shape[1] - len(row)
        ids[index, start:], mask[index, start:] = row, 1
    return Feed((), {"input_ids": ids, "attention_mask": mask})


def wrap(model: Any) -> MlxSide:
    """A model may come with its tokenizer, as `mlx_lm.load` returns them."""
    tokenizer = None
    if isinstance(model, tuple) and len(model) == 2 and hasattr(model[1], "encode"):
        model, tokenizer = model
    if not callable(model):
        raise ParityError(f"This {type(model).__name__} cannot be called. Give it a __call__.")
    return MlxSide(model, tokenizer=tokenizer)
