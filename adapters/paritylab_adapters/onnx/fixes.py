"""How to write a fix as the attributes of an ONNX node."""

from paritylab.graph import Op
from paritylab_adapters.fixing import is_training, norm_with_eps
from paritylab_adapters.onnx.describe import GRIDS, nearest_mode

_FUNCTIONS = {
    "gelu": 'Gelu(approximate="none")',
    "gelu_tanh": 'Gelu(approximate="tanh")',
    "gelu_quick": "Mul(x, Sigmoid(Mul(x, 1.702)))",
    "hard_swish": "HardSwish",
    "relu6": "Clip(x, 0, 6)",
    "silu": "Mul(x, Sigmoid(x))",
    **{n: n.title() for n in ("mish", "relu", "selu", "sigmoid", "softplus", "softsign", "tanh")},
}
_WITH_ALPHA = {  # the node, and the op's name and default for its alpha
    "celu": ("Celu", "alpha", 1.0),
    "elu": ("Elu", "alpha", 1.0),
    "hard_sigmoid": ("HardSigmoid", "slope", 1 / 6),
    "leaky_relu": ("LeakyRelu", "slope", 0.01),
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
        case "activation", "activation" if settings["function"] in _WITH_ALPHA:
            node, name, usual = _WITH_ALPHA[settings["function"]]
            return f"{node}(alpha={float(f'{settings.get(name, usual):.8g}')})"
        case "activation" | "axis", "softmax" if len(settings["axes"]) == 1:
            return f"{'Log' * settings.get('log', False)}Softmax(axis={settings['axes'][0]})"
        case _, "round" if settings["function"] == "floor_divide":
            return "Div(Sub(x, Mod(x, y)), y), since Div alone rounds integers towards zero"
        case "activation", "activation":
            return _FUNCTIONS.get(settings["function"])
        case "resize", "resize":
            return _resize(wanted)
        case _, "conv" | "pool":
            return _window(cause, wanted, found)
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


def _window(cause: str, op: Op, found: Op) -> str | None:
    settings = op.settings
    node = {"max": "MaxPool", "mean": "AveragePool"}.get(settings.get("function", ""), "Conv")
    before, after = map(list, zip(*settings["padding"]))
    mode, value = settings.get("pad_mode", "constant"), settings.get("pad_value")
    own = mode == "constant" and (value is None or (not value and node != "MaxPool"))
    if cause in ("padding", "pad-value") and not own:
        fill = f"constant_value={value:g}" if mode == "constant" else f'mode="{mode}"'
        return f"Pad(pads={[0, 0, *before, 0, 0, *after]}, {fill}), then {node} with no pads"
    window = f"kernel_shape={list(settings['window'])}, " if op.kind == "pool" else ""
    pads = 'auto_pad="NOTSET", ' * bool(found.settings.get("same")) + f"pads={before + after}"
    attributes = {
        **dict.fromkeys(("padding", "pad-value"), pads),
        "pool-count": f"count_include_pad={int(value is not None)}",
        "ceil-mode": f"ceil_mode={int(settings.get('ceil', False))}",
        "stride": f"{window}strides={list(settings['stride'])}",
        "dilation": f"dilations={list(settings['dilation'])}, {pads}",
    }
    return f"{node}({attributes[cause]})" if cause in attributes else None
