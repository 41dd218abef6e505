"""How a test that `--repro` writes finds and calls an MLX module."""

from typing import Any

import mlx.core as mx
import numpy as np
from mlx.utils import tree_flatten

from paritylab.core.arrays import Array
from paritylab.sides.parts.repro import Spelling
from paritylab_adapters.mlx.tensors import read


def select(port: Any, path: str) -> Any:
    return dict(port.named_modules())[path] if path else port


def tensor(values: Any, dtype: str) -> Any:
    return mx.array(values).astype(getattr(mx, dtype.replace("bool", "bool_")))


def array(result: Any) -> Any:
    return np.array(result.astype(mx.float32))


def write_weights(part: Any, weights: dict[str, Any]) -> None:
    part.load_weights([(name, mx.array(x)) for name, x in weights.items()], strict=False)


def _read_weights(part: Any) -> dict[str, Array]:
    return {name: read(weight) for name, weight in tree_flatten(part.parameters())}


def _loading(side: Any, label: str, file: str) -> tuple[str, ...]:
    weights = (weight for _, weight in tree_flatten(side.model.parameters()))
    dtype = next(weight.dtype for weight in weights if mx.issubdtype(weight.dtype, mx.floating))
    model = f"load_model(Path({str(side.folder.resolve())!r}))[0]"
    cast = f"x.astype({str(dtype).replace('mlx.core', 'mx')})"
    return (
        "from mlx_lm.utils import load_model",
        f"{model}.apply(lambda x: {cast} if mx.issubdtype(x.dtype, mx.floating) else x)",
    )


SPELLING = Spelling(
    ("import mlx.core as mx",),
    select,
    tensor,
    array,
    port_of=lambda side: side.model,
    untouched=lambda side, feed: side.untouched(),
    loading=_loading,
    read_weights=_read_weights,
    write_weights=(write_weights,),
)
