"""Losses and optimizers. A description ends with one layer for each, which passes its input on."""

from typing import Any

import keras
import torch

from benchmarks.accuracy.description import Layer


def loss(framework: str, layer: Layer) -> Any:
    reduction, smoothing = layer["reduction"], layer["smoothing"]
    if framework == "keras":
        reduction = "sum_over_batch_size" if reduction == "mean" else reduction
        return keras.losses.CategoricalCrossentropy(layer["logits"], smoothing, reduction=reduction)
    entropy = torch.nn.CrossEntropyLoss(reduction=reduction, label_smoothing=smoothing)
    return entropy if layer["logits"] else lambda y, target: entropy(y.clamp(1e-7).log(), target)


def optimizer(framework: str, layer: Layer, model: Any) -> Any:
    rate, momentum = layer["rate"], layer["momentum"]
    betas, eps, decay = (momentum, layer["beta2"]), layer["eps"], layer["decay"]
    if framework == "keras":
        if layer["rule"] == "sgd":
            return keras.optimizers.SGD(rate, momentum, layer["nesterov"])
        return keras.optimizers.Adam(rate, *betas, eps, weight_decay=decay or None)
    if layer["rule"] == "sgd":
        return torch.optim.SGD(model.parameters(), rate, momentum, nesterov=layer["nesterov"])
    kind = torch.optim.Adam if layer["coupled"] else torch.optim.AdamW
    return kind(model.parameters(), rate, betas, eps, decay)
