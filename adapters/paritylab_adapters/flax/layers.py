"""Describe Flax's own layers. Linen and NNX give them the same settings and weights.

Each describer takes the module, and then what `eager.describe`'s take.
"""

import math
from typing import Any

import jax
import numpy as np
from flax import linen, nnx

from paritylab.graph import Op
from paritylab.ops.layers import moments
from paritylab_adapters.eager.describe import (
    Described,
    Describer,
    axes_of,
    each,
    pairs,
    weighted,
    whole,
)
from paritylab_adapters.flax.describe import sliding
from paritylab_adapters.flax.recurrent import parameters, recurrent


def _variable(module: Any, name: str, collection: str = "params") -> Any:
    if isinstance(module, linen.Module):
        found = linen.meta.unbox(module.get_variable(collection, name))
    else:
        found = getattr(module, name, None)
        found = found.get_value() if isinstance(found, nnx.Variable) else found
    return None if found is None else np.asarray(found)


def _flat(module: Any, name: str, collection: str = "params") -> Any:
    found = _variable(module, name, collection)
    return None if found is None else found.reshape(-1)


def _bias(module: Any) -> Any:
    return _flat(module, "bias") if getattr(module, "use_bias", False) else None


def _dense(module: Any, out: Any, inputs: Any, **_: Any) -> Described:
    axes = axes_of(inputs, getattr(module, "axis", -1))
    batched = getattr(module, "batch_dims", None) or getattr(module, "batch_axis", None)
    if batched or axes[0] != inputs.ndim - len(axes):
        return _whole(module, out, inputs)
    features = tuple(out.shape[axes[0] :])
    settings: dict[str, Any] = {"in_axes": len(axes)} if len(axes) > 1 else {}
    if len(features) > 1:
        settings["out_shape"] = features
    weight = _variable(module, "kernel").reshape(-1, math.prod(features)).T
    return weighted("dense", inputs, settings, weight=weight, bias=_bias(module))


def _kernel(module: Any) -> Any:
    """With its last two axes first, and swapped."""
    kernel = _variable(module, "kernel")
    masked = kernel if module.mask is None else kernel * np.asarray(module.mask)
    return np.moveaxis(masked, (-1, -2), (0, 1))


def _conv(module: Any, out: Any, inputs: Any, **_: Any) -> Described:
    weight = _kernel(module)
    if inputs.ndim != weight.ndim or max(each(module.input_dilation, weight.ndim - 2)) > 1:
        return _whole(module, out, inputs)
    settings = sliding(
        inputs, weight.shape[2:], module.strides, module.kernel_dilation, module.padding
    )
    settings["groups"] = module.feature_group_count
    return weighted("conv", inputs, settings, weight=weight, bias=_bias(module))


