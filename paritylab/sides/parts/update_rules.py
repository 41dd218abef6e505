"""The usual optimizers in NumPy, with the choices in which frameworks differ."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from paritylab.core.arrays import Array


@dataclass(frozen=True)
class Rule:
    kind: Literal["sgd", "adam", "rmsprop", "adagrad"]
    lr: float
    beta1: float = 0.0  # the momentum
    beta2: float = 0.0  # the decay of the squared gradients
    eps: float = 0.0
    # Added to the root, to the square inside it, or to the root before its bias is corrected.
    eps_place: Literal["outside", "inside", "uncorrected"] = "outside"
    bias_correction: bool = True
    decay: float = 0.0
    decoupled: bool = False
    nesterov: bool = False
    dampening: float = 0.0
    amsgrad: bool = False
    centered: bool = False
    initial: float = 0.0  # of the squared gradients


def follow(rule: Rule, start: Array, gradients: Array) -> Array:
    """The weights after each step."""
    weight = start.astype(np.float64)
    first, mean, largest = np.zeros((3, *start.shape))
    second = np.full(start.shape, rule.initial)
    path = []
    for t, given in enumerate(gradients.astype(np.float64), 1):
        gradient = given if rule.decoupled else given + rule.decay * weight
        if rule.kind == "adagrad":
            second = second + gradient**2
        else:
            second = rule.beta2 * second + (1 - rule.beta2) * gradient**2
        mean = rule.beta2 * mean + (1 - rule.beta2) * gradient
        largest = np.maximum(largest, second)
        square = largest if rule.amsgrad else second - rule.centered * mean**2
        if rule.kind == "adam":
            first = rule.beta1 * first + (1 - rule.beta1) * gradient
            early, late = (1 - rule.bias_correction * beta**t for beta in (rule.beta1, rule.beta2))
            update = first / early / _root(rule, square, late)
        else:
            scaled = gradient if rule.kind == "sgd" else gradient / _root(rule, square, 1.0)
            first = rule.beta1 * first + (1 - rule.dampening * (t > 1)) * scaled
            update = scaled + rule.beta1 * first if rule.nesterov else first
        weight = weight - rule.lr * (update + rule.decoupled * rule.decay * weight)
        path.append(weight)
    return np.stack(path)


def _root(rule: Rule, square: Array, correction: float) -> Array:
    if rule.eps_place == "inside":
        return np.asarray(np.sqrt(square / correction + rule.eps))
    eps = rule.eps / np.sqrt(correction) if rule.eps_place == "uncorrected" else rule.eps
    return np.asarray(np.sqrt(square / correction) + eps)
