"""The same maths in another shape. Each rewrites a correct model into another correct model."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from benchmarks.accuracy.description import Array, Layer, Model, Rng, log_uniform

# Each gives the layers that it changes, or nothing where it does not apply.
Variation = Callable[[Model, Layer, Rng], list[Layer] | None]


def _is_bare(layer: Layer, *kinds: str) -> bool:
    return layer.kind in kinds and not layer["activation"] and not layer["factor"]


def _by_row(vector: Array, weight: Array) -> Array:
    return weight * vector.reshape(-1, *[1] * (weight.ndim - 1))


def folded_batch_norm(model: Model, layer: Layer, rng: Rng) -> list[Layer] | None:
    norm = model.sole_reader(layer.key)
    if not (_is_bare(layer, "conv") and norm and norm["form"] == "batch"):
        return None
    gain = norm.weights["weight"] / np.sqrt(norm.weights["var"].astype(float) + norm["eps"])
    bias = (layer.weights.get("bias", 0) - norm.weights["mean"]) * gain + norm.weights["bias"]
    return [
        layer.load(weight=_by_row(gain, layer.weights["weight"]), bias=bias),
        norm.becomes("identity", activation=norm["activation"], slope=norm["slope"]),
    ]


def _next_linear(model: Model, layer: Layer) -> Layer | None:
    after = model.sole_reader(layer.key)
    fits = after and after.kind == layer.kind in ("conv", "dense") and not layer["large"]
    return after if fits and {layer["groups"], after["groups"]} <= {None, 1} else None


def permuted_features(model: Model, layer: Layer, rng: Rng) -> list[Layer] | None:
    if not (after := _next_linear(model, layer)):
        return None
    order = rng.permutation(len(layer.weights["weight"]))
    return [
        layer.load(**{role: weight[order] for role, weight in layer.weights.items()}),
        after.load(weight=after.weights["weight"][:, order]),
    ]


def moved_scale(model: Model, layer: Layer, rng: Rng) -> list[Layer] | None:
    after = _next_linear(model, layer)
    if not after or layer["activation"] not in (None, "relu", "leaky_relu"):
        return None
    factor = log_uniform(rng, 0.2, 5)
    return [
        layer.load(**{role: weight * factor for role, weight in layer.weights.items()}),
        after.load(weight=after.weights["weight"] / factor),
    ]


def harmless_pool_padding(model: Model, layer: Layer, rng: Rng) -> list[Layer] | None:
    if layer["function"] != "max" or layer["padding"] != 1:
        return None
    after_relu = model.layers[layer.inputs[0]]["activation"] in ("relu", "relu6")
    # The ReLU is listed so that no fault takes it away.
    kept = [model.layers[layer.inputs[0]]] * after_relu
    return [layer.set(fill="zeros" if after_relu else "replicate"), *kept]


def harmless_eps(model: Model, layer: Layer, rng: Rng) -> list[Layer] | None:
    steady = layer["form"] == "batch" and layer["eps"] == 1e-5 and layer.weights["var"].min() > 0.5
    return [layer.set(eps=1.001e-5, momentum=0.5)] if steady else None


def fused_projections(model: Model, layer: Layer, rng: Rng) -> list[Layer] | None:
    """Q, K and V as one dense layer. It takes a new key, and they become slices of its output."""
    if layer.kind != "attention":
        return None
    split = [model.layers[key] for key in layer.inputs]
    weights = [each.weights["weight"] for each in split]
    biases = [each.weights.get("bias", np.zeros(len(w))) for each, w in zip(split, weights)]
    whole = replace(split[0], key=max(model.layers) + 1)
    ends = np.cumsum([len(weight) for weight in weights]).tolist()
    slices = [
        replace(each.becomes("slice", columns=slice(start, end)), inputs=(whole.key,))
        for each, start, end in zip(split, [0, *ends], ends)
    ]
    return [whole.load(weight=np.concatenate(weights), bias=np.concatenate(biases)), *slices]


VARIATIONS: dict[Variation, float] = {
    folded_batch_norm: 0.15,
    permuted_features: 0.15,
    moved_scale: 0.15,
    harmless_pool_padding: 0.3,
    harmless_eps: 0.1,
    fused_projections: 0.3,
}


def flattened_channels_last(layer: Layer) -> Layer:
    """A dense layer on an image, with its weights permuted to suit a channels-last flatten."""
    weight = layer.weights["weight"]
    permuted = np.moveaxis(weight.reshape(-1, *layer.shape[1:]), 1, -1).reshape(weight.shape)
    return layer.set(order="channels last").load(weight=permuted)


def vary(model: Model, rng: Rng) -> tuple[Model, dict[int, str]]:
    """The model in another shape, and the variation that each changed layer belongs to."""
    touched: dict[int, str] = {}
    for layer in list(model.layers.values()):
        for variation, probability in VARIATIONS.items():
            changes = rng.random() < probability and variation(model, layer, rng)
            if changes and touched.keys().isdisjoint(each.key for each in changes):
                touched |= {each.key: variation.__name__ for each in changes}
                model = _in_running_order(model.changed(*changes))
    return model, touched


def _in_running_order(model: Model) -> Model:
    ordered: dict[int, Layer] = {}
    for key, layer in model.layers.items():
        ordered |= {k: model.layers[k] for k in layer.inputs if k in model.layers} | {key: layer}
    return replace(model, layers=ordered)
