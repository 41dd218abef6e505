"""Recurrent layers and attention."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from paritylab.core.arrays import Array
from paritylab.ops.activations import FUNCTIONS, softmax


def rnn(
    x: Array,
    *initial: Array,
    cell: str,
    weight: Array,
    recurrent: Array,
    returns: Sequence[str],
    bias: Array | None = None,
    recurrent_bias: Array | None = None,
    mask: Array | None = None,
    time_major: bool = False,
    backward: Sequence[bool] = (False,),
    flip_back: bool = True,
    reset_after: bool = True,
    zero_masked: bool = False,
    function: str = "tanh",
    gate_function: str = "sigmoid",
    slope: float | None = None,
) -> tuple[Array, ...]:
    """One "lstm", "gru" or "simple" layer; `backward` has an entry for each direction D.

    `weight` is [D, gates * H, in], `recurrent` [D, gates * H, H] and the biases [D, gates * H].
    Gates are in the order input, forget, cell, output; or reset, update, new. `initial` is h and,
    for an LSTM, c. `mask` is [N, T], true where a step counts. `returns` names the outputs:
    "sequence" and "cells" (h and c at every step), "last" [N, D * H], "h" and "c" [D, N, H], or
    one direction's "h0", "c1" and so on. `slope` is that of a leaky `function`.
    """
    steps = x if time_major else x.swapaxes(0, 1)
    count, width = steps.shape[1], recurrent.shape[-1]
    start = np.zeros((2, len(backward), count, width), x.dtype)
    for index, state in enumerate(initial):
        start[index] = state.reshape(start.shape[1:])
    squash = partial(FUNCTIONS[function], **({} if slope is None else {"slope": slope}))
    gate = FUNCTIONS[gate_function]

    def advance(fed: Array, h: Array, c: Array, d: int) -> tuple[Array, Array]:
        extra = (
            np.zeros(recurrent.shape[1], x.dtype) if recurrent_bias is None else recurrent_bias[d]
        )
        back = h @ recurrent[d].T + extra
        if cell == "lstm":
            i, f, g, o = np.split(fed + back, 4, -1)
            c = gate(f) * c + gate(i) * squash(g)
            return gate(o) * squash(c), c
        if cell == "simple":
            return squash(fed + back), c
        reset, update = np.split(gate((fed + back)[:, : 2 * width]), 2, -1)
        new = slice(2 * width, None)
        kept = (
            reset * back[:, new] if reset_after else (reset * h) @ recurrent[d, new].T + extra[new]
        )
        return update * h + (1 - update) * squash(fed[:, new] + kept), c

    sequences, found = [], {}
    for d, reverse in enumerate(backward):
        fed = steps @ weight[d].T + (0 if bias is None else bias[d])
        h, c = start[:, d]
        sequence = np.zeros((len(steps), 2, count, width), x.dtype)
        for t in reversed(range(len(steps))) if reverse else range(len(steps)):
            counts = True if mask is None else mask[:, t, None].astype(bool)
            h, c = (
                np.where(counts, new, old) for new, old in zip(advance(fed[t], h, c, d), (h, c))
            )
            sequence[t] = h * counts if zero_masked else h, c
        sequences.append(sequence[::-1] if reverse and not flip_back else sequence)
        found[f"h{d}"], found[f"c{d}"] = h, c
    for name in "hc":
        found[name] = np.stack([found[f"{name}{d}"] for d in range(len(backward))])
    for name, joined in zip(("sequence", "cells"), np.concatenate(sequences, -1).swapaxes(0, 1)):
        found[name] = joined if time_major else joined.swapaxes(0, 1)
    found["last"] = np.concatenate(list(found["h"]), -1)
    return tuple(found[name] for name in returns)


def attention(
    query: Array,
    key: Array,
    value: Array,
    given_mask: Array | None = None,
    *,
    scale: float,
    causal: bool = False,
    mask: Array | None = None,
) -> Any:
    """[..., heads, positions, features]. A mask is true where allowed, or is added to the scores.

    With fewer key heads than query heads, each is repeated for adjacent query heads.
    """
    if query.ndim > 2 and key.shape[-3] != query.shape[-3]:
        key, value = (t.repeat(query.shape[-3] // t.shape[-3], -3) for t in (key, value))
    scores = query @ key.swapaxes(-1, -2) * scale
    for extra in (given_mask, mask, np.tril(np.ones(scores.shape[-2:], bool)) if causal else None):
        if extra is not None:
            scores = np.where(extra, scores, -np.inf) if extra.dtype == bool else scores + extra
    return np.nan_to_num(softmax(scores, axes=[-1])) @ value
