"""torchvision against timm."""

import inspect
from collections.abc import Hashable, Iterator

import torch

from benchmarks.ports.pair import Built, Pair
from benchmarks.ports.references import outputs
from benchmarks.ports.vision import IMAGES, TORCHVISION, in_order, seeded, timm_model


def build(pair: Pair) -> Built:
    reference, port = seeded(TORCHVISION[pair.model]), timm_model(pair.model, **pair.changed)
    queues = in_order(_weights(reference))
    for kind, weight in _weights(port):
        weight.copy_(queues[kind].popleft().reshape(weight.shape))
    dtype = getattr(torch, pair.dtype)
    return Built(
        {"a": reference.to(dtype), "b": port.to(dtype), "inputs": IMAGES},
        inspect.getmodule(port),
        lambda model: outputs(model, IMAGES),
        lambda: outputs(port, IMAGES),
    )


def _weights(model: torch.nn.Module) -> Iterator[tuple[Hashable, torch.Tensor]]:
    for name, weight in model.state_dict().items():
        if weight.is_floating_point():
            role = next((r for r in ("weight", "bias", "mean", "var") if name.endswith(r)), "other")
            yield (role, weight.squeeze().shape), weight
