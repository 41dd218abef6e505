"""An MLX model against itself after `nn.quantize`."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from benchmarks.ports.quantised.pair import Arguments, Pair


def _network(eps: float = 1e-5, dtype: str = "float32") -> Any:
    import mlx.core as mx
    from mlx import nn

    class Network(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.embed, self.norm = nn.Embedding(96, 64), nn.RMSNorm(64, eps)
            self.gate, self.up = (nn.Linear(64, 128, bias=False) for _ in range(2))
            self.down = nn.Linear(128, 64)

        def __call__(self, ids: Any) -> Any:
            x = self.embed(ids)
            h = self.norm(x)
            return self.embed.as_linear(x + self.down(nn.silu(self.gate(h)) * self.up(h)))

    mx.random.seed(0)
    model = Network()
    model.embed.weight += mx.random.uniform(-0.3, 0.3, (96, 1))  # so that offsets and codes cancel
    model.set_dtype(getattr(mx, dtype))
    return model.eval()


def _truncated(layer: Any, weight: np.ndarray) -> dict[str, Any]:
    scales, biases = (
        np.array(layer[part]).repeat(layer.group_size, 1) for part in ("scales", "biases")
    )
    codes = np.clip((weight - biases) / scales, 0, 2**layer.bits - 1).astype(np.uint32)
    words = codes.reshape(len(codes), -1, 32 // layer.bits) << np.arange(
        0, 32, layer.bits, dtype=np.uint32
    )
    return {"weight": words.sum(-1, dtype=np.uint32)}


_BUGS: dict[str, Callable[[Any, np.ndarray], dict[str, Any]]] = {
    "truncation": _truncated,
    "zero-point": lambda layer, _: {"biases": np.array(layer.biases + layer.scales)},
    "byte-order": lambda layer, _: {"weight": np.array(layer.weight).byteswap()},
    "scales-reversed": lambda layer, _: {"scales": np.array(layer.scales)[:, ::-1].copy()},
}


def _build(
    bug: str = "", layer: str = "", eps: float = 1e-5, dtype: str = "float32", **form: Any
) -> Arguments:
    import mlx.core as mx
    from mlx import nn

    reference, port = _network(dtype=dtype), _network(eps, dtype)
    nn.quantize(port, **form)
    if bug:
        changes = _BUGS[bug](port[layer], np.array(reference[layer].weight))
        port[layer].update({name: mx.array(array) for name, array in changes.items()})
    return {"a": reference, "b": port, "inputs": np.random.default_rng(0).integers(0, 96, (2, 10))}


def _pairs() -> Iterator[Pair]:
    for bits in (2, 3, 4, 6, 8):
        yield Pair(f"mlx/{bits}-bit", partial(_build, bits=bits, group_size=32))
    yield Pair("mlx/4-bit-bfloat16", partial(_build, dtype="bfloat16", bits=4, group_size=64))
    yield Pair("mlx/8-bit-float16", partial(_build, dtype="float16", bits=8, group_size=64))
    yield Pair("mlx/mxfp4", partial(_build, mode="mxfp4", bits=4, group_size=32))
    for bits, layer in ((4, "down"), (8, "up")):
        for bug in _BUGS:
            build = partial(_build, bug, layer, bits=bits, group_size=32)
            yield Pair(f"mlx/{bits}-bit/{bug}@{layer}", build, (layer,), ("quantisation",))
    yield Pair(
        "mlx/4-bit/eps", partial(_build, eps=1e-6, bits=4, group_size=32), ("norm",), ("norm-eps",)
    )


PAIRS = list(_pairs())
