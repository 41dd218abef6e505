"""Describe ONNX's recurrent operators and its attention."""

from typing import Any

import numpy as np

from paritylab.graph import Op
from paritylab_adapters.eager import describe
from paritylab_adapters.eager.describe import Described, Describer

# For each operator: its cell, the place among ONNX's gates of each of ours, and its usual functions.
_CELLS = {
    "LSTM": ("lstm", (0, 2, 3, 1), ["Sigmoid", "Tanh", "Tanh"]),
    "GRU": ("gru", (1, 0, 2), ["Sigmoid", "Tanh"]),
    "RNN": ("simple", (0,), ["Tanh"]),
}
_DIRECTIONS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}
_PLAIN = ("Relu", "Sigmoid", "Softsign", "Tanh")


def _recurrent(kind: str) -> Describer:
    """For a node that `spelling` has prepared: its sequence is [T, N, directions * H]."""
    cell, gates, usual = _CELLS[kind]

    def in_order(weight: Any) -> Any:
        parts = np.split(weight, len(gates), 1)
        return np.concatenate([parts[gate] for gate in gates], 1)

    def described(
        out: Any, x: Any, weight: Any, recurrent: Any, *rest: Any, **given: Any
    ) -> Described:
        biases, lengths, *states, peepholes = (*rest, *[None] * 5)[:5]
        backward = _DIRECTIONS[given.get("direction", "forward")]
        functions = [name.decode() for name in given.get("activations", [])] or usual * len(
            backward
        )
        own = functions[: len(usual)]
        unusual = peepholes is not None or given.get("input_forget") or "clip" in given
        cut_short = lengths is not None and (lengths != len(x)).any()
        alike = functions == own * len(backward) and len(set(own[1:])) < 2
        if unusual or cut_short or not alike or not set(own) <= set(_PLAIN):
            return None
        settings = {"cell": cell, "time_major": True, "backward": backward}
        settings |= {"returns": tuple(given["returns"].split()), "function": own[-1].lower()}
        if cell != "simple":
            settings["gate_function"] = own[0].lower()
        if cell == "gru":
            settings["reset_after"] = bool(given.get("linear_before_reset"))
        weights = {"weight": weight, "recurrent": recurrent}
        if biases is not None:
            weights |= zip(("bias", "recurrent_bias"), np.split(biases, 2, 1))
        if states[0] is None and states[1] is not None:
            return None
        states = [state for state in states if state is not None]
        starts = states if given["is_given_state"] or any(map(np.any, states)) else []
        return Op("rnn", settings, {role: in_order(w) for role, w in weights.items()}), [x, *starts]

    return described


def _attention(
    out: Any, query: Any, key: Any, value: Any, mask: Any = None, **given: Any
) -> Described:
    """The standard operator, with heads before positions and no cache."""
    if query.ndim != 4 or isinstance(out, tuple) or given.get("softcap"):
        return None
    return describe.attention(
        [query, key, value], mask, given.get("scale"), bool(given.get("is_causal"))
    )


SEQUENCE: dict[str, Describer] = {
    "Attention": _attention,
    **{kind: _recurrent(kind) for kind in _CELLS},
}
