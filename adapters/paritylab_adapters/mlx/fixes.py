"""How to write a fix in MLX. Steps are joined by ", then "; `...` keeps the other arguments."""

from paritylab.graph import Op
from paritylab_adapters import array_fixes
from paritylab_adapters.fixing import SLIDING, is_training, norm_with_eps, short

_FUNCTIONS = {
    "gelu_quick": "gelu_fast_approx",
    "gelu_tanh": "gelu_approx",
    **{name: name for name in ("gelu", "mish", "relu", "relu6", "selu", "sigmoid", "silu")},
    **{name: name for name in ("softplus", "softsign", "tanh")},
}
_PAD_MODES = ("constant", "edge", "reflect", "symmetric")
_WINDOW = {"window": "kernel_size", "stride": "stride", "dilation": "dilation"}


def fix(cause: str, wanted: Op, found: Op) -> str | None:
    """`wanted` is what A computes, and `found` what B does."""
    settings = wanted.settings
    match cause, wanted.kind:
        case _, "conv" | "pool" if cause in SLIDING:
            return _sliding(wanted, found)
        case _, "conv_transpose" if cause in SLIDING:
            return _transposed(wanted, found)
        case "norm-eps", "norm":
            return norm_with_eps(wanted, "nn.{}Norm(..., eps={})")
        case "train-mode", _ if not is_training(wanted):
            return "model.eval()"
        case "activation", "activation":
            return _activation(wanted)
        case "activation" | "axis", "softmax":
            name = "nn.log_softmax" if settings.get("log") else "mx.softmax"
            return f"{name}(x, axis={short(settings['axes'])})"
        case "axis", "reduce":
            return array_fixes.reduction(wanted)
        case "flatten-order", _:
            return array_fixes.flattening(wanted, found)
        case "weight-layout", "conv" | "conv_transpose":
            window = range(2, 2 + len(settings["stride"]))
            order = (0, *window, 1) if wanted.kind == "conv" else (1, *window, 0)
            return f"MLX stores a kernel as [out, *window, in]: load torch's as w.transpose{order}"
    return None


def _activation(op: Op) -> str | None:
    if call := array_fixes.activation_with_setting("nn", op):
        return call
    name = op.settings["function"]
    return f"nn.{_FUNCTIONS[name]}(x)" if name in _FUNCTIONS else array_fixes.clipping("mx", op)


def _sliding(wanted: Op, found: Op) -> str | None:
    """MLX pads evenly: with zeros, or before a max-pool with -inf. Its pools have no dilation."""
    settings, pairs = wanted.settings, array_fixes.floor_padding(wanted)
    mode, value = array_fixes.fill_of(wanted)
    name = {"max": "MaxPool", "mean": "AvgPool"}.get(settings.get("function", ""), "Conv")
    if not pairs or mode not in _PAD_MODES or (name != "Conv" and max(settings["dilation"]) > 1):
        return None
    layer = f"nn.{name}{len(pairs)}d"
    if name == "AvgPool" and mode == "constant" and value is None and any(map(any, pairs)):
        mean = f"{layer}({short(wanted.window)}, {short(settings['stride'])})"
        padded = (array_fixes.spatial_pad("mx", wanted, pairs, x) for x in ("x", "mx.ones_like(x)"))
        return " / ".join(f"{mean}({each})" for each in padded)
    arguments = ", ".join(["...", *array_fixes.changed_window(wanted, found, _WINDOW)])
    before, after = zip(*pairs)
    usual_fill = mode == "constant" and value == (None if name == "MaxPool" else 0)
    if before == after and (usual_fill or not any(before)):
        return f"{layer}({arguments}, padding={short(before)})"
    return f"{array_fixes.spatial_pad('mx', wanted, pairs)}, then {layer}({arguments}, padding=0)"


def _transposed(wanted: Op, found: Op) -> str | None:
    before, after = zip(*wanted.settings["padding"])
    extra = [first - last for first, last in zip(before, after)]
    if min(*before, *extra) < 0:
        return None
    arguments = [
        *array_fixes.changed_window(wanted, found, _WINDOW),
        f"padding={short(before)}, output_padding={short(extra)}",
    ]
    return f"nn.ConvTranspose{len(before)}d(..., {', '.join(arguments)})"
