"""A side that carries its cache from one step to the next."""

import copy
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from paritylab.core.arrays import Array, Tensor, sample
from paritylab.core.errors import ParityError
from paritylab.core.gaps import measure
from paritylab.core.store import Store
from paritylab.decoding.prompts import Prompt
from paritylab.isolate.links import Isolation
from paritylab.registry import adapters
from paritylab.replay.rerun import rerun
from paritylab.sides.base import Feed, Profile, Side
from paritylab.sides.parts import parts
from paritylab.sides.parts.decoding import Convention
from paritylab.tape import OUTPUT, Tape

_SAME_VALUE = 100  # in budgets; a pair further apart lies in a span that a later layer undoes


class Decoder(Side):
    """Its feed holds the whole sequence so far, of which a model with a cache is given the rest."""

    def __init__(self, side: Side, cached: bool, role: str) -> None:
        self._given, self.cached, self.tensors = side, cached, side.tensors
        adapter = adapters().get(side.profile().framework)
        own = (
            adapter
            and adapter.has("decoding")
            and parts(adapter)["decoding"].convention(side, cached)
        )
        self.convention: Convention = own or Convention()
        # A library's model may hand back no cache. As the reference, it can read everything again.
        self._may_keep_no_cache = bool(own) and role == "A"
        self.side = self.convention.side or side
        self._profile = profile = self.side.profile()
        self._advice = f"Use --no-cache-{role.lower()} (cache= in Python) to run it without one."
        if not profile.live:
            raise ParityError("A recording cannot decode. Give a model, or leave out --decode.")
        if cached and self.convention.keyword not in profile.optional:
            raise ParityError(
                "To decode, a model takes `cache=None` and returns (logits, cache). "
                f"This one has no such parameter. {self._advice}"
            )
        self._weights: dict[tuple[Any, ...], Tensor] = {}
        self._cache: Any = None
        self._returned: Any = None  # the cache that the latest run gave back
        self._done = 0  # positions in the cache

    def __getattr__(self, name: str) -> Any:
        """An adapter's other parts, such as the one that lists weights, read the side's fields."""
        return getattr(vars(self).get("_given"), name)

    def profile(self) -> Profile:
        return self._profile

    def versions(self) -> dict[str, str]:
        return self.side.versions()

    def prepare(self, text: Sequence[str], file: Path | None) -> Feed | None:
        return self._given.prepare(text, file)

    def keep(self, store: Store, weight: Array) -> Tensor:
        """Every step has the same weights, which are stored once."""
        if (in_place := self.side.refer_to(weight)) is not None:
            return in_place
        key = weight.shape, weight.dtype, sample(weight).tobytes()
        if key not in self._weights or not np.array_equal(self._weights[key], weight):
            self._weights[key] = store.put(weight)
        return self._weights[key]

    def run(self, feed: Feed, tape: Tape) -> None:
        self._step(self.side.run, feed, tape)

    def run_unobserved(self, feed: Feed, tape: Tape) -> None:
        self._step(self.side.run_unobserved, feed, tape)

    def _step(self, run: Callable[[Feed, Tape], None], feed: Feed, tape: Tape) -> None:
        declare = tape.outputs

        def declare_logits(result: Any, optional: Sequence[str] = ()) -> None:
            logits, self._returned = self.convention.split(result)
            declare(logits)

        tape.outputs = declare_logits  # type: ignore[method-assign]
        keywords = dict(self.convention.settings)
        if self.cached:  # a model may write to its cache, and each step is run several times
            keywords[self.convention.keyword] = copy.deepcopy(self._cache)
        rest = Prompt(feed, self._profile).after(self._done)
        run(Feed(rest.args, {**rest.kwargs, **keywords}), tape)

    def advance(self, feed: Feed, isolation: Isolation | None = None) -> Array:
        """Run a step for good, and give its logits.

        With `isolation` the cache is filled from the other side's values, so that rounding in
        earlier steps is not counted against a later one.
        """
        logits = [np.zeros(())]

        def visit(key: str, ours: Array) -> Array | None:
            if key == OUTPUT:
                logits.append(np.array(ours, np.float64))
            if not isolation or not (link := isolation.links.get(key)):
                return None
            theirs = isolation.substitute(link, ours)
            return theirs if link.budget.times(_SAME_VALUE).allows(measure(ours, theirs)) else None

        rerun(self, feed, visit)
        if self._returned is None and self._may_keep_no_cache:
            self.cached = False
        if self.cached:
            if self._returned is None:
                raise ParityError(
                    f"The model must return (logits, cache) to decode. {self._advice}"
                )
            self._cache, self._done = self._returned, Prompt(feed, self._profile).length
        return logits[-1]

    def greedy(self, feed: Feed, count: int) -> Array:
        """The likeliest next `count` tokens, as [batch, count]."""
        prompt = Prompt(feed, self._profile)
        tokens = np.zeros((len(prompt.tokens), 0), np.int64)
        for _ in range(count):
            logits = self.advance(prompt.followed_by(tokens))
            if logits.ndim not in (2, 3) or len(logits) != len(tokens):
                raise ParityError(
                    "To decode, a model's first result must be its logits, as "
                    f"[batch, positions, vocabulary]. This one's is {list(logits.shape)}."
                )
            last = logits.reshape(len(logits), -1, logits.shape[-1])[:, -1]
            tokens = np.column_stack([tokens, last.argmax(-1)])
        self._cache, self._done = None, 0
        return tokens
