"""How to write a fix in torch. Steps are joined by ", then "; `...` keeps the other arguments.

The op that B computes may have the setting `input_shape`, which tells BatchNorm1d from BatchNorm2d.
"""

import math
from collections.abc import Sequence
from typing import Any

from paritylab.core.errors import number
from paritylab.graph import Op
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

_NORMS = {"layer": "LayerNorm", "rms": "RMSNorm", "group": "GroupNorm"}
_CELLS = {"lstm": "LSTM", "gru": "GRU", "simple": "RNN"}
_MODES = {"edge": "replicate", "wrap": "circular", "reflect": "reflect", "constant": "constant"}
_ACTIVATIONS = {
    "linear": "nn.Identity()",
    "relu": "nn.ReLU()",
    "relu6": "nn.ReLU6()",
    "gelu": "nn.GELU()",
    "gelu_tanh": 'nn.GELU(approximate="tanh")',
    "gelu_quick": "x * torch.sigmoid(1.702 * x)",
    "silu": "nn.SiLU()",
    "selu": "nn.SELU()",
    "hard_sigmoid": "nn.Hardsigmoid()",
    "hard_swish": "nn.Hardswish()",
    **{
        name: f"nn.{name.title()}()" for name in ("mish", "sigmoid", "softplus", "softsign", "tanh")
    },
    **{
        name: f"x.{name}()"
        for name in ("abs", "cos", "erf", "exp", "log", "neg", "rsqrt", "sin", "sqrt", "square")
    },
}


def fix(cause: str, wanted: Op, found: Op) -> str | None:
    """`wanted` is what A computes, and `found` what B does."""
    return _FIXES[cause](wanted, found) if cause in _FIXES else None


def _class(op: Op) -> str:
    rank = len(op.settings.get("stride", ()))
    if op.kind == "pool":
        return f"nn.{'Max' if op.settings['function'] == 'max' else 'Avg'}Pool{rank}d"
    names = {"conv": f"Conv{rank}d", "conv_transpose": f"ConvTranspose{rank}d", "dense": "Linear"}
    return (
        f"nn.{names.get(op.kind) or _CELLS.get(op.settings.get('cell', ''), op.kind.capitalize())}"
    )


def _norm_class(wanted: Op, found: Op) -> str | None:
    if (form := wanted.settings["form"]) in _NORMS:
        return f"nn.{_NORMS[form]}"
    rank = len(found.settings.get("input_shape", ()))
    return f"nn.{form.title()}Norm{max(rank - 2, 1)}d" if 2 <= rank <= 5 else None


def _norm_with(name: str, value: str, wanted: Op, found: Op) -> str | None:
    if layer := _norm_class(wanted, found):
        return f"{layer}(..., {name}={value})"
    return (
        f"layer.{name} = {value}" if wanted.settings["form"] == found.settings.get("form") else None
    )


def _sliding(wanted: Op, found: Op) -> str | None:
    settings, pairs = wanted.settings, [tuple(pair) for pair in wanted.settings["padding"]]
    averages = settings.get("function") == "mean"
    if wanted.kind == "pad" or (averages and set(settings["dilation"]) != {1}):
        return None
    names = {"window": "kernel_size", "stride": "stride", "dilation": "dilation"}
    changed = (name for name in names if settings.get(name) != found.settings.get(name))
    arguments = [f"{names[name]}={short(settings[name])}" for name in changed]
    if bool(settings.get("ceil")) != bool(found.settings.get("ceil")):
        arguments.append(f"ceil_mode={bool(settings.get('ceil'))}")

    def layer(padding: Any, *more: str) -> str:
        return f"{_class(wanted)}(..., {', '.join([*arguments, f'padding={padding}', *more])})"

    befores, extras = [a for a, _ in pairs], [a - b for a, b in pairs]
    if wanted.kind == "conv_transpose":
        if min(befores) >= 0 and all(0 <= n < step for n, step in zip(extras, settings["stride"])):
            return layer(short(befores), f"output_padding={short(extras)}")
        crop = _flat([(-a, -b) for a, b in pairs])
        return f"{layer(0, 'output_padding=0')}, then F.pad(x, {crop})"
    mode = _MODES.get(settings.get("pad_mode", "constant"))
    value = settings.get("pad_value", None if wanted.kind == "pool" else 0.0)
    if mode is None:
        return None
    if not any(extras) and wanted.kind == "conv" and not (mode == "constant" and value):
        differs = found.settings.get("pad_mode", "constant") != settings.get("pad_mode", "constant")
        option = [f'padding_mode="{mode.replace("constant", "zeros")}"'] * (
            differs or mode != "constant"
        )
        return layer(short(befores), *option)
    # torch's pools refuse more padding than half their window.
    fits = not any(extras) and all(2 * n <= k for n, k in zip(befores, settings.get("window", ())))
    if fits and mode == "constant" and (value is None or (averages and not value)):
        return layer(short(befores), *[f"count_include_pad={value is not None}"] * averages)
    if not any(map(any, pairs)):
        return layer(0)
    fill = 'float("-inf")' if value is None else number(value)
    how = f', mode="{mode}"' if mode != "constant" else f", value={fill}" * (value != 0)
    if averages and value is None and mode == "constant":
        return f"F.pad(x, {_flat(pairs)}), then {layer(0)}, divided by the same two steps applied to ones"
    return f"F.pad(x, {_flat(pairs)}{how}), then {layer(0)}"


