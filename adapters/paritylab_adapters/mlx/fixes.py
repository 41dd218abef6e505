"""How to write a fix in MLX."""

from paritylab.graph import Op
from paritylab_adapters.fixing import is_training, norm_with_eps

_FUNCTIONS = {
    "gelu_quick": "gelu_fast_approx",
    "gelu_tanh": "gelu_approx",
    "hard_swish": "hardswish",
    **{name: name for name in ("gelu", "mish", "relu", "relu6", "selu", "sigmoid", "silu", "tanh")},
}
_KERNELS = {"conv": (0, 2, 3, 1), "conv_transpose": (1, 2, 3, 0)}


def fix(cause: str, wanted: Op, found: Op) -> str | None:
    """`wanted` is what A computes, and `found` what B does."""
    settings = wanted.settings
    match cause, wanted.kind:
        case "norm-eps", "norm":
            return norm_with_eps(wanted, "nn.{}Norm(..., eps={})")
        case "train-mode", _ if not is_training(wanted):
            return "model.eval()"
        case "activation", "activation" if settings["function"] == "leaky_relu":
            return f"nn.leaky_relu(x, negative_slope={settings.get('slope', 0.01):g})"
        case "activation", "activation" if settings["function"] in _FUNCTIONS:
            return f"nn.{_FUNCTIONS[settings['function']]}(x)"
        case "axis", "softmax" | "reduce":
            return f"mx.{settings.get('function', 'softmax')}(x, axis={tuple(settings['axes'])})"
        case "weight-layout", "conv" | "conv_transpose" if len(settings["stride"]) == 2:
            return f"weight.transpose{_KERNELS[wanted.kind]}  # to [out, height, width, in]"
        case "padding" | "pad-value" | "stride" | "dilation", "conv" | "pool":
            return _window(cause, wanted)
    return None


def _window(cause: str, op: Op) -> str:
    settings = op.settings
    before, after = zip(*settings["padding"])
    name = {"max": "MaxPool", "mean": "AvgPool"}.get(settings.get("function", ""), "Conv")
    layer = f"nn.{name}{len(before)}d"
    if cause in ("stride", "dilation"):
        window = f"kernel_size={tuple(settings['window'])}, " if op.kind == "pool" else ""
        return f"{layer}(..., {window}{cause}={tuple(settings[cause])})"
    mode, value = settings.get("pad_mode", "constant"), settings.get("pad_value")
    usual = "-mx.inf" if name == "MaxPool" else "0"
    fill = usual if value is None else f"{value:g}"
    if mode == "constant" and fill == usual and before == after:
        return f"{layer}(..., padding={before[0] if len(set(before)) == 1 else before})"
    how = f"constant_values={fill}" if mode == "constant" else f'mode="{mode}"'
    return (
        f"mx.pad(x, {[(0, 0), *zip(before, after), (0, 0)]}, {how}), then {layer}(..., padding=0)"
    )
