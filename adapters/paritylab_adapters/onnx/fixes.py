"""How to write a fix as the attributes of an ONNX node."""

from paritylab.graph import Op
from paritylab_adapters.fixing import is_training, norm_with_eps
from paritylab_adapters.onnx.describe import GRIDS, nearest_mode

_FUNCTIONS = {
    "gelu": 'Gelu(approximate="none")',
    "gelu_tanh": 'Gelu(approximate="tanh")',
    "relu6": "Clip(min=0, max=6)",
    **{name: name.title() for name in ("mish", "relu", "selu", "sigmoid", "softplus", "tanh")},
}
_GRIDS = {grid: written for written, grid in GRIDS.items()}


def fix(cause: str, wanted: Op, found: Op) -> str | None:
    """`wanted` is what A computes, and `found` what B does."""
    settings = wanted.settings
    match cause, wanted.kind:
        case "norm-eps", "norm":
            return norm_with_eps(wanted, "{}Normalization(epsilon={})")
        case "train-mode", _ if not is_training(wanted):
            return "model.eval() before the export"
        case "activation", "activation" if settings["function"] in ("leaky_relu", "hard_sigmoid"):
            leaky = settings["function"] == "leaky_relu"
            slope = settings.get("slope", 0.01 if leaky else 1 / 6)
            return f"{'LeakyRelu' if leaky else 'HardSigmoid'}(alpha={slope:g})"
        case "activation", "activation":
            return _FUNCTIONS.get(settings["function"])
        case "resize", "resize":
            return _resize(wanted)
        case _, "conv" | "pool":
            return _window(cause, wanted)
    return None


def _resize(op: Op) -> str:
    kernel, grid, cubic = (
        op.settings["kernel"],
        op.settings["grid"],
        op.settings.get("cubic", -0.75),
    )
    attributes = [f'mode="{kernel}"', f'coordinate_transformation_mode="{_GRIDS[grid]}"']
    if kernel == "nearest":
        attributes.append(f'nearest_mode="{nearest_mode(grid)}"')
    elif op.settings.get("antialias"):  # older opsets do not have the attribute
        attributes.append("antialias=1")
    if kernel == "cubic":
        attributes.append(f"cubic_coeff_a={cubic}, exclude_outside={int(cubic == -0.5)}")
    return f"Resize({', '.join(attributes)})"


def _window(cause: str, op: Op) -> str | None:
    settings = op.settings
    node = {"max": "MaxPool", "mean": "AveragePool"}.get(settings.get("function", ""), "Conv")
    before, after = map(list, zip(*settings["padding"]))
    mode, value = settings.get("pad_mode", "constant"), settings.get("pad_value")
    own = mode == "constant" and (value is None or (not value and node != "MaxPool"))
    if cause in ("padding", "pad-value") and not own:
        fill = f"constant_value={value:g}" if mode == "constant" else f'mode="{mode}"'
        return f"Pad(pads={[0, 0, *before, 0, 0, *after]}, {fill}), then {node} with no pads"
    window = f"kernel_shape={list(settings['window'])}, " if op.kind == "pool" else ""
    attributes = {
        **dict.fromkeys(("padding", "pad-value"), f"pads={before + after}"),
        "pool-count": f"count_include_pad={int(value is not None)}",
        "ceil-mode": f"ceil_mode={int(settings.get('ceil', False))}",
        "stride": f"{window}strides={list(settings['stride'])}",
        "dilation": f"dilations={list(settings['dilation'])}, pads={before + after}",
    }
    return f"{node}({attributes[cause]})" if cause in attributes else None