def _conv_transpose(module: Any, out: Any, inputs: Any, **_: Any) -> Described:
    weight = _kernel(module)
    if inputs.ndim != weight.ndim or module.padding == "CIRCULAR":
        return _whole(module, out, inputs)
    if not module.transpose_kernel:  # JAX then slides the kernel as it is over the spread input
        weight = np.flip(weight.swapaxes(0, 1), tuple(range(2, weight.ndim)))
    settings = sliding(inputs, weight.shape[2:], module.strides, module.kernel_dilation, 0)
    reach = [(k - 1) * d for k, d in zip(weight.shape[2:], settings["dilation"])]
    if module.padding == "SAME":
        before = [n if s > n else (n + s) // 2 for n, s in zip(reach, settings["stride"])]
    elif module.padding == "VALID":
        before = reach
    else:
        before = [pair[0] for pair in pairs(module.padding, len(reach))]
    sizes = zip(reach, before, inputs.shape[1:], settings["stride"], out.shape[1:])
    settings["padding"] = tuple((n - b, (m - 1) * s + 1 + b - made) for n, b, m, s, made in sizes)
    settings["same"] = module.padding == "SAME"
    return weighted("conv_transpose", inputs, settings, weight=weight, bias=_bias(module))


def _embedding(module: Any, out: Any, inputs: Any, **_: Any) -> Described:
    return weighted("embedding", inputs, {}, weight=_variable(module, "embedding"))


def _cancellation(module: Any, x: Any, settings: dict[str, Any]) -> float:
    """By default Flax takes the variance as E[x²] - E[x]², which loses digits to a large mean."""
    if not module.use_fast_variance or settings["form"] == "rms" or settings.get("running"):
        return 0.0
    values = np.asarray(x, np.float64)
    with np.errstate(all="ignore"):
        centred, variance = moments(
            values, settings["form"], settings["axes"], settings.get("groups", 1)
        )
        ratios = np.square(values - centred) / (variance + module.epsilon)
    return float(ratios.max(initial=0, where=np.isfinite(ratios)))


def _norm(module: Any, x: Any, form: str, axes: Any, **settings: Any) -> Described:
    settings |= {"form": form, "axes": axes_of(x, axes), "eps": module.epsilon}
    scale = _flat(module, "scale") if module.use_scale else None
    kept = {n: _flat(module, n, "batch_stats") for n in ("mean", "var") if form == "batch"}
    if (ratio := _cancellation(module, x, settings)) > 1:
        settings["cancellation"] = ratio
    return weighted("norm", x, settings, weight=scale, bias=_bias(module), **kept)


def _batch_norm(
    module: Any, out: Any, x: Any, use_running_average: bool | None = None, mask: Any = None
) -> Described:
    running = module.use_running_average if use_running_average is None else use_running_average
    if mask is not None and not running:
        return _whole(module, out, x, mask)
    return _norm(module, x, "batch", module.axis, running=running, momentum=1 - module.momentum)


def _feature_norm(form: str) -> Describer:
    def describe(module: Any, out: Any, x: Any, mask: Any = None) -> Described:
        axes = axes_of(x, module.feature_axes)
        over = axes_of(x, getattr(module, "reduction_axes", axes))
        if mask is not None or over != axes:
            return _whole(module, out, x, mask)
        return _norm(module, x, form, axes)

    return describe


def _group_norm(module: Any, out: Any, x: Any, mask: Any = None) -> Described:
    if mask is not None or module.reduction_axes is not None:
        return _whole(module, out, x, mask)
    groups = module.num_groups or x.shape[-1] // module.group_size
    return _norm(module, x, "group", -1, groups=groups)


def _dropout(
    module: Any, out: Any, inputs: Any, deterministic: bool | None = None, *_: Any, **__: Any
) -> Described:
    off = module.deterministic if deterministic is None else deterministic
    return Op("dropout", {"rate": module.rate, "active": bool(module.rate) and not off}), [inputs]


def _whole(module: Any, out: Any, *args: Any, **kwargs: Any) -> Described:
    """A layer that no op describes, with its weights so that it can still be paired."""
    inputs = [x for x in jax.tree.leaves((args, kwargs)) if isinstance(x, jax.Array)]
    return whole(module, jax.tree.leaves(parameters(module)), inputs)


_SHARED: dict[str, Describer] = {
    "BatchNorm": _batch_norm,
    "Bidirectional": recurrent,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Dropout": _dropout,
    "Embed": _embedding,
    "GroupNorm": _group_norm,
    "InstanceNorm": _feature_norm("instance"),
    "LayerNorm": _feature_norm("layer"),
    "RMSNorm": _feature_norm("rms"),
    "RNN": recurrent,
}
LINEN_LAYERS = {getattr(linen, name): describer for name, describer in _SHARED.items()}
LINEN_LAYERS |= dict.fromkeys((linen.Dense, linen.DenseGeneral), _dense)
NNX_LAYERS = {getattr(nnx, name): describer for name, describer in _SHARED.items()}
NNX_LAYERS |= dict.fromkeys((nnx.Linear, nnx.LinearGeneral), _dense)
