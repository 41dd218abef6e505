"""The fixes that MLX and JAX write alike, since both copy NumPy. `module` is "mx" or "jnp"."""

from collections.abc import Mapping, Sequence
from typing import Any

from paritylab.core.errors import number
from paritylab.graph import Op
from paritylab_adapters.fixing import flatten_axes, short

Pairs = tuple[tuple[int, ...], ...]


def changed_window(wanted: Op, found: Op, names: Mapping[str, str]) -> list[str]:
    """An argument for each setting of a window that B has wrong. `names` are the framework's."""
    ours, theirs = wanted.settings, found.settings
    wrong = (name for name in names if name in ours and ours[name] != theirs.get(name))
    return [f"{names[name]}={tuple(ours[name])}" for name in wrong]


def floor_padding(op: Op) -> Pairs | None:
    """The padding that gives the op's result where sizes are always rounded down, if one does."""
    settings = op.settings
    pairs = tuple(map(tuple, settings["padding"]))
    if min(map(min, pairs)) < 0:
        return None
    if not settings.get("ceil"):
        return pairs
    padded = any(map(any, pairs))
    filled = padded and (settings.get("pad_value") is not None or "pad_mode" in settings)
    sizes = list(zip(pairs, settings["stride"], op.window))
    if filled or any(after + stride > window for (_, after), stride, window in sizes):
        return None  # the last window would be counted otherwise, or would hold only padding
    return tuple((before, after + stride - 1) for (before, after), stride, _ in sizes)


def fill_of(op: Op) -> tuple[str, float | None]:
    """How a convolution or a pool pads. A value of None means that the padding is left out."""
    if op.kind == "pool" and not any(map(any, op.settings["padding"])):
        return "constant", None
    usual = None if op.kind == "pool" else 0.0
    return op.settings.get("pad_mode", "constant"), op.settings.get("pad_value", usual)


def spatial_pad(module: str, op: Op, pairs: Pairs, of: str = "x") -> str:
    """Pad as the op does. What a max-pool leaves out is -inf, and what a mean does is 0."""
    mode, value = fill_of(op)
    if value is None:
        value = -float("inf") if op.settings.get("function") == "max" else 0.0
    last = op.settings.get("channels_last", True)
    widths = [(0, 0), *pairs, (0, 0)] if last else [(0, 0), (0, 0), *pairs]
    return pad(module, widths, mode, value, of)


def pad(module: str, widths: Sequence[Any], mode: str, value: float, of: str = "x") -> str:
    fill = number(value).replace("inf", f"{module}.inf")
    how = f', mode="{mode}"' if mode != "constant" else f", constant_values={fill}" * bool(value)
    return f"{module}.pad({of}, {list(map(tuple, widths))}{how})"


def clipping(module: str, op: Op) -> str | None:
    """An activation that is a clip or holds one."""
    settings = op.settings
    if settings["function"] == "clip":
        return f"{module}.clip(x, {settings.get('low')}, {settings.get('high')})"
    if settings["function"] not in ("hard_sigmoid", "hard_swish"):
        return None
    gate = f"{module}.clip({number(settings.get('slope', 1 / 6))} * x + 0.5, 0, 1)"
    return f"x * {gate}" if settings["function"] == "hard_swish" else gate


def reduction(op: Op) -> str:
    settings = op.settings
    kept = ", keepdims=True" * bool(settings.get("keepdims"))
    return f"x.{settings['function']}(axis={short(settings['axes'])}{kept})"


def flattening(wanted: Op, found: Op) -> str | None:
    axes = flatten_axes(wanted, found)
    return f"x.transpose{(0, *axes)}.reshape(len(x), -1)" if axes else None


def activation_with_setting(module: str, op: Op) -> str | None:
    """A call of `module`'s leaky ReLU, ELU or CELU. None for any other activation."""
    name = op.settings["function"]
    if name == "leaky_relu":
        return f"{module}.leaky_relu(x, negative_slope={number(op.settings.get('slope', 0.01))})"
    if name in ("elu", "celu"):
        return f"{module}.{name}(x, alpha={number(op.settings.get('alpha', 1.0))})"
    return None
