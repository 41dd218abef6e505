"""A GGUF file as a side."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from paritylab.core.arrays import Array
from paritylab.core.errors import ParityError
from paritylab.sides.base import Feed, InputSpec, Profile, Side
from paritylab.tape import Tape, Tensors
from paritylab_adapters.configs import ranges_in
from paritylab_adapters.gguf.describe import record
from paritylab_adapters.gguf.files import GgufFile
from paritylab_adapters.gguf.nodes import Node
from paritylab_adapters.gguf.process import Worker
from paritylab_adapters.gguf.recorder import Recorder, Value
from paritylab_adapters.gguf.steps import Step, plan

TENSORS = Tensors()
_SEEDED_TOKENS = 16


@dataclass(frozen=True)
class Cache:
    states: Sequence[bytes]  # llama.cpp's own, one for each row of the batch
    positions: int


@dataclass
class GgufSide(Side):
    worker: Worker
    file: GgufFile
    vocabulary: int
    decodes: bool = False  # it takes a cache, and returns it after the logits
    _plans: dict[tuple[int, int], list[Step]] = field(default_factory=dict)

    def profile(self) -> Profile:
        tokens = InputSpec(
            "input_ids", (None, None), "int64", None, self.vocabulary, (1, _SEEDED_TOKENS)
        )
        return Profile(
            "gguf",
            (tokens,),
            sees_every_op=True,
            optional=("attention_mask", *["cache"] * self.decodes),
            ranges=ranges_in(
                {"sliding_window": self.file.settings.get("attention.sliding_window")}
            ),
        )

    def versions(self) -> dict[str, str]:
        return {**super().versions(), "gguf": version("gguf")}

    def prepare(self, text: Sequence[str], file: Path | None) -> Feed | None:
        rows = [self.worker.ask("tokenize", each) for each in text]
        if file or None in rows:
            return None
        mask = np.arange(max(map(len, rows))) < np.array([[len(row)] for row in rows])
        ids = np.zeros(mask.shape, np.int64)
        ids[mask] = np.concatenate(rows)
        return Feed((), {"input_ids": ids, "attention_mask": mask.astype(np.int64)})

    def run(self, feed: Feed, tape: Tape) -> None:
        ids, mask, cache = self._arguments(*feed.args, **feed.kwargs)
        ids = tape.input("input_ids", ids)
        if mask is not None:
            tape.input("attention_mask", np.array(mask))
        steps = self._plan(ids, cache)
        recorder = Recorder(
            self.worker, tape, self.file.weights, len(ids), cache.positions, ids.shape[1]
        )
        recorder.values[_tokens_of(steps)] = latest = Value(ids)
        with self._evaluating(ids, cache):
            for block, inside in _by_block(steps):
                if block:
                    tape.enter(block, "Block", latest.array)
                for step in inside:
                    latest = _in_layer(recorder, step) or latest
                if block:
                    tape.leave(latest.array)
            self._conclude(latest.array, cache, tape)

    def run_unobserved(self, feed: Feed, tape: Tape) -> None:
        """llama.cpp evaluates its graph in one go, and may fuse nodes."""
        ids, _, cache = self._arguments(*feed.args, **feed.kwargs)
        last = self._plan(ids, cache)[-1].last
        with self._evaluating(ids, cache):
            result = self.worker.ask("value", last.index)
            self._conclude(result.reshape(len(ids), *last.sizes), cache, tape)

    def _conclude(self, result: Array, cache: Cache, tape: Tape) -> None:
        after = Cache(self.worker.ask("finish", True), cache.positions + result.shape[1])
        tape.outputs((result, after) if self.decodes else result)

    @contextmanager
    def _evaluating(self, ids: Array, cache: Cache) -> Iterator[None]:
        self.worker.ask("start", ids, cache.positions, cache.states)
        try:
            yield
        finally:
            if self.worker.alive:
                self.worker.ask("finish", False)

    def _plan(self, ids: Array, cache: Cache) -> list[Step]:
        """The graph depends only on how many positions are cached, and how many are new."""
        key = cache.positions, ids.shape[1]
        if key not in self._plans:
            self._plans[key] = plan(
                self.worker.ask("graph", ids[0], cache.positions, cache.states[0])
            )
        return self._plans[key]

    def _arguments(
        self, input_ids: Any, attention_mask: Any = None, cache: Cache | None = None
    ) -> tuple[Array, Array | None, Cache]:
        ids = np.array(input_ids)
        if ids.ndim != 2 or ids.dtype.kind not in "iu" or not ids.size:
            raise ValueError("llama.cpp takes token ids, as [batch, positions].")
        if ids.min() < 0 or ids.max() >= self.vocabulary:
            raise ValueError(f"Token ids must be from 0 to {self.vocabulary - 1}.")
        if attention_mask is not None and not np.all(attention_mask):
            # llama.cpp has no padding, but tokens after a causal model's text do not affect it.
            at_end = (np.diff(np.asarray(attention_mask, int)) <= 0).all()
            if not (at_end and self.file.settings.get("attention.causal", True)):
                raise ValueError("llama.cpp cannot skip this padding. Give texts of equal length.")
        return ids, attention_mask, cache or Cache([b""] * len(ids), 0)


def _tokens_of(steps: Sequence[Step]) -> Node:
    lookups = (step for step in steps if step.first.op == "GET_ROWS" and step.weights)
    return next(lookups).first.sources[1]


def _by_block(steps: Sequence[Step]) -> Iterator[tuple[str, Iterator[Step]]]:
    """A step without weights is in the block of the last one that had some."""
    block = ""

    def block_of(step: Step) -> str:
        nonlocal block
        block = step.block if step.weights else block
        return block

    return groupby(steps, block_of)


def _in_layer(recorder: Recorder, step: Step) -> Value | None:
    if not step.layer:
        return record(recorder, step)
    inputs = [recorder.read(n).array for n in step.first.sources if not (n.is_weight or n.is_cache)]
    # A model whose head is tied to its embedding has no tensor for it.
    tied = step.layer == "token_embd" and step.first.op == "MUL_MAT"
    recorder.tape.enter("output" if tied else step.layer, step.first.op, inputs)
    value = record(recorder, step)
    recorder.tape.leave(value and value.array)
    return value


def wrap(model: Any) -> Side:
    raise ParityError("Give a GGUF model as its file's path.")
