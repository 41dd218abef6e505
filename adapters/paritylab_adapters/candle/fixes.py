"""What to write in Rust to make a Candle layer compute what the reference does."""

from collections.abc import Sequence

from paritylab.graph import Op
from paritylab_adapters.fixing import eps_of, is_training

_ACTIVATIONS = {
    "gelu": "x.gelu_erf()?",
    "gelu_tanh": "x.gelu()?",
    "relu": "x.relu()?",
    "relu6": "x.clamp(0f32, 6f32)?",
    "sigmoid": "candle_nn::ops::sigmoid(&x)?",
    "silu": "x.silu()?",
    "tanh": "x.tanh()?",
}
_NORMS = {"batch": "BatchNormConfig", "layer": "LayerNormConfig"}


def fix(cause: str, wanted: Op, found: Op) -> str | None:
    settings = wanted.settings
    if cause == "norm-eps" and wanted.kind == "norm":
        config, eps = _NORMS.get(settings["form"]), eps_of(wanted)
        return config and f"{config} {{ eps: {eps}, ..Default::default() }}"
    if cause == "train-mode" and wanted.kind in ("norm", "dropout"):
        return f"x.apply_t(&{wanted.kind}, {str(is_training(wanted)).lower()})?"
    if cause == "activation" and wanted.kind == "activation":
        return _ACTIVATIONS.get(settings["function"])
    if cause in ("padding", "pad-value", "stride", "dilation") and not settings.get("ceil"):
        return _conv(wanted) if wanted.kind == "conv" else _max_pool(wanted)
    return None


def _conv(op: Op) -> str | None:
    padding, stride, dilation = (op.settings[name] for name in ("padding", "stride", "dilation"))
    if (
        len({*stride}) > 1
        or len({*dilation}) > 1
        or op.settings.get("pad_mode", "constant") != "constant"
    ):
        return None
    widths = {width for pair in padding for width in pair}
    config = (
        f"Conv{len(stride)}dConfig {{ padding: {max(widths) if len(widths) == 1 else 0}, "
        f"stride: {stride[0]}, dilation: {dilation[0]}, ..Default::default() }}"
    )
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