def _flat(pairs: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    return tuple(n for pair in reversed(pairs) for n in pair)


def _eps(wanted: Op, found: Op) -> str | None:
    return _norm_with("eps", eps_of(wanted), wanted, found) if wanted.kind == "norm" else None


def _formula(wanted: Op, found: Op) -> str | None:
    if wanted.kind != "norm" or not is_plain_norm(wanted) or not _norm_class(wanted, found):
        return None
    return f"{_eps(wanted, found)}, with A's weights as they are"


def _missing(wanted: Op, found: Op) -> str | None:
    if wanted.kind != "norm":
        return layer_fix(wanted, _class, _axis)
    layer = _norm_class(wanted, found)
    return layer and layer_fix(wanted, lambda _: layer, _axis)


def _mode(wanted: Op, _: Op) -> str:
    training = is_training(wanted)
    return "model.train(), or put A in inference mode" if training else "model.eval()"


def _activation(wanted: Op, found: Op) -> str | None:
    settings = wanted.settings
    name = settings.get("function", "linear")
    if wanted.kind == "rnn":
        is_offered = settings["cell"] == "simple" and name in ("tanh", "relu")
        return f'nn.RNN(..., nonlinearity="{name}")' if is_offered else None
    if wanted.kind == "softmax":
        return _axis(wanted, found)
    if name == "prelu":
        return f"nn.PReLU({math.prod(wanted.weights['weight'].shape)}), with A's slopes"
    if "beta" in settings:
        return f"nn.Softplus({number(settings['beta'])})"
    if name == "leaky_relu":
        return f"nn.LeakyReLU({number(settings.get('slope', 0.01))})"
    if name in ("elu", "celu"):
        return f"nn.{name.upper()}({number(settings.get('alpha', 1.0))})"
    if name == "clip":
        return f"x.clamp({settings.get('low')}, {settings.get('high')})"
    if abs(settings.get("slope", 1 / 6) - 1 / 6) > 1e-6:
        return (
            f"{'x * ' * (name == 'hard_swish')}({number(settings['slope'])} * x + 0.5).clamp(0, 1)"
        )
    return _ACTIVATIONS.get(name)


def _axis(wanted: Op, _: Op) -> str | None:
    settings, axes = wanted.settings, tuple(wanted.settings.get("axes", ()))
    if wanted.kind == "rnn":
        return f"{_class(wanted)}(..., batch_first={not settings.get('time_major')})"
    if wanted.kind == "reduce":
        name = {"max": "amax", "min": "amin"}.get(settings["function"], settings["function"])
        return f"x.{name}(dim={short(axes)}, keepdim={settings.get('keepdims', False)})"
    if wanted.kind == "softmax" and len(axes) == 1:
        return f"nn.{'Log' * bool(settings.get('log'))}Softmax(dim={axes[0]})"
    grouped = settings.get("form") == "group"
    return f"nn.GroupNorm(..., num_groups={settings['groups']})" if grouped else None


def _bias(wanted: Op, _: Op) -> str | None:
    if wanted.kind not in ("conv", "conv_transpose", "dense", "rnn"):
        return None
    if not any("bias" in role for role in wanted.weights):
        return f"{_class(wanted)}(..., bias=False)"
    single = wanted.kind == "rnn" and "recurrent_bias" not in wanted.weights
    return f"{_class(wanted)}(..., bias=True), with A's bias{' in bias_ih and zeros in bias_hh' * single}"


def _layout(wanted: Op, _: Op) -> str | None:
    rank = len(wanted.weights["weight"].shape)
    if wanted.kind in ("dense", "rnn"):
        return "torch stores a weight as [out, in]: load one of that shape as it is, and one of [in, out] as w.T"
    if wanted.kind == "embedding":
        return None
    axes = "out, in" if wanted.kind == "conv" else "in, out"
    order = (rank - 1, rank - 2, *range(rank - 2))
    return f"torch stores this kernel as [{axes}, *window], unflipped: from the window first, load w.permute{order}"


def _order(wanted: Op, _: Op) -> str | None:
    gates = {"lstm": "input, forget, cell, output", "gru": "reset, update, new"}
    order = gates.get(wanted.settings.get("cell", ""))
    return order and f"Load this layer's own weights with the gates in torch's order: {order}"


def _flatten(wanted: Op, found: Op) -> str | None:
    axes = flatten_axes(wanted, found)
    return f"x.permute{(0, *axes)}.flatten(1)" if axes else None


def _resize(wanted: Op, found: Op) -> str | None:
    settings, size = wanted.settings, tuple(wanted.settings["size"])
    kernel, grid = settings["kernel"], settings["grid"]
    to = f"scale_factor={tuple(settings['scale'])}" if settings.get("scale") else size
    if kernel == "nearest":
        mode = {"origin": "nearest", "half_pixel": "nearest-exact"}.get(grid)
        return mode and f'F.interpolate(x, {to}, mode="{mode}")'
    # torch has Pillow's cubic only with antialiasing, which does nothing unless the image shrinks.
    before = found.settings.get("input_shape", (0, 0, math.inf))
    shrinks = any(old > new for old, new in zip(before[2:], size))
    is_pillows = kernel == "cubic" and settings.get("cubic") == -0.5
    softens = bool(settings.get("antialias")) and shrinks
    soft = is_pillows or softens
    is_offered = not shrinks or kernel == "linear" or is_pillows == softens
    if grid == "origin" or not is_offered or (len(size) != 2 and (soft or kernel == "cubic")):
        return None
    mode = ("", "bi", "tri")[len(size) - 1] + kernel
    options = f"align_corners={grid == 'corners'}" + ", antialias=True" * soft
    return f'F.interpolate(x, {to}, mode="{mode}", {options})'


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
    "flatten-order": _flatten,
    "resize": _resize,
    "missing-layer": _missing,
    "bn-momentum": lambda wanted, found: _norm_with(
        "momentum", f"{wanted.settings['momentum']:.6g}", wanted, found
    ),
}
