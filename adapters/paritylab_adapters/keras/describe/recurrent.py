"""Describe Keras's recurrent layers. They are leaves: their cells run inside a traced loop."""

from typing import Any

import keras
import numpy as np

from paritylab.core.arrays import Array, Shape
from paritylab.graph import Op
from paritylab_adapters.keras.describe.table import Keywords, describes
from paritylab_adapters.keras.describe.tensor import activation
from paritylab_adapters.keras.tensors import read

_CELLS = {"LSTMCell": "lstm", "GRUCell": "gru", "SimpleRNNCell": "simple"}


def is_recurrent(layer: Any) -> bool:
    return isinstance(
        layer, keras.layers.RNN | keras.layers.Bidirectional | keras.layers.TimeDistributed
    )


def _cell_weights(cell: Any, kind: str) -> dict[str, Array]:
    found = {"weight": read(cell.kernel).T, "recurrent": read(cell.recurrent_kernel).T}
    if cell.bias is not None:
        found |= zip(("bias", "recurrent_bias"), np.atleast_2d(read(cell.bias)))
    if kind == "gru":  # Keras puts the update gate before the reset gate
        rows = np.arange(3 * cell.units).reshape(3, -1)[[1, 0, 2]].ravel()
        found = {role: weight[rows] for role, weight in found.items()}
    return found


@describes("RNN", "LSTM", "GRU", "SimpleRNN", "Bidirectional")
def _recurrent(layer: Any, shape: Shape, keywords: Keywords) -> Op | None:
    both = isinstance(layer, keras.layers.Bidirectional)
    directions = [layer.forward_layer, layer.backward_layer] if both else [layer]
    first = directions[0]
    kind = _CELLS.get(type(getattr(first, "cell", None)).__name__)
    if not kind or (both and layer.merge_mode != "concat") or first.stateful:
        return None
    cell = first.cell
    functions = [
        activation(f, shape)
        for f in (cell.activation, getattr(cell, "recurrent_activation", "sigmoid"))
    ]
    random = keywords.get("training") and (cell.dropout or cell.recurrent_dropout)
    if not all(functions) or random or (both and keywords.get("initial_state") is not None):
        return None
    function, gate = (op.settings.get("function", "linear") for op in filter(None, functions))
    if gate == "leaky_relu":
        return None
    states = [
        f"{name}{d}" for d in range(len(directions)) for name in ("hc" if kind == "lstm" else "h")
    ]
    settings = {
        "cell": kind,
        "function": function,
        "gate_function": gate,
        "backward": tuple(each.go_backwards for each in directions),
        "flip_back": both,
        "reset_after": getattr(cell, "reset_after", True),
        "zero_masked": first.zero_output_for_mask,
        "returns": (
            "sequence" if first.return_sequences else "last",
            *(states if first.return_state else ()),
        ),
    }
    settings |= {"slope": 0.2} if function == "leaky_relu" else {}
    each = [_cell_weights(direction.cell, kind) for direction in directions]
    weights = {role: np.stack([found[role] for found in each]) for role in each[0]}
    if keywords.get("mask") is not None:
        weights["mask"] = read(keywords["mask"])
    return Op("rnn", settings, weights)
