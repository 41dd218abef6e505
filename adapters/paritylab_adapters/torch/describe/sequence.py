"""Describe torch's attention and recurrent functions."""

from typing import Any

import torch

from paritylab.graph import Op
from paritylab_adapters.eager.describe import Described, Describer, attention
from paritylab_adapters.torch.describe.table import DESCRIBERS, describes, weights


@describes("scaled_dot_product_attention")
def _attention(
    out: Any,
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Described:
    return None if dropout_p else attention([query, key, value], attn_mask, scale, is_causal)


def _recurrent(cell: str, function: str = "tanh") -> Describer:
    def describe(
        out: Any,
        x: Any,
        state: Any,
        params: Any,
        has_bias: bool,
        layers: int,
        dropout: float,
        train: bool,
        both_ways: bool,
        batch_first: bool,
    ) -> Described:
        roles = ("weight", "recurrent", "bias", "recurrent_bias")[: 4 if has_bias else 2]
        if not isinstance(has_bias, bool) or len(params) != len(roles) * (1 + both_ways):
            return None  # a packed sequence, or projections
        states = list(state) if cell == "lstm" else [state]
        settings = {
            "cell": cell,
            "function": function,
            "time_major": not batch_first,
            "backward": (False, True)[: 1 + both_ways],
            "returns": ("sequence", "h", "c")[: 1 + len(states)],
        }
        stacked = {role: torch.stack(list(params[i :: len(roles)])) for i, role in enumerate(roles)}
        return Op("rnn", settings, weights(**stacked)), [x, *states]

    return describe


DESCRIBERS |= {
    "lstm": _recurrent("lstm"),
    "gru": _recurrent("gru"),
    "rnn_tanh": _recurrent("simple"),
    "rnn_relu": _recurrent("simple", "relu"),
}
