"""How to write a fix in Keras. Steps are joined by ", then "; `...` keeps the other arguments."""

import math
from collections.abc import Sequence
from typing import Any

from paritylab.core.errors import number
from paritylab.graph import Op
from paritylab.ops.spatial import same_padding
from paritylab_adapters.fixing import (
    SLIDING,
    Writer,
    eps_of,
    flatten_axes,
    is_plain_norm,
    is_training,
    layer_fix,
    short,
)

_NORMS = {"batch": "Batch", "layer": "Layer", "rms": "RMS", "group": "Group", "instance": "Group"}
_CELLS = {"lstm": "LSTM", "gru": "GRU", "simple": "SimpleRNN"}
_ACTIVATIONS = {
    "linear": 'Activation("linear")',
    "relu": "ReLU()",
    "relu6": "ReLU(max_value=6)",
    "prelu": "PReLU()",
    "gelu_tanh": "Activation(lambda x: keras.activations.gelu(x, approximate=True))",
    "gelu_quick": "Activation(lambda x: x * keras.ops.sigmoid(1.702 * x))",
    "hard_swish": 'Activation("hard_silu")',
    "neg": "Activation(keras.ops.negative)",
    **{
        name: f"Activation(keras.ops.{name})"
        for name in ("abs", "cos", "erf", "exp", "log", "rsqrt", "sin", "sqrt", "square")
    },
}

# The functions that a recurrent layer can be given by their names here.
_BY_NAME = {"elu", "gelu", "hard_sigmoid", "hard_swish", "leaky_relu", "linear", "mish", "relu"}
_BY_NAME |= {"relu6", "selu", "sigmoid", "silu", "softplus", "softsign", "tanh"}


def fix(cause: str, wanted: Op, found: Op) -> str | None:
    """`wanted` is what A computes, and `found` what B does."""
    return _FIXES[cause](wanted, found) if cause in _FIXES else None


def _class(op: Op) -> str:
    rank = len(op.settings.get("stride", ()))
    if op.kind == "pool":
        return f"{'Max' if op.settings['function'] == 'max' else 'Average'}Pooling{rank}D"
    if op.kind == "conv" and op.settings.get("groups", 1) > 1 == op.weights["weight"].shape[1]:
        return f"DepthwiseConv{rank}D"
    if op.kind == "norm":
        return f"{_NORMS[op.settings['form']]}Normalization"
    names = {"conv": f"Conv{rank}D", "conv_transpose": f"Conv{rank}DTranspose"}
    return names.get(op.kind) or _CELLS.get(op.settings.get("cell", ""), op.kind.capitalize())


def _sliding(wanted: Op, found: Op) -> str | None:
    """Keras layers pad "same" or not at all, so any other padding is a step of its own."""
    settings, pairs = wanted.settings, [tuple(pair) for pair in wanted.settings["padding"]]
    if wanted.kind == "pad":
        return _pad(pairs, settings.get("mode", "constant"), settings.get("value", 0.0))
    names = {"window": "pool_size", "stride": "strides", "dilation": "dilation_rate"}
    changed = [name for name in names if settings.get(name) != found.settings.get(name)]
    arguments = "".join(f"{names[name]}={short(settings[name])}, " for name in changed)
    layer = f"{_class(wanted)}(..., {arguments}padding={{}})"
    valid, last = layer.format('"valid"'), found.settings.get("channels_last", True)
    strided, dilated = (max(settings[name]) > 1 for name in ("stride", "dilation"))
    if dilated and (strided or wanted.kind == "pool"):
        return None  # no Keras layer takes these
    if wanted.kind == "conv_transpose":
        return _cropped(valid, pairs, last)
    mode = settings.get("pad_mode", "constant")
    value = settings.get("pad_value", None if wanted.kind == "pool" else 0.0)
    if settings.get("ceil"):  # a last, partial window needs up to a stride less one more
        pairs = [(a, b + step - 1) for (a, b), step in zip(pairs, settings["stride"])]
        value = value if any(map(any, settings["padding"])) else None
    if not any(map(any, pairs)):
        return valid
    if mode == "constant" and value == 0:
        return f"{_edges('ZeroPadding', pairs, last)}, then {valid}"
    widths = [(0, 0), *pairs, (0, 0)] if last else [(0, 0), (0, 0), *pairs]
    if mode == "constant" and value is None and settings["function"] == "mean":
        centred = same_padding(
            wanted.window, wanted.window, settings["stride"], settings["dilation"]
        )
        if settings.get("same") or (not strided and tuple(pairs) == tuple(centred)):
            return layer.format('"same"')
        return f"{_edges('ZeroPadding', pairs, last)}, then {valid}, divided by the same two layers applied to ones"
    padding = _pad(widths, mode, value)
    return padding and f"{padding}, then {valid}"


def _edges(family: str, pairs: Sequence[tuple[int, ...]], channels_last: bool) -> str:
    """A layer that adds or cuts these amounts."""
    widths = {n for pair in pairs for n in pair}
    amount = widths.pop() if len(widths) == 1 else pairs[0] if len(pairs) == 1 else tuple(pairs)
    layout = "" if channels_last else ', data_format="channels_first"'
    return f"{family}{len(pairs)}D({amount}{layout})"


