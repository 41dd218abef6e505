"""What to write in Rust to make a Candle layer compute what the reference does."""

from collections.abc import Mapping, Sequence

from paritylab.graph import Op
from paritylab_adapters.fixing import eps_of, is_plain_norm, is_training

_ACTIVATIONS = {
    "elu": "x.elu({alpha})?",
    "gelu": "x.gelu_erf()?",
    "gelu_quick": "(candle_nn::ops::sigmoid(&(&x * 1.702)?)? * &x)?",
    "gelu_tanh": "x.gelu()?",
    "leaky_relu": "candle_nn::ops::leaky_relu(&x, {slope})?",
    "relu": "x.relu()?",
    "relu6": "x.clamp(0f32, 6f32)?",
    "sigmoid": "candle_nn::ops::sigmoid(&x)?",
    "silu": "x.silu()?",
    "tanh": "x.tanh()?",
}


def fix(cause: str, wanted: Op, found: Op) -> str | None:
    settings = wanted.settings
    if cause == "norm-eps" and wanted.kind == "norm" and is_plain_norm(wanted):
        return _norm(wanted)
    if cause == "train-mode" and wanted.kind in ("norm", "dropout"):
        return f"x.apply_t(&{wanted.kind}, {str(is_training(wanted)).lower()})?"
    if cause == "activation" and wanted.kind == "activation":
        code = _ACTIVATIONS.get(settings["function"])
        alpha, slope = settings.get("alpha", 1), settings.get("slope", 0.01)
        return code and code.format(alpha=float(f"{alpha:.7g}"), slope=float(f"{slope:.7g}"))
    if cause in ("padding", "pad-value", "stride", "dilation") and not settings.get("ceil"):
        return _conv(wanted) if wanted.kind == "conv" else _max_pool(wanted)
    return None


def _config(name: str, fields: Mapping[str, object]) -> str:
    """`..Default::default()` resets all else, so `fields` needs each that is not the default."""
    given = "".join(f"{key}: {value}, " for key, value in fields.items() if value is not None)
    return f"{name} {{ {given}..Default::default() }}"


def _norm(op: Op) -> str | None:
    form, eps = op.settings["form"], eps_of(op)
    eps += ".0" * eps.isdigit()  # Rust takes no integer for a float
    affine = None if "bias" in op.weights else "false"
    if form == "batch":
        momentum = float(f"{op.settings.get('momentum') or 0.1:.7g}")
        fields = {"eps": eps, "affine": affine, "momentum": None if momentum == 0.1 else momentum}
        return _config("BatchNormConfig", fields)
    if form == "layer":
        return _config("LayerNormConfig", {"eps": eps, "affine": affine})
    if form == "group":
        return f"candle_nn::group_norm({op.settings['groups']}, channels, {eps}, vb)?"
    return f"candle_nn::rms_norm(size, {eps}, vb)?" if form == "rms" else None


def _conv(op: Op) -> str | None:
    padding, stride, dilation = (op.settings[name] for name in ("padding", "stride", "dilation"))
    is_even = len({*stride}) == len({*dilation}) == 1
    if not is_even or len(stride) > 2 or op.settings.get("pad_mode", "constant") != "constant":
        return None
    widths, groups = {width for pair in padding for width in pair}, op.settings.get("groups", 1)
    fields = {
        "padding": max(widths) if len(widths) == 1 else 0,
        "stride": stride[0],
        "dilation": dilation[0],
        "groups": groups if groups > 1 else None,
    }
    config = _config(f"Conv{len(stride)}dConfig", fields)
    return config if len(widths) == 1 else f"x{_padded('zeros', padding)}, then {config}"


def _max_pool(op: Op) -> str | None:
    """Candle's pools do not pad. Repeated edges never change a maximum, so they serve as -inf."""
    settings = op.settings
    if op.kind != "pool" or settings["function"] != "max" or len(settings["window"]) != 2:
        return None
    if {*settings.get("dilation", ())} - {1}:
        return None
    padded = _padded("zeros" if settings.get("pad_value") == 0 else "same", settings["padding"])
    return f"x{padded}.max_pool2d_with_stride({(*settings['window'],)}, {(*settings['stride'],)})?"


def _padded(fill: str, padding: Sequence[Sequence[int]]) -> str:
    calls = (
        f".pad_with_{fill}({axis}, {before}, {after})?"
        for axis, (before, after) in enumerate(padding, 2)
        if before or after
    )
    return "".join(calls)
