"""Describe Flax's `RNN` and `Bidirectional` as one op each."""

from typing import Any

import jax
import numpy as np
from flax import linen, nnx

from paritylab.graph import Op
from paritylab_adapters.eager.describe import Described, whole

_CELLS = {"LSTMCell": "lstm", "OptimizedLSTMCell": "lstm", "GRUCell": "gru", "SimpleCell": "simple"}
_GATES = {"lstm": "ifgo", "gru": "rzn", "simple": [""]}
_FUNCTIONS = {jax.nn.sigmoid: "sigmoid", jax.nn.tanh: "tanh", jax.nn.relu: "relu"}


def parameters(module: Any) -> Any:
    if isinstance(module, linen.Module):
        return linen.meta.unbox(module.variables.get("params", {}))
    return nnx.to_pure_dict(nnx.state(module, nnx.Param))


def recurrent(module: Any, out: Any, inputs: Any, **given: Any) -> Described:
    both = hasattr(module, "forward_rnn")
    runners = (module.forward_rnn, module.backward_rnn) if both else (module,)
    cells = [getattr(runner, "cell", runner) for runner in runners]
    given = {name: value for name, value in given.items() if value is not None}
    options = {
        name: given.pop(name, getattr(module, name, False))
        for name in ("time_major", "return_carry", "reverse", "keep_order")
    }
    forms = {_form(cell) for cell in cells}
    joined = not both or module.merge_fn.__name__ == "_concatenate"
    if given or inputs.ndim != 3 or len(forms) > 1 or not joined or not all(form := forms.pop()):
        tensors = [x for x in jax.tree.leaves((inputs, given)) if isinstance(x, jax.Array)]
        return whole(module, jax.tree.leaves(list(map(parameters, cells))), tensors)
    settings = dict(zip(("cell", "function", "gate_function"), form))
    states = [f"{name}{d}" for d in range(len(cells)) for name in ("ch" if "lstm" in form else "h")]
    settings |= {
        "time_major": options["time_major"],
        "backward": (False, True) if both else (options["reverse"],),
        "flip_back": both or options["keep_order"] or not options["reverse"],
        "returns": (*(states if options["return_carry"] else ()), "sequence"),
    }
    each = [_weights(parameters(cell), settings["cell"]) for cell in cells]
    return Op("rnn", settings, {role: np.stack([w[role] for w in each]) for role in each[0]}), [
        inputs
    ]


def _form(cell: Any) -> tuple[Any, ...]:
    """Its kind and its two functions; None for what the op does not have."""
    standard = type(cell).__module__.startswith("flax.") and not getattr(cell, "residual", False)
    functions = getattr(cell, "activation_fn", None), getattr(cell, "gate_fn", jax.nn.sigmoid)
    return _CELLS.get(type(cell).__name__) if standard else None, *map(_FUNCTIONS.get, functions)


def _weights(layers: Any, kind: str) -> dict[str, Any]:
    """A cell has a dense layer for its input and one for its state, or one of each for each gate."""
    layers = {name.removeprefix("dense_").rstrip("_"): layer for name, layer in layers.items()}
    found = {}
    for source, kernel, bias in (("i", "weight", "bias"), ("h", "recurrent", "recurrent_bias")):
        parts = [layers[source]] if source in layers else [layers[source + g] for g in _GATES[kind]]
        found[kernel] = np.concatenate([np.asarray(part["kernel"]).T for part in parts])
        if any(part.get("bias") is not None for part in parts):
            zeros = np.zeros(len(found[kernel]) // len(parts), found[kernel].dtype)
            # Only a GRU tells the two biases apart, and the other cells have just one.
            role = bias if kind == "gru" else "bias"
            found[role] = np.concatenate(
                [zeros if p.get("bias") is None else p["bias"] for p in parts]
            )
    return found