def _cropped(layer: str, pairs: Sequence[tuple[int, ...]], channels_last: bool) -> str:
    extra = [max(-after, 0) for _, after in pairs]
    layer = layer[:-1] + f", output_padding={short(extra) if any(extra) else None})"
    cuts = [(before, max(after, 0)) for before, after in pairs]
    if not any(map(any, cuts)):
        return layer
    if len(cuts) == 1 and not channels_last:  # Cropping1D has no data_format
        return f"{layer}, then x[..., {cuts[0][0]}:{-cuts[0][1] or ''}]"
    return f"{layer}, then {_edges('Cropping', cuts, channels_last)}"


def _literal(value: float) -> str:
    return number(value) if math.isfinite(value) else f'float("{value}")'


def _pad(widths: Sequence[tuple[int, ...]], mode: str, value: float | None) -> str | None:
    if min(map(min, widths)) < 0:
        return None  # Keras pads, and does not crop
    if mode == "constant":
        fill = _literal(-math.inf if value is None else value)
        return f"keras.ops.pad(x, {list(widths)}, constant_values={fill})"
    if mode == "edge" and max(map(max, widths)) == 1:
        mode = "symmetric"  # the same thing, one pixel deep
    known = mode in ("reflect", "symmetric")
    return f'keras.ops.pad(x, {list(widths)}, mode="{mode}")' if known else None


def _eps(wanted: Op, _: Op) -> str | None:
    if wanted.kind != "norm":
        return None
    kept = "..., " * (wanted.settings["form"] in ("group", "instance"))
    return f"{_class(wanted)}({kept}epsilon={eps_of(wanted)})"


def _formula(wanted: Op, _: Op) -> str | None:
    """The whole layer, since it may take the place of one of another class, or of plain code."""
    if not is_plain_norm(wanted):
        return None
    layer = f"{_class(wanted)}({_norm_axes(wanted)}, epsilon={eps_of(wanted)})"
    return f"{layer}, with A's weights as they are"


def _axes(op: Op) -> str:
    axes = list(op.settings["axes"])
    return f"axis={axes[0] if len(axes) == 1 else axes}"


def _norm_axes(op: Op) -> str:
    groups = {"group": f"groups={op.settings.get('groups')}, ", "instance": "groups=-1, "}
    return groups.get(op.settings["form"], "") + _axes(op)


def _mode(wanted: Op, _: Op) -> str:
    training = is_training(wanted)
    advice = ", or put A in inference mode" if training else ""
    return f"layer(x, training={training}){advice}"


def _activation(wanted: Op, found: Op) -> str | None:
    settings = wanted.settings
    name = settings.get("function", "linear")
    if wanted.kind == "rnn":
        gates = settings.get("gate_function", "sigmoid")
        inner = settings.get("function", "tanh")
        if {inner, gates} - _BY_NAME or (inner == "leaky_relu" and settings.get("slope") != 0.2):
            return None
        gated = f', recurrent_activation="{gates}"' * (settings["cell"] != "simple")
        return f'{_class(wanted)}(..., activation="{inner}"{gated})'
    if wanted.kind == "softmax":
        return _axis(wanted, found)
    if name == "leaky_relu":
        return f"LeakyReLU(negative_slope={number(settings.get('slope', 0.01))})"
    if name in ("elu", "celu"):
        return f"Activation(lambda x: keras.activations.{name}(x, alpha={number(settings.get('alpha', 1.0))}))"
    if name == "clip":
        bounds = (settings.get("low"), -math.inf), (settings.get("high"), math.inf)
        low, high = (_literal(usual if bound is None else bound) for bound, usual in bounds)
        return f"Activation(lambda x: keras.ops.clip(x, {low}, {high}))"
    if abs(settings.get("slope", 1 / 6) - 1 / 6) > 1e-6:
        gate = f"keras.ops.clip({number(settings['slope'])} * x + 0.5, 0, 1)"
        return f"Activation(lambda x: {'x * ' * (name == 'hard_swish')}{gate})"
    return _ACTIVATIONS.get(name, f'Activation("{name}")')


def _axis(wanted: Op, _: Op) -> str | None:
    settings = wanted.settings
    if wanted.kind == "reduce":
        keeps = settings.get("keepdims", False)
        return f"keras.ops.{settings['function']}(x, {_axes(wanted)}, keepdims={keeps})"
    if wanted.kind == "softmax":
        return (
            f"{'keras.ops.log_softmax(x, ' if settings.get('log') else 'Softmax('}{_axes(wanted)})"
        )
    return f"{_class(wanted)}(..., {_norm_axes(wanted)})" if wanted.kind == "norm" else None


