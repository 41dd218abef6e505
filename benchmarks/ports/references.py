"""Seeded torch references, their inputs, and their plain outputs."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from benchmarks.ports.pair import DECODED_STEPS

VOCABULARY = 128


def tokens(length: int = 12) -> np.ndarray:
    return np.random.default_rng(0).integers(4, VOCABULARY - 8, (2, length))


def noise(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


@torch.no_grad()
def reveal(model: torch.nn.Module) -> torch.nn.Module:
    """Give a new model weights that all show in its output, as trained ones do.

    As initialised, scales are 1, biases 0, and matrices so small that attention is uniform.
    """
    torch.manual_seed(0)
    for weight in model.parameters():
        if weight.squeeze().ndim > 1:
            weight.normal_(std=weight[0].numel() ** -0.5 if weight.ndim != 3 else 0.15)
        else:
            weight.add_(0.1 * torch.randn_like(weight))
    for name, buffer in model.named_buffers():
        if name.endswith("bias") and buffer.is_floating_point() and buffer.ndim == 1:
            buffer.add_(0.1 * torch.randn_like(buffer))  # a router's correction
    return model.eval()


@torch.no_grad()
def calibrate(model: torch.nn.Module, images: np.ndarray) -> torch.nn.Module:
    """Set each BatchNorm's statistics from images like these, so that no signal dies out."""

    def adopt(norm: torch.nn.BatchNorm2d, inputs: tuple[torch.Tensor]) -> None:
        norm.running_mean.copy_(inputs[0].mean((0, 2, 3)))
        variance = inputs[0].var((0, 2, 3))
        norm.running_var.copy_(variance + variance.mean())  # a quiet channel is not amplified

    norms = [each for each in model.modules() if isinstance(each, torch.nn.BatchNorm2d)]
    hooks = [norm.register_forward_pre_hook(adopt) for norm in norms]
    if norms:
        torch.manual_seed(0)
        model(torch.randn(4, *images.shape[1:]))
    for hook in hooks:
        hook.remove()
    return model


@torch.no_grad()
def outputs(model: torch.nn.Module, inputs: Any) -> list[np.ndarray]:
    """Every tensor that the model returns for an array, or for a dict of keyword arguments."""
    dtype = next(model.parameters()).dtype

    def tensor(array: np.ndarray) -> torch.Tensor:
        return torch.tensor(array, dtype=dtype if array.dtype.kind == "f" else None)

    if isinstance(inputs, Mapping):
        result = model(**{name: tensor(array) for name, array in inputs.items()})
    else:
        result = model(tensor(inputs))
    return [leaf.double().numpy() for leaf in tree_leaves(result) if torch.is_tensor(leaf)]


def logits(model: Any, ids: np.ndarray) -> list[np.ndarray]:
    return outputs(model, {"input_ids": ids})[:1]


def decoding_chunks(ids: np.ndarray) -> list[np.ndarray]:
    """A prompt and then single tokens, which together are `ids`."""
    return np.split(ids, range(ids.shape[1] - DECODED_STEPS, ids.shape[1]), axis=1)


@torch.no_grad()
def cached_logits(model: Any, ids: np.ndarray) -> list[np.ndarray]:
    """What `logits` gives, computed step by step through a transformers model's cache."""
    steps, state = [], {}
    for chunk in decoding_chunks(ids):
        result = model(torch.tensor(chunk), use_cache=True, **state)
        state = {name: value for name, value in result.items() if name != "logits"}
        steps.append(result.logits.double().numpy())
    return [np.concatenate(steps, axis=1)]
