"""How to write a fix in Flax."""

from paritylab.graph import Op
from paritylab_adapters.fixing import norm_with_eps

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
_KERNELS = {
    "conv": "kernel = weight.transpose(2, 3, 1, 0)  # from [out, in, height, width]",
    "conv_transpose": "kernel = weight.transpose(2, 3, 1, 0), with ConvTranspose(transpose_kernel=True)",
    "dense": "kernel = weight.T  # from [out, in]",
}


def fix(cause: str, wanted: Op, found: Op) -> str | None:
    """`wanted` is what A computes, and `found` what B does."""
    settings = wanted.settings
    match cause, wanted.kind:
        case "padding" | "pad-value" | "pool-count" | "stride" | "dilation", "conv" | "pool":
            return _window(cause, wanted)
        case "norm-eps", "norm":
            return norm_with_eps(wanted, "{}Norm(epsilon={})")
        case "train-mode", "norm":
            return f"BatchNorm(use_running_average={bool(settings.get('running'))})"
        case "train-mode", "dropout":
            return f"Dropout({settings['rate']:g}, deterministic={not settings['active']})"
        case "activation", "activation" if settings["function"] == "leaky_relu":
            return f"jax.nn.leaky_relu(x, negative_slope={settings.get('slope', 0.01):g})"
        case "activation", "activation":
            return _FUNCTIONS.get(settings["function"])
        case "axis", "softmax":
            return f"jax.nn.softmax(x, axis={tuple(settings['axes'])})"
        case "axis", "reduce":
            return f"x.{settings['function']}(axis={tuple(settings['axes'])})"
        case "bias", "conv" | "dense" if ("bias" in wanted.weights) != ("bias" in found.weights):
            return f"use_bias={'bias' in wanted.weights}"
        case "weight-layout", _ if "weight" in wanted.weights:
            return (
                _KERNELS.get(wanted.kind) if len(wanted.weights["weight"].shape) in (2, 4) else None
            )
    return None


def _window(cause: str, op: Op) -> str:
    settings = op.settings
    layer = {"max": "max_pool", "mean": "avg_pool"}.get(settings.get("function", ""), "Conv")
    padding = tuple(map(tuple, settings["padding"]))
    mode, value = settings.get("pad_mode", "constant"), settings.get("pad_value")
    if cause == "stride":
        window = f"window_shape={tuple(settings['window'])}, " if op.kind == "pool" else ""
        return f"{layer}(..., {window}strides={tuple(settings['stride'])})"
    if cause == "dilation":
        return f"{layer}(..., kernel_dilation={tuple(settings['dilation'])}, padding={padding})"
    if cause == "pool-count":
        return f"avg_pool(..., padding={padding}, count_include_pad={value is not None})"
    if mode == "constant" and (value is None or (not value and layer != "max_pool")):
        return f"{layer}(..., padding={padding})"
    fill = f"constant_values={value:g}" if mode == "constant" else f'mode="{mode}"'
    return f'jnp.pad(x, {((0, 0), *padding, (0, 0))}, {fill}), then {layer}(..., padding="VALID")'