def _bias(wanted: Op, found: Op) -> str | None:
    has_switch = wanted.kind in ("conv", "conv_transpose", "dense", "norm", "rnn")
    if not has_switch or wanted.settings.get("form") == "rms" or "out_shape" in found.settings:
        return None
    switch = "center" if wanted.kind == "norm" else "use_bias"
    if not any("bias" in role for role in wanted.weights):
        return f"{_class(wanted)}(..., {switch}=False)"
    summed = (
        wanted.kind == "rnn"
        and wanted.settings["cell"] != "gru"
        and "recurrent_bias" in wanted.weights
    )
    return f"{_class(wanted)}(..., {switch}=True), with {'the sum of A' if summed else 'A'}'s bias{'es' * summed}"


def _affine(wanted: Op, found: Op) -> str | None:
    """There is nothing to load into a norm that was made without its scale or its bias."""
    if wanted.kind != "norm" or found.kind != "norm" or found.settings["form"] == "rms":
        return None
    switches = "".join(
        f", {switch}={role in wanted.weights}"
        for role, switch in (("weight", "scale"), ("bias", "center"))
        if (role in wanted.weights) != (role in found.weights)
    )
    return f"{_class(wanted)}(...{switches}), with A's weights" if switches else None


def _layout(wanted: Op, _: Op) -> str | None:
    if wanted.kind not in ("conv", "conv_transpose", "dense", "rnn"):
        return None
    rank = len(wanted.weights["weight"].shape)
    if wanted.kind in ("dense", "rnn"):
        return "Keras stores a kernel as [in, out]: from [out, in], load w.T"
    order = (*range(2, rank), 1, 0)
    if _class(wanted).startswith("Depthwise"):
        shape = (*wanted.weights["weight"].shape[2:], wanted.settings["groups"], -1)
        return f"From [out, 1, *window], load w.transpose{order}.reshape{shape}, unflipped"
    source = "[out, in, *window]" if wanted.kind == "conv" else "[in, out, *window]"
    return f"From {source}, load w.transpose{order}, unflipped"


def _order(wanted: Op, found: Op) -> str | None:
    if wanted.kind == "norm" and "var" in wanted.weights:
        return (
            "set_weights([gamma, beta, moving_mean, moving_variance]), from A's layer at this place"
        )
    gates = {"lstm": "input, forget, cell, output", "gru": "update, reset, new"}
    order = gates.get(wanted.settings.get("cell", ""))
    return order and f"Load this layer's own weights with the gates in Keras's order: {order}"


def _flatten(wanted: Op, found: Op) -> str | None:
    axes = flatten_axes(wanted, found)
    return f"Permute({axes}), then Flatten()" if axes else None


def _resize(wanted: Op, found: Op) -> str | None:
    settings, antialias = wanted.settings, bool(wanted.settings.get("antialias"))
    kernel = {"linear": "bilinear", "cubic": "bicubic"}.get(settings["kernel"], "nearest")
    # Only the torch backend has the kernel of -0.75, and then it has no other without antialiasing.
    offered = -0.5 if antialias else found.settings.get("cubic", -0.5)
    other_cubic = kernel == "bicubic" and settings.get("cubic", -0.75) != offered
    factors = settings.get("scale") or ()
    repeats = kernel == "nearest" and settings["grid"] == "origin" and bool(factors)
    centred = (settings["grid"] == "half_pixel" or repeats) and not any(f % 1 for f in factors)
    if not centred or other_cubic or len(settings["size"]) != 2:
        return None  # Keras's own layers always use half-pixel centres
    height, width = settings["size"]
    return f'Resizing({height}, {width}, interpolation="{kernel}", antialias={antialias})'


def _recurrent(wanted: Op, found: Op) -> str | None:
    def differs(name: str, usual: Any) -> bool:
        return bool(wanted.settings.get(name, usual) != found.settings.get(name, usual))

    if differs("reset_after", True):
        return f"GRU(..., reset_after={wanted.settings.get('reset_after', True)})"
    if ("mask" in wanted.weights) != ("mask" in found.weights):
        return "layer(x, mask=mask)" if "mask" in wanted.weights else "layer(x, mask=None)"
    backward = tuple(wanted.settings.get("backward", (False,)))
    flips = ", then keras.ops.flip(x, axis=1)" * (
        any(backward) and wanted.settings.get("flip_back", True)
    )
    return (
        f"{_class(wanted)}(..., go_backwards={backward[0]}){flips}" if len(backward) == 1 else None
    )


_FIXES: dict[str, Writer] = {
    **dict.fromkeys(SLIDING, _sliding),
    "norm-eps": _eps,
    "norm-formula": _formula,
    "train-mode": _mode,
    "activation": _activation,
    "axis": _axis,
    "bias": _bias,
    "weight-layout": _layout,
    "weight-order": _order,
    "weights-differ": _affine,
    "flatten-order": _flatten,
    "resize": _resize,
    "rnn-form": _recurrent,
    "missing-layer": lambda wanted, _: layer_fix(wanted, _class, _axis),
    "bn-momentum": lambda wanted, _: (
        f"BatchNormalization(momentum={1 - wanted.settings['momentum']:.6g})"
    ),
}
