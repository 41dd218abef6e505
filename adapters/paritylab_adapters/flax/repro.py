"""How a test that `--repro` writes finds and calls an NNX module. A linen model is run whole."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import nnx

from paritylab.core.arrays import Array
from paritylab.sides.parts.repro import Spelling
from paritylab_adapters.flax import modules


def select(port: Any, path: str) -> Any:
    if path:
        return {".".join(map(str, at)): module for at, module in nnx.iter_modules(port)}[path]
    if isinstance(port, tuple):
        module, variables = port
        return module.bind(variables if "params" in variables else {"params": variables})
    return port


def tensor(values: Any, dtype: str) -> Any:
    return jnp.asarray(values).astype(dtype)


def array(result: Any) -> Any:
    return np.asarray(result, np.float64)


def write_weights(part: Any, weights: dict[str, Any]) -> None:
    for at, node in nnx.iter_graph(part):
        if (name := ".".join(map(str, at))) in weights:
            node.set_raw_value(jnp.asarray(weights[name], node.dtype))


def _read_weights(part: Any) -> dict[str, Array]:
    if not isinstance(part, nnx.Module):
        raise TypeError("Only an NNX module's weights can be set in place.")
    return {
        ".".join(map(str, at)): np.asarray(node.get_raw_value())
        for at, node in nnx.iter_graph(part)
        if isinstance(node, nnx.Param | nnx.BatchStat)
    }


SPELLING = Spelling(
    ("import jax.numpy as jnp", "from flax import nnx"),
    select,
    tensor,
    array,
    port_of=lambda side: side.model if side.variables is None else (side.model, side.variables),
    untouched=lambda side, feed: modules.untouched(modules.nnx_modules(side.model)),
    read_weights=_read_weights,
    write_weights=(write_weights,),
)
