"""Describe MLX's own layers. Each describer takes the layer, and then what `eager.describe`'s take."""

from typing import Any

import mlx.core as mx
import numpy as np
from mlx import nn
from mlx.utils import tree_flatten

from paritylab.graph import Op
from paritylab_adapters.eager import describe
from paritylab_adapters.eager.describe import (
    Described,
    Describer,
    weighted,
)
from paritylab_adapters.mlx import quantised
from paritylab_adapters.mlx.describe import conv, conv_transpose, norm, sliding
from paritylab_adapters.mlx.tensors import read


def _convolving(function: Describer, *settings: str) -> Describer:
    def described(layer: Any, out: Any, x: Any) -> Described:
        names = ("stride", "padding", "dilation", *settings)
        given = {name: getattr(layer, name) for name in names if hasattr(layer, name)}
        found = function(out, x, layer.weight, **given)
        return found and (found[0].with_weights(bias=layer.get("bias")), found[1])

    return described


def _channel_norm(form: str, layer: Any, x: Any, **settings: Any) -> Described:
    return norm(form, x, layer.eps, layer.get("weight"), layer.get("bias"), **settings)


def _batch_norm(layer: Any, out: Any, x: Any) -> Described:
    running = layer.track_running_stats and not layer.training
    found = _channel_norm("batch", layer, x, running=running, momentum=layer.momentum)
    kept = {name: layer.get(f"running_{name}") for name in ("mean", "var")}
    return found and (found[0].with_weights(**kept), found[1])


def _group_norm(layer: Any, out: Any, x: Any) -> Described:
    if not layer.pytorch_compatible and layer.num_groups not in (1, layer.dims):
        return _whole(layer, out, x)  # its groups are interleaved
    return _channel_norm("group", layer, x, groups=layer.num_groups)


def _pool(function: str) -> Describer:
    def described(layer: Any, out: Any, x: Any) -> Described:
        settings = sliding(x, layer._stride, layer._padding, 1)
        settings |= {"function": function, "window": tuple(layer._kernel_size)}
        return Op("pool", settings | {"pad_value": 0.0 if function == "mean" else None}), [x]

    return described


def _upsample(layer: Any, out: Any, x: Any) -> Described:
    scales = np.broadcast_to(layer.scale_factor, x.ndim - 2)
    if (scales % 1).any() or getattr(
        layer, "antialias", False
    ):  # MLX places such samples its own way
        return _whole(layer, out, x)
    grid = (
        "origin" if layer.mode == "nearest" else "corners" if layer.align_corners else "half_pixel"
    )
    settings = {"size": out.shape[1:-1], "kernel": layer.mode, "grid": grid, "channels_last": True}
    return Op("resize", settings), [x]


def _dropout(layer: Any, out: Any, x: Any) -> Described:
    rate = round(1 - layer._p_1, 12)
    return Op("dropout", {"rate": rate, "active": bool(rate) and layer.training}), [x]


def _recurrent(layer: Any, out: Any, x: Any, hidden: Any = None, cell: Any = None) -> Described:
    plain = isinstance(layer, nn.RNN)
    unusual = plain and getattr(layer.nonlinearity, "__name__", "") not in ("tanh", "relu")
    if unusual or x.ndim != 3 or (hidden is None and cell is not None):
        return _whole(layer, out, x, hidden, cell)
    settings: dict[str, Any] = {"cell": "simple" if plain else "lstm", "returns": ("sequence",)}
    found = {"weight": "Wxh", "recurrent": "Whh"} if plain else {"weight": "Wx", "recurrent": "Wh"}
    found["bias"] = "b" if "b" in layer else "bias"
    weights = {role: read(layer[name])[None] for role, name in found.items() if name in layer}
    if plain:
        settings["function"] = layer.nonlinearity.__name__
    elif isinstance(layer, nn.LSTM):
        settings["returns"] = ("sequence", "cells")
    else:
        settings["cell"] = "gru"
    if "bhn" in layer:  # only the new gate has a recurrent bias
        weights["recurrent_bias"] = np.pad(read(layer.bhn), (2 * layer.hidden_size, 0))[None]
    return Op("rnn", settings, weights), [t for t in (x, hidden, cell) if t is not None]


def _whole(layer: Any, out: Any, *args: Any, **kwargs: Any) -> Described:
    inputs = [x for x in (*args, *kwargs.values()) if isinstance(x, mx.array)]
    return describe.whole(layer, dict(tree_flatten(layer.parameters())).values(), inputs)


def _each_rank(name: str, describer: Describer) -> dict[type, Describer]:
    return {getattr(nn, f"{name}{rank}d"): describer for rank in (1, 2, 3)}


LAYERS: dict[type, Describer] = {
    **_each_rank("AvgPool", _pool("mean")),
    **_each_rank("Conv", _convolving(conv, "groups")),
    **_each_rank("ConvTranspose", _convolving(conv_transpose, "output_padding")),
    **_each_rank("MaxPool", _pool("max")),
    **dict.fromkeys((nn.Dropout, nn.Dropout2d, nn.Dropout3d), _dropout),
    **dict.fromkeys((nn.GRU, nn.LSTM, nn.RNN), _recurrent),
    **quantised.LAYERS,
    nn.BatchNorm: _batch_norm,
    nn.Embedding: lambda layer, out, x: weighted("embedding", x, {}, weight=layer.weight),
    nn.GroupNorm: _group_norm,
    nn.InstanceNorm: lambda layer, out, x: _channel_norm("instance", layer, x),
    nn.Upsample: _upsample,
}
