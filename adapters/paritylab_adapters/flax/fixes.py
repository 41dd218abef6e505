"""How to write a fix in Flax. Steps are joined by ", then "; `...` keeps the other arguments."""

from paritylab.core.errors import number
from paritylab.graph import Op
from paritylab_adapters import array_fixes
from paritylab_adapters.fixing import SLIDING, norm_with_eps, short

_FUNCTIONS = {
    "gelu": "jax.nn.gelu(x, approximate=False)",
    "gelu_tanh": "jax.nn.gelu(x, approximate=True)",
    "gelu_quick": "x * jax.nn.sigmoid(1.702 * x)",
    "softsign": "jax.nn.soft_sign(x)",
    **{
        name: f"jax.nn.{name}(x)"
        for name in ("mish", "relu", "relu6", "selu", "sigmoid", "silu", "softplus", "tanh")
    },
}
_WINDOW = {"stride": "strides", "dilation": "kernel_dilation"}


def fix(cause: str, wanted: Op, found: Op) -> str | None:
    """`wanted` is what A computes, and `found` what B does."""
    settings = wanted.settings
    match cause, wanted.kind:
        case _, "conv" | "pool" if cause in SLIDING:
            return _sliding(wanted, found)
        case _, "conv_transpose" if cause in SLIDING:
            return _transposed(wanted, found)
        case "norm-eps", "norm":
            return norm_with_eps(wanted, "{}Norm(..., epsilon={})")
        case "train-mode", "norm":
            return f"BatchNorm(..., use_running_average={bool(settings.get('running'))})"
        case "train-mode", "dropout":
            return f"Dropout({number(settings['rate'])}, deterministic={not settings['active']})"
        case "activation", "activation":
            return _activation(wanted)
        case "activation" | "axis", "softmax":
            name = "log_softmax" if settings.get("log") else "softmax"
            return f"jax.nn.{name}(x, axis={short(settings['axes'])})"
        case "axis", "reduce":
            return array_fixes.reduction(wanted)
        case "flatten-order", _:
            return array_fixes.flattening(wanted, found)
        case "bias", "conv" | "dense" if ("bias" in wanted.weights) != ("bias" in found.weights):
            return "use_bias=True, with A's bias" if "bias" in wanted.weights else "use_bias=False"
        case "weight-layout", "conv" | "conv_transpose" | "dense":
            order = (*range(2, len(wanted.weights["weight"].shape)), 1, 0)
            option = ", with transpose_kernel=True" * (wanted.kind == "conv_transpose")
            return f"Flax puts a kernel's channels last: load torch's as w.transpose{order}{option}"
    return None


def _activation(op: Op) -> str | None:
    if call := array_fixes.activation_with_setting("jax.nn", op):
        return call
    name = op.settings["function"]
    return _FUNCTIONS.get(name) or array_fixes.clipping("jnp", op)


def _sliding(wanted: Op, found: Op) -> str | None:
    """Flax pads by any widths: with zeros, or in a pool with what is left out."""
    if not (pairs := array_fixes.floor_padding(wanted)):
        return None
    mode, value = array_fixes.fill_of(wanted)
    is_max = wanted.settings.get("function") == "max"
    usual_fill = mode == "constant" and (value is None or (not value and not is_max))
    padding = pairs if usual_fill else ((0, 0),) * len(pairs)
    if wanted.kind == "conv":
        changed = array_fixes.changed_window(wanted, found, _WINDOW)
        layer = f"Conv(..., {', '.join([*changed, f'padding={padding}'])})"
    elif not (layer := _pool(wanted, padding, counts_padding=value is not None)):
        return None
    return layer if usual_fill else f"{array_fixes.spatial_pad('jnp', wanted, pairs)}, then {layer}"


def _pool(op: Op, padding: array_fixes.Pairs, counts_padding: bool) -> str:
    """Empty for a dilated mean, which no one function takes."""
    stride, dilation = tuple(op.settings["stride"]), op.settings["dilation"]
    arguments = f"(x, {op.window}, strides={stride}, padding={padding}"
    if op.settings["function"] == "mean":
        mean = f"avg_pool{arguments}, count_include_pad={counts_padding})"
        return mean if max(dilation) == 1 else ""
    if max(dilation) == 1:
        return f"max_pool{arguments})"
    return (
        f"jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, {(1, *op.window, 1)}, {(1, *stride, 1)}, "
        f"{((0, 0), *padding, (0, 0))}, window_dilation={(1, *dilation, 1)})"
    )


def _transposed(wanted: Op, found: Op) -> str:
    """Flax's padding is that of the plain convolution over the spread input."""
    sizes = zip(wanted.window, wanted.settings["dilation"], wanted.settings["padding"])
    padding = tuple(tuple((k - 1) * d - cut for cut in cuts) for k, d, cuts in sizes)
    arguments = [*array_fixes.changed_window(wanted, found, _WINDOW), f"padding={padding}"]
    return f"ConvTranspose(..., {', '.join(arguments)})"
