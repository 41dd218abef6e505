"""The mistakes to plant. Each takes a correct layer, and gives its faulty versions, if any apply."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from benchmarks.accuracy.description import INPUT, Layer, Model, Rng, log_uniform, pick
from benchmarks.accuracy.generate import random_activation

LINEAR = ("conv", "conv_transpose", "dense")


@dataclass(frozen=True)
class Mistake:
    form: str
    layers: tuple[Layer, ...]  # each is one fault
    roles: tuple[str, ...]  # the parts of the layer that a report may name for it


Mistakes = Iterator[Mistake]
Planter = Callable[[Model, Layer, Rng], Mistakes]
PLANTERS: dict[str, Planter] = {}


def plants(cause: str) -> Callable[[Planter], Planter]:
    return lambda planter: PLANTERS.setdefault(cause, planter)


def mistake(form: str, *layers: Layer, roles: tuple[str, ...] = ("main",)) -> Mistake:
    return Mistake(form, layers, roles)


def _off_by(rng: Rng, smallest: float = 1e-6) -> float:
    """A factor that is anywhere from barely to grossly wrong."""
    return (1 + log_uniform(rng, smallest, 3)) ** pick(rng, 1, -1)


@plants("padding")
def _padding(model: Model, layer: Layer, rng: Rng) -> Mistakes:
    slides = layer.kind == "conv" and layer["fill"] == "zeros"
    slides |= layer["function"] == "max" and layer["window"] == 3 and not layer["fill"]
    if slides and layer["stride"] == 2 and layer["window"] == 3:
        yield mistake(
            "same against symmetric", layer.set(padding=1 if layer["padding"] == "same" else "same")
        )
    elif slides and layer["window"] > 1:
        yield mistake("missing or extra", layer.set(padding=0 if layer["padding"] else 1))
    if layer["crop"] in ((0, 1), (1, 0)):
        yield mistake("transposed shift", layer.set(crop=layer["crop"][::-1]))


@plants("pad-value")
def _pad_value(model: Model, layer: Layer, rng: Rng) -> Mistakes:
    if layer["padding"] in (None, 0, "same"):
        return
    if layer.kind == "conv":
        others = sorted({"zeros", "reflect", "replicate"} - {layer["fill"]})
        yield mistake("convolution", layer.set(fill=pick(rng, *others)))
    if layer["function"] == "max":
        yield mistake("zeros before max-pool", layer.set(fill="zeros"))


@plants("pool-count")
def _pool_count(model: Model, layer: Layer, rng: Rng) -> Mistakes:
    if layer["function"] == "mean" and layer["padding"]:
        yield mistake("padding counted", layer.set(fill=None if layer["fill"] else "zeros"))


@plants("ceil-mode")
def _ceil_mode(model: Model, layer: Layer, rng: Rng) -> Mistakes:
    if layer.kind == "pool" and layer["stride"] > 1:
        yield mistake("rounded the other way", layer.set(ceil=not layer["ceil"]))


@plants("stride")
def _stride(model: Model, layer: Layer, rng: Rng) -> Mistakes:
    if layer.kind in ("conv", "pool") and layer["padding"] != "same" and not layer["ceil"]:
        yield mistake("wrong value", layer.set(stride=3 - layer["stride"]))
    if layer["function"] == "max" and layer["window"] == 2 and not layer["ceil"]:
        yield mistake("wrong window", layer.set(window=3))
    first, norm = model.layers.get(layer.key - 2), model.layers.get(layer.key - 1)
    strided = layer.kind == "conv" and (layer["window"], layer["stride"]) == (3, 2)
    if strided and first and first["window"] == 1 and norm.kind == "norm":
        yield mistake("on the 1x1", first.set(stride=2), layer.set(stride=1))


@plants("dilation")
def _dilation(model: Model, layer: Layer, rng: Rng) -> Mistakes:
    if layer.kind == "conv" and layer["window"] > 1 and layer["stride"] == 1:
        dilation = 3 - layer["dilation"]
        padding = layer["padding"] * dilation // layer["dilation"]
        yield mistake("wrong value", layer.set(dilation=dilation, padding=padding))


@plants("norm-eps")
def _norm_eps(model: Model, layer: Layer, rng: Rng) -> Mistakes:
    if layer.kind == "norm":
        eps = pick(rng, 1e-5 if layer["eps"] == 1e-3 else 1e-3, log_uniform(rng, 1e-6, 1e-1))
        yield mistake(layer["form"], layer.set(eps=eps))


@plants("norm-formula")
def _norm_formula(model: Model, layer: Layer, rng: Rng) -> Mistakes:
    variants = {"layer": ["unbiased", "mean kept"], "rms": []}
    if layer["form"] in variants:
        for variant in ("eps outside", "one plus", *variants[layer["form"]]):
            yield mistake(variant, layer.set(variant=variant))


@plants("train-mode")
def _train_mode(model: Model, layer: Layer, rng: Rng) -> Mistakes:
    if layer["form"] == "batch" or layer.kind == "dropout":
        yield mistake(layer.kind, layer.set(training=True))


@plants("activation")
def _activation(model: Model, layer: Layer, rng: Rng) -> Mistakes:
    if not (name := layer["activation"]):
        return
    families = (["gelu", "gelu_tanh", "quick_gelu"], ["relu", "relu6"])
    near = [other for family in families if name in family for other in family if other != name]
    changes = {"missing": {"activation": None}, "wrong function": random_activation(rng)}
    if near:
        changes["near relative"] = {"activation": pick(rng, *near)}
    if layer["slope"]:
        changes["slope"] = {"slope": layer["slope"] * _off_by(rng, 1e-5)}
    for form, change in changes.items():
        yield mistake(form, layer.set(**change), roles=("activation",))


@plants("weight-layout")
def _weight_layout(model: Model, layer: Layer, rng: Rng) -> Mistakes:
    if layer.kind not in LINEAR:
        return
    weight = layer.weights["weight"]
    changes = {"reshaped": np.moveaxis(weight, (0, 1), (-1, -2)).reshape(weight.shape)}
    if weight.ndim > 2 and weight.shape[-1] > 1:
        changes["flipped"] = np.flip(weight, range(2, weight.ndim))
        if weight.ndim > 3:
            changes["axes swapped"] = weight.swapaxes(-1, -2)
    if weight.shape[0] == weight.shape[1]:
        changes["not transposed"] = weight.swapaxes(0, 1)
    if len(weight) > (layer["groups"] or 0) > 1:
        by_copy = weight.reshape(-1, layer["groups"], *weight.shape[1:])
        changes["depthwise order"] = by_copy.swapaxes(0, 1).reshape(weight.shape)
    for form, changed in changes.items():
        yield mistake(form, layer.load(weight=changed))


@plants("weight-order")
def _weight_order(model: Model, layer: Layer, rng: Rng) -> Mistakes:
    weights = layer.weights
    if layer["form"] == "batch":
        one, other = pick(rng, ("weight", "bias"), ("bias", "mean"), ("weight", "var"))
        yield mistake("norm vectors", layer.load(**{one: weights[other], other: weights[one]}))
    if layer["cell"] in ("LSTM", "GRU"):
        gates = [1, 0, 2] if layer["cell"] == "GRU" else pick(rng, [0, 2, 1, 3], [0, 3, 1, 2])
        rows = np.arange(weights["bias"].shape[1]).reshape(len(gates), -1)[gates].ravel()
        yield mistake("gates", layer.load(**{role: w[:, rows] for role, w in weights.items()}))

    if layer.kind == "attention":
        q, k, v = layer.inputs
        yield mistake("K and V", replace(layer, inputs=(q, v, k)))

    def shapes(each: Layer) -> dict[str, tuple[int, ...]]:
        return {role: weight.shape for role, weight in each.weights.items()}

    for other in model.layers.values() if layer.kind in LINEAR else ():
        alike = other.kind == layer.kind and shapes(other) == shapes(layer)
        # Two branches that exchange weights have only exchanged places in the layer that joins them.
        if alike and other.key > layer.key and other.inputs != layer.inputs:
            yield mistake("layers exchanged", layer.load(**other.weights), other.load(**weights))


@plants("weights-differ")
def _weights_differ(model: Model, layer: Layer, rng: Rng) -> Mistakes:
    if not layer.weights:
        return
    size = log_uniform(rng, 1e-6, 0.2)
    tuned = {role: w * np.exp(rng.normal(0, size, w.shape)) for role, w in layer.weights.items()}
    yield mistake("another checkpoint", layer.load(**tuned))
    fresh = {role: np.full(w.shape, role in ("weight", "var")) for role, w in layer.weights.items()}
    fresh |= {
        role: rng.normal(0, w.std(), w.shape) for role, w in layer.weights.items() if w.ndim > 1
    }
    yield mistake("never loaded", layer.load(**fresh))


@plants("bias")
def _bias(model: Model, layer: Layer, rng: Rng) -> Mistakes:
    if (bias := layer.weights.get("bias")) is not None and layer.kind in LINEAR:
        yield mistake("missing", layer.load(bias=None))
        yield mistake("doubled", layer.load(bias=2 * bias))
    elif layer.kind in ("conv", "dense"):
        size = log_uniform(rng, 1e-5, 1)
        yield mistake("extra", layer.load(bias=rng.normal(0, size, len(layer.weights["weight"]))))
    elif layer.kind == "rnn":
        yield mistake("missing", layer.load(recurrent_bias=0 * bias))


@plants("flatten-order")
def _flatten_order(model: Model, layer: Layer, rng: Rng) -> Mistakes:
    if layer["order"]:
        order = "channels last" if layer["order"] == "channels first" else "channels first"
        yield mistake("before dense", layer.set(order=order), roles=("main", "flatten"))
    if layer.kind == "pixel_shuffle":
        yield mistake("pixel shuffle", layer.set(depth_first=True))


@plants("resize")
def _resize(model: Model, layer: Layer, rng: Rng) -> Mistakes:
    if layer["size"]:
        yield mistake("antialiasing", layer.set(antialias=not layer["antialias"]))
    elif layer.kind == "resize":
        kernel = "nearest" if layer["kernel"] == "bilinear" else "bilinear"
        yield mistake("kernel", layer.set(kernel=kernel))
    if layer["kernel"] == "bilinear" and not layer["antialias"]:
        yield mistake("aligned corners", layer.set(corners=True))


@plants("preprocessing")
def _preprocessing(model: Model, layer: Layer, rng: Rng) -> Mistakes:
    if layer.kind != "identity" or layer.inputs != (INPUT,):
        return
    forms = {
        "BGR": {"reverse": True},
        "0-255": {"gain": [255] * 3, "offset": [0] * 3},
        "mean and deviation": {"gain": rng.uniform(2, 5, 3), "offset": rng.uniform(-2, -1, 3)},
    }
    for form, settings in forms.items():
        changed = layer.becomes("preprocess", outside=rng.random() < 0.5, **settings)
        yield mistake(form, changed, roles=("main", "input"))


@plants("residual")
def _residual(model: Model, layer: Layer, rng: Rng) -> Mistakes:
    if layer.kind != "add" or len(model.readers(layer.inputs[1])) < 2:
        return
    branch, skip = layer.inputs
    kept = layer.becomes("identity", **layer.settings)
    yield mistake("skip missing", replace(kept, inputs=(branch,)))
    inner = [k for k in range(skip + 1, branch) if model.layers[k].kind == "norm"]
    if inner:
        yield mistake("wrong tensor", replace(layer, inputs=(branch, pick(rng, *inner))))


@plants("missing-layer")
def _missing_layer(model: Model, layer: Layer, rng: Rng) -> Mistakes:
    if layer.kind == "norm" or (layer.kind == "pool" and layer["stride"] == 1):
        kept = {name: layer[name] for name in ("activation", "slope")}
        yield mistake(f"no {layer.kind}", layer.becomes("identity", **kept))
    if layer.kind == "identity" and not model.readers(layer.key):
        yield mistake("extra softmax", layer.becomes("softmax", axis=1))


@plants("scale")
def _scale(model: Model, layer: Layer, rng: Rng) -> Mistakes:
    if layer.kind in ("embedding", "dense") and not layer["activation"]:
        factor = None if layer["factor"] else pick(rng, _off_by(rng), math.sqrt(8))
        yield mistake(layer.kind, layer.set(factor=factor), roles=("main", "scale"))


@plants("axis")
def _axis(model: Model, layer: Layer, rng: Rng) -> Mistakes:
    if layer.kind in ("softmax", "mean") and layer.rank:
        last = len(layer.shape) - 1
        yield mistake(layer.kind, layer.set(axis=last if layer["axis"] == 1 else 1))
    if layer["form"] in ("layer", "rms") and layer.rank:
        yield mistake("norm", layer.set(axis=1))


@plants("rnn-form")
def _rnn_form(model: Model, layer: Layer, rng: Rng) -> Mistakes:
    if layer["cell"] == "GRU":
        yield mistake("reset before", layer.set(reset_before=True))
    # Before a second backward layer, the same code reads as that one not reversing its input.
    if layer["flip_back"] and not any(each["backward"] for each in model.readers(layer.key)):
        yield mistake("not flipped back", layer.set(flip_back=False), roles=("main", "flip"))
    # Only here does the mask change a value that it does not hide.
    if layer.kind == "rnn" and len(layer.inputs) > 1 and (layer["last"] or layer["backward"]):
        yield mistake("mask", layer.set(masked=True))


@plants("overflow")
def _overflow(model: Model, layer: Layer, rng: Rng) -> Mistakes:
    if layer["large"]:
        yield mistake("float16", layer.set(dtype="float16"))


@plants("attention-scale")
def _attention_scale(model: Model, layer: Layer, rng: Rng) -> Mistakes:
    if layer.kind == "attention":
        yield mistake("none", layer.set(scale=1.0))
        yield mistake("wrong value", layer.set(scale=layer["scale"] * _off_by(rng, 1e-5)))


@plants("attention-mask")
def _attention_mask(model: Model, layer: Layer, rng: Rng) -> Mistakes:
    if layer.kind == "attention":
        yield mistake("causal", layer.set(mask="causal" if layer["mask"] == "none" else "none"))
        yield mistake("window", layer.set(window=None if layer["window"] else pick(rng, 2, 3, 4)))
    if layer["mask"] == "causal":
        yield mistake("inverted", layer.set(mask="inverted"))


@plants("rope")
def _rope(model: Model, layer: Layer, rng: Rng) -> Mistakes:
    if layer["base"]:
        yield mistake("interleaved", layer.set(interleaved=not layer["interleaved"]))
        yield mistake("base", layer.set(base=layer["base"] * pick(rng, 0.1, 5, 50, 100)))
        yield mistake("offset", layer.set(offset=pick(rng, 1, 2, 5)))


@plants("kv-heads")
def _kv_heads(model: Model, layer: Layer, rng: Rng) -> Mistakes:
    if layer.kind == "attention" and layer["shared"]:
        yield mistake("tiled", layer.set(tiled=True))


@plants("unknown")
def _unknown(model: Model, layer: Layer, rng: Rng) -> Mistakes:
    if layer.kind in LINEAR and layer.rank and not layer["order"]:
        # A roll before a transposed convolution's crop is another crop, which is `padding`.
        rolls = ("roll",) if layer.kind != "conv_transpose" else ()
        for form in ("one element", "ramp", "quantise", *rolls):
            yield mistake(form, layer.set(glitch=(form, log_uniform(rng, 1e-5, 0.5))))


@plants("bn-momentum")
def _bn_momentum(model: Model, layer: Layer, rng: Rng) -> Mistakes:
    if layer["form"] == "batch":
        yield mistake("other convention", layer.set(momentum=1 - layer["momentum"]))
        yield mistake("wrong value", layer.set(momentum=layer["momentum"] * _off_by(rng, 0.05)))


@plants("gradient")
def _gradient(model: Model, layer: Layer, rng: Rng) -> Mistakes:
    if layer.kind in ("conv", "dense"):
        yield mistake("frozen", layer.set(frozen=True))
        if any(earlier.weights for key, earlier in model.layers.items() if key < layer.key):
            yield mistake("cut", layer.set(gradient=0.0))
            yield mistake("scaled", layer.set(gradient=_off_by(rng, 1e-3)))


@plants("loss")
def _loss(model: Model, layer: Layer, rng: Rng) -> Mistakes:
    if layer.kind != "loss":
        return
    yield mistake("probabilities", layer.set(logits=False))
    yield mistake(
        "smoothing", layer.set(smoothing=0 if layer["smoothing"] else rng.uniform(0.01, 0.3))
    )
    if len(model.input) > 1:
        yield mistake(
            "reduction", layer.set(reduction="sum" if layer["reduction"] == "mean" else "mean")
        )


@plants("optimizer")
def _optimizer(model: Model, layer: Layer, rng: Rng) -> Mistakes:
    if layer["rule"]:
        yield mistake("momentum", layer.set(momentum=rng.uniform(0.3, 0.7)))
    if layer["rule"] == "sgd":
        yield mistake("Nesterov", layer.set(nesterov=not layer["nesterov"]))
    if layer["rule"] == "adam":
        yield mistake("eps", layer.set(eps=log_uniform(rng, 1e-6, 1e-3)))
        yield mistake("beta2", layer.set(beta2=rng.uniform(0.8, 0.95)))
    if layer["decay"]:
        yield mistake("coupled decay", layer.set(coupled=True))
